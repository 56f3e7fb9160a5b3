//! An OTLP receiver, which decodes with the official types.

use std::collections::VecDeque;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use flate2::read::GzDecoder;
use http::{HeaderMap, HeaderName, Response};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use weir_tests::{Namespace, wait_until};

pub(super) struct Collector {
    pub(super) address: SocketAddr,
    /// In PEM.
    pub(super) certificate: String,
    state: Arc<Mutex<State>>,
    _running: oneshot::Sender<()>,
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    exports: Vec<Export>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reply {
    Accept,
    RejectOne,
    Unavailable,
    Unauthorized,
    Hang,
}

#[derive(Clone)]
pub(super) struct Export {
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) request: ExportTraceServiceRequest,
}

impl Collector {
    /// It accepts whatever comes after the `script`.
    pub(super) fn start(
        namespace: &Namespace,
        protocol: &str,
        tls: bool,
        script: &[Reply],
    ) -> Self {
        let listener = namespace.listen(Ipv4Addr::LOCALHOST.into());
        listener.set_nonblocking(true).unwrap();
        let (address, is_grpc) = (listener.local_addr().unwrap(), protocol == "grpc");
        let made = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let mut config = config
            .with_single_cert(vec![made.cert.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let state = Arc::new(Mutex::new(State::default()));
        state.lock().unwrap().script.extend(script);
        let shared = state.clone();
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                if !tls {
                    tokio::spawn(serve(stream, is_grpc, shared.clone()));
                } else if let Ok(stream) = acceptor.accept(stream).await {
                    assert_eq!(stream.get_ref().1.alpn_protocol().is_some(), is_grpc);
                    tokio::spawn(serve(stream, is_grpc, shared.clone()));
                }
            }
        };
        let (running, stopped) = oneshot::channel();
        std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build()
                .unwrap();
            runtime.spawn(accept);
            runtime.block_on(stopped)
        });
        Self {
            address,
            certificate: made.cert.pem(),
            state,
            _running: running,
        }
    }

    /// Waits for at least `count` requests, and gives all so far.
    #[track_caller]
    pub(super) fn exports(&self, count: usize) -> Vec<Export> {
        let exports = || self.state.lock().unwrap().exports.clone();
        wait_until("the collector is called", || exports().len() >= count);
        exports()
    }

    /// Waits for at least `count` spans, and gives all so far.
    #[track_caller]
    pub(super) fn spans(&self, count: usize) -> Vec<Span> {
        let spans = || {
            let resources = self
                .exports(0)
                .into_iter()
                .flat_map(|it| it.request.resource_spans);
            let scopes = resources.flat_map(|resource| resource.scope_spans);
            Vec::from_iter(scopes.flat_map(|scope| scope.spans))
        };
        wait_until("the spans have come", || spans().len() >= count);
        spans()
    }
}

/// As a JSON object. No key may be there twice.
pub(super) fn attributes(list: &[KeyValue]) -> Value {
    fn value(any: &AnyValue) -> Value {
        match any.value.as_ref().unwrap() {
            any_value::Value::StringValue(text) => json!(text),
            any_value::Value::BoolValue(flag) => json!(flag),
            any_value::Value::IntValue(number) => json!(number),
            any_value::Value::ArrayValue(list) => list.values.iter().map(value).collect(),
            other => panic!("{other:?}"),
        }
    }
    let pairs = list
        .iter()
        .map(|it| (&it.key, value(it.value.as_ref().unwrap())));
    let object = Value::from_iter(pairs);
    assert_eq!(object.as_object().unwrap().len(), list.len());
    object
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_grpc: bool,
    state: Arc<Mutex<State>>,
) -> Option<()> {
    match is_grpc {
        true => serve_grpc(stream, state).await,
        false => serve_http(BufReader::new(stream), &state).await,
    }
}

