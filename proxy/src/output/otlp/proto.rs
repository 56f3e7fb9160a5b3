//! The part of OTLP's messages that Weir uses, with the field numbers of `opentelemetry-proto` 1.x.

use prost::{Message, Oneof};

#[derive(Message)]
pub(super) struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    pub(super) resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
pub(super) struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    pub(super) resource: Resource,
    /// A list of one is encoded as its element is.
    #[prost(message, required, tag = "2")]
    pub(super) scope_spans: ScopeSpans,
}

#[derive(Message)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub(super) attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct ScopeSpans {
    #[prost(message, required, tag = "1")]
    pub(super) scope: Scope,
    #[prost(message, repeated, tag = "2")]
    pub(super) spans: Vec<Span>,
}

#[derive(Message)]
pub(super) struct Scope {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) version: String,
}

#[derive(Message)]
pub(super) struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub(super) parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub(super) name: String,
    #[prost(int32, tag = "6")]
    pub(super) kind: i32,
    #[prost(fixed64, tag = "7")]
    pub(super) start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub(super) end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub(super) attributes: Vec<KeyValue>,
    #[prost(message, repeated, tag = "11")]
    pub(super) events: Vec<SpanEvent>,
    #[prost(message, optional, tag = "15")]
    pub(super) status: Option<Status>,
    #[prost(fixed32, tag = "16")]
    pub(super) flags: u32,
}

impl Span {
    pub(super) const INTERNAL: i32 = 1;
    pub(super) const SERVER: i32 = 2;
    pub(super) const CLIENT: i32 = 3;

    /// Sampled, and it is known whether the parent is remote.
    pub(super) const USUAL_FLAGS: u32 = 0x101;
    pub(super) const REMOTE_PARENT: u32 = 0x200;
}

#[derive(Message)]
pub(super) struct SpanEvent {
    #[prost(fixed64, tag = "1")]
    pub(super) time_unix_nano: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(message, repeated, tag = "3")]
    pub(super) attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct Status {
    #[prost(string, tag = "2")]
    pub(super) message: String,
    #[prost(int32, tag = "3")]
    pub(super) code: i32,
}

impl Status {
    pub(super) const ERROR: i32 = 2;
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(message, required, tag = "2")]
    pub(super) value: AnyValue,
}

#[derive(Message)]
pub(super) struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 5")]
    pub(super) value: Option<Value>,
}

#[derive(Oneof)]
pub(super) enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Flag(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(message, tag = "5")]
    List(List),
}

#[derive(Message)]
pub(super) struct List {
    #[prost(message, repeated, tag = "1")]
    pub(super) values: Vec<AnyValue>,
}

/// What an attribute can be made of. What is unknown, or empty, makes none.
pub(super) trait Attribute {
    fn value(self) -> Option<Value>;
}

impl Attribute for &str {
    fn value(self) -> Option<Value> {
        self.to_owned().value()
    }
}

impl Attribute for String {
    fn value(self) -> Option<Value> {
        Some(Value::Text(self))
    }
}

impl Attribute for bool {
    fn value(self) -> Option<Value> {
        Some(Value::Flag(self))
    }
}

impl Attribute for u64 {
    fn value(self) -> Option<Value> {
        self.try_into().ok().map(Value::Integer)
    }
}

impl<T: Attribute> Attribute for Option<T> {
    fn value(self) -> Option<Value> {
        self?.value()
    }
}

impl Attribute for Vec<&str> {
    fn value(self) -> Option<Value> {
        let values = self.iter().map(|text| AnyValue {
            value: text.value(),
        });
        (!self.is_empty()).then(|| {
            Value::List(List {
                values: values.collect(),
            })
        })
    }
}

#[derive(Message)]
pub(super) struct ExportResponse {
    #[prost(message, required, tag = "1")]
    pub(super) partial_success: PartialSuccess,
}

#[derive(Message)]
pub(super) struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub(super) rejected_spans: i64,
}

/// `google.rpc.Status`.
#[derive(Message)]
pub(super) struct RpcStatus {
    #[prost(message, repeated, tag = "3")]
    pub(super) details: Vec<Any>,
}

#[derive(Message)]
pub(super) struct Any {
    #[prost(string, tag = "1")]
    pub(super) type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) value: Vec<u8>,
}

#[derive(Message)]
pub(super) struct RetryInfo {
    #[prost(message, required, tag = "1")]
    pub(super) retry_delay: Delay,
}

/// `google.protobuf.Duration`.
#[derive(Message)]
pub(super) struct Delay {
    #[prost(int64, tag = "1")]
    pub(super) seconds: i64,
    #[prost(int32, tag = "2")]
    pub(super) nanos: i32,
}