async fn serve_http(
    mut stream: BufReader<impl AsyncRead + AsyncWrite + Unpin>,
    state: &Mutex<State>,
) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream
                .read_line(&mut head)
                .await
                .ok()
                .filter(|read| *read > 0)?;
        }
        let path = head
            .strip_prefix("POST ")
            .unwrap()
            .split(' ')
            .next()
            .unwrap();
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        let headers: HeaderMap = fields
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
            .collect();
        assert_eq!(headers["content-type"], "application/x-protobuf");
        let mut body = vec![0; headers["content-length"].to_str().unwrap().parse().unwrap()];
        stream.read_exact(&mut body).await.ok()?;
        let is_gzip = headers
            .get("content-encoding")
            .is_some_and(|it| it == "gzip");
        let (status, body) = match take(state, path, headers, &body, is_gzip) {
            Reply::Hang => continue,
            Reply::Unavailable => (503, Vec::new()),
            Reply::Unauthorized => (401, ECHO.into()),
            reply => (200, success(reply)),
        };
        let head = format!(
            "HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream
            .write_all(&[head.as_bytes(), &body].concat())
            .await
            .ok()?;
        stream.flush().await.ok()?;
    }
}

async fn serve_grpc(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    state: Arc<Mutex<State>>,
) -> Option<()> {
    let mut connection = h2::server::handshake(stream).await.ok()?;
    loop {
        let (request, mut responder) = connection.accept().await?.ok()?;
        let state = state.clone();
        tokio::spawn(async move {
            let ((head, mut incoming), mut body) = (request.into_parts(), Vec::new());
            while let Some(data) = incoming.data().await {
                let data = data.ok()?;
                incoming.flow_control().release_capacity(data.len()).ok()?;
                body.extend(data);
            }
            assert_eq!(
                [&head.headers["content-type"], &head.headers["te"]],
                ["application/grpc", "trailers"]
            );
            assert_eq!(body[1..5], (body.len() as u32 - 5).to_be_bytes());
            assert_eq!(body[0] == 1, head.headers.contains_key("grpc-encoding"));
            let response = Response::builder().header("content-type", "application/grpc");
            let message = match take(
                &state,
                head.uri.path(),
                head.headers,
                &body[5..],
                body[0] == 1,
            ) {
                Reply::Hang => std::future::pending().await,
                reply @ (Reply::Unavailable | Reply::Unauthorized) => {
                    let code = if reply == Reply::Unavailable { 14 } else { 16 };
                    let response = response
                        .header("grpc-status", code)
                        .header("grpc-message", ECHO);
                    return responder
                        .send_response(response.body(()).unwrap(), true)
                        .ok()
                        .map(drop);
                }
                reply => success(reply),
            };
            let mut stream = responder
                .send_response(response.body(()).unwrap(), false)
                .ok()?;
            let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            stream.send_data(framed.into(), false).ok()?;
            let status = (HeaderName::from_static("grpc-status"), 0.into());
            stream.send_trailers(HeaderMap::from_iter([status])).ok()
        });
    }
}

fn take(state: &Mutex<State>, path: &str, headers: HeaderMap, body: &[u8], is_gzip: bool) -> Reply {
    let mut plain = Vec::new();
    match is_gzip {
        true => drop(GzDecoder::new(body).read_to_end(&mut plain).unwrap()),
        false => plain.extend(body),
    }
    let request = ExportTraceServiceRequest::decode(&*plain).unwrap();
    // A field with a number that the official types lack would be lost here.
    assert_eq!(request.encoded_len(), plain.len());
    let (mut state, path) = (state.lock().unwrap(), path.to_owned());
    state.exports.push(Export {
        path,
        headers,
        request,
    });
    state.script.pop_front().unwrap_or(Reply::Accept)
}

fn success(reply: Reply) -> Vec<u8> {
    let partial_success = (reply == Reply::RejectOne).then(|| ExportTracePartialSuccess {
        rejected_spans: 1,
        error_message: ECHO.to_owned(),
    });
    ExportTraceServiceResponse { partial_success }.encode_to_vec()
}

/// Some servers quote the key that they refuse.
const ECHO: &str = "bad key hush";
