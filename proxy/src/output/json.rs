//! The JSON form of events. Its names are a promise to the log's readers.
//!
//! It runs twice for each request, so keys are literals and nothing is allocated.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use crate::session::{
    Call, Closed, Event, Outcome, Peers, Protocol, Reloaded, Ruling, Totals, Workload,
};

/// Appends `,"key":value` for each pair, leaving out values that are `None`.
macro_rules! fields {
    ($line:expr, $($key:literal: $value:expr),+ $(,)?) => {{
        $($value.put_after(concat!(",\"", $key, "\":"), $line);)+
    }};
}
pub(super) use fields;

/// The fields that begin every line of one run.
pub(super) struct Envelope(String);

impl Envelope {
    pub(super) fn new() -> Self {
        Self(format!(r#"{{"v":1,"run":"{}","seq":"#, run()))
    }

    pub(super) fn begin(&self, sequence: u64, line: &mut Vec<u8>) {
        sequence.put_after(&self.0, line);
    }
}

/// The id of this process, in every output.
pub(super) fn run() -> &'static str {
    // std seeds its hashers from the kernel's random source.
    static RUN: LazyLock<String> =
        LazyLock::new(|| format!("{:016x}", RandomState::new().hash_one(std::process::id())));
    &RUN
}

/// Appends what follows the [`Envelope`].
pub(super) fn encode(event: Event<'_>, time: SystemTime, line: &mut Vec<u8>) {
    fields!(line, "time": time);
    match event {
        Event::Ready => fields!(line, "type": Name("ready")),
        Event::Attached(workload, reason) => coverage("attached", workload, reason, line),
        Event::Detached(workload, reason) => coverage("detached", workload, reason, line),
        Event::Uncovered(workload, reason) => coverage("uncovered", workload, reason, line),
        Event::Connection(peers, closed) => connection(peers, closed, line),
        Event::Request(call) => {
            exchange("request", call, line);
            request(call, None, line);
        }
        Event::Message(call, message) => {
            exchange("message", call, line);
            protocol(message, line);
        }
        Event::Response(call, outcome) => {
            exchange("response", call, line);
            request(call, outcome.status, line);
            response(outcome, line);
        }
        Event::SessionRenamed(workload, from, to) => {
            fields!(line, "type": Name("session_renamed"), "workload": workload, "from": from, "to": to);
        }
        Event::SessionEnded(workload, session, reason, totals) => fields!(line,
            "type": Name("session_ended"),
            "workload": workload,
            "session": session,
            "reason": Name(reason.as_str()),
            "totals": totals,
        ),
        Event::WorkloadTotals(workload, totals, evicted) => fields!(line,
            "type": Name("workload_totals"),
            "workload": workload,
            "totals": totals,
            "sessions_evicted": evicted.sessions,
            "events_evicted": evicted.events,
        ),
        Event::Reload(Reloaded::Applied { needs_restart }) => fields!(line,
            "type": Name("reload"),
            "outcome": Name("applied"),
            "needs_restart": needs_restart,
        ),
        Event::Reload(Reloaded::Rejected { reason, help }) => fields!(line,
            "type": Name("reload"),
            "outcome": Name("rejected"),
            "reason": reason,
            "help": help,
        ),
        Event::Dropped(count) => fields!(line, "type": Name("dropped"), "count": count),
    }
    line.extend_from_slice(b"}\n");
}

fn coverage(kind: &'static str, workload: &Workload, reason: &str, line: &mut Vec<u8>) {
    fields!(line, "type": Name(kind), "workload": workload, "reason": reason);
}

fn connection(peers: &Peers, closed: &Closed, line: &mut Vec<u8>) {
    fields!(line, "type": Name("connection"), "workload": Caller(peers));
    ends(peers, line);
    fields!(line,
        "outcome": Name(closed.outcome.as_str()),
        "reason": closed.reason,
        "help": closed.help,
        "sni": closed.sni,
        "intercepted": closed.intercepted.then_some(true),
        "bytes_sent": closed.bytes_sent,
        "bytes_received": closed.bytes_received,
        "verdicts": closed.verdicts,
    );
}

fn exchange(kind: &'static str, call: &Call, line: &mut Vec<u8>) {
    let workload = Caller(&call.peers);
    fields!(line,
        "type": Name(kind),
        "workload": workload,
        "exchange": call.exchange,
        "session": call.session(),
    );
}

fn request(call: &Call, status: Option<u16>, line: &mut Vec<u8>) {
    fields!(line, "attribution": Name(call.placement.attribution.as_str()));
    ends(&call.peers, line);
    call.method
        .as_str()
        .put_after(r#","http":{"method":"#, line);
    fields!(line, "host": call.host, "path": call.path, "status": status.map(u64::from));
    line.push(b'}');
    match &call.protocol {
        Some(parsed) => protocol(parsed, line),
        None => fields!(line, "protocol": Name("http")),
    }
}

fn response(outcome: &Outcome, line: &mut Vec<u8>) {
    fields!(line,
        "mode": outcome.mode.map(|mode| Name(mode.as_str())),
        "frames": outcome.frames,
        "messages_omitted": Some(outcome.messages_omitted).filter(|&count| count > 0),
        "uninspected": outcome.uninspected.map(|reason| Name(reason.as_str())),
        "first_byte_ms": outcome.first_byte,
        "duration_ms": outcome.duration,
        "end": Name(outcome.end.as_str()),
        "verdicts": outcome.verdicts,
    );
}

fn ends(peers: &Peers, line: &mut Vec<u8>) {
    fields!(line,
        "direction": Name(peers.direction.as_str()),
        "source": peers.source,
        "destination": peers.destination,
        "pid": peers.pid.map(u64::from),
        "process": peers.process,
    );
}

fn protocol(protocol: &Protocol, line: &mut Vec<u8>) {
    fields!(line, "protocol": Name(protocol.name()));
    Name(protocol.name()).put_after(",", line);
    line.push(b':');
    serialize(protocol, line);
    fields!(line, "truncated": protocol.truncated());
}

/// A field's value.
pub(super) trait Put {
    fn put(&self, line: &mut Vec<u8>);

    fn is_absent(&self) -> bool {
        false
    }

    /// Inlined, so that copying the key is a few moves of known size.
    #[inline(always)]
    fn put_after(&self, key: &str, line: &mut Vec<u8>) {
        if !self.is_absent() {
            line.extend_from_slice(key.as_bytes());
            self.put(line);
        }
    }
}

impl<T: Put> Put for Option<T> {
    fn put(&self, line: &mut Vec<u8>) {
        if let Some(value) = self {
            value.put(line);
        }
    }

    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

impl<T: Put> Put for Vec<T> {
    fn put(&self, line: &mut Vec<u8>) {
        for (index, item) in self.iter().enumerate() {
            item.put_after(if index == 0 { "[" } else { "," }, line);
        }
        line.push(b']');
    }

    fn is_absent(&self) -> bool {
        self.is_empty()
    }
}

impl Put for Workload {
    fn put(&self, line: &mut Vec<u8>) {
        begin_workload(self, line);
        line.push(b'}');
    }
}

/// A connection's workload, with the container that made it if that is one of a pod's.
struct Caller<'a>(&'a Peers);

impl Put for Caller<'_> {
    fn put(&self, line: &mut Vec<u8>) {
        begin_workload(&self.0.workload, line);
        if let Some(container) = &self.0.container {
            fields!(line, "container": container.id, "container_name": container.name.get().map(String::as_str));
        }
        line.push(b'}');
    }
}

/// Appends an object that says which workload this is, and leaves it open.
pub(super) fn begin_workload(workload: &Workload, line: &mut Vec<u8>) {
    workload.id.put_after(r#"{"id":"#, line);
    fields!(line, "name": workload.name, "container": workload.container);
    if let Some(pod) = &workload.pod {
        fields!(line, "namespace": pod.namespace, "pod": pod.name);
    }
}

impl Put for Totals {
    fn put(&self, line: &mut Vec<u8>) {
        self.calls.put_after(r#"{"calls":"#, line);
        fields!(line, "errors": self.errors);
        line.extend_from_slice(br#","tokens":{"#);
        for (index, (model, usage)) in self.tokens.iter().enumerate() {
            model.put_after(if index == 0 { "" } else { "," }, line);
            line.push(b':');
            serialize(usage, line);
        }
        line.extend_from_slice(b"}}");
    }
}

impl Put for Ruling {
    fn put(&self, line: &mut Vec<u8>) {
        (&*self.plugin).put_after(r#"{"plugin":"#, line);
        fields!(line,
            "action": Name(self.action.as_str()),
            "rule": self.rule,
            "reason": self.reason,
            "shadow": self.shadow,
        );
        line.push(b'}');
    }
}

/// One of Weir's own words, which need no escaping.
struct Name(&'static str);

impl Put for Name {
    #[inline]
    fn put(&self, line: &mut Vec<u8>) {
        quote(self.0, line);
    }
}

impl Put for &str {
    fn put(&self, line: &mut Vec<u8>) {
        // With no early exit this is vectorised, which serde_json's own scan is not.
        let is_special = |byte| byte < b' ' || byte == b'"' || byte == b'\\';
        if self.bytes().fold(false, |any, byte| any | is_special(byte)) {
            serialize(self, line);
        } else {
            quote(self, line);
        }
    }
}

impl Put for String {
    fn put(&self, line: &mut Vec<u8>) {
        self.as_str().put(line);
    }
}

impl Put for bool {
    fn put(&self, line: &mut Vec<u8>) {
        serialize(self, line);
    }
}

impl Put for u64 {
    fn put(&self, line: &mut Vec<u8>) {
        serialize(self, line);
    }
}

/// In milliseconds, to the microsecond.
impl Put for Duration {
    fn put(&self, line: &mut Vec<u8>) {
        let milliseconds = self.as_millis() as u64;
        milliseconds.put(line);
        line.push(b'.');
        line.extend_from_slice(&digits::<3>(self.subsec_micros()));
    }
}

impl Put for SystemTime {
    fn put(&self, line: &mut Vec<u8>) {
        thread_local! {
            /// The latest second, and its text.
            static SECOND: Cell<(u64, [u8; 19])> = const { Cell::new((0, *b"1970-01-01T00:00:00")) };
        }
        let elapsed = self.duration_since(Self::UNIX_EPOCH).unwrap_or_default();
        let (second, mut text) = SECOND.get();
        if second != elapsed.as_secs() {
            let time = humantime::format_rfc3339_seconds(Self::UNIX_EPOCH + elapsed).to_string();
            text = *time.as_bytes().first_chunk().expect("it is that and a `Z`");
            SECOND.set((elapsed.as_secs(), text));
        }
        line.push(b'"');
        line.extend_from_slice(&text);
        line.push(b'.');
        line.extend_from_slice(&digits::<6>(elapsed.subsec_micros()));
        line.extend_from_slice(b"Z\"");
    }
}

impl Put for SocketAddr {
    fn put(&self, line: &mut Vec<u8>) {
        match self {
            // `Display` takes several times as long.
            Self::V4(address) => {
                for (octet, before) in address.ip().octets().into_iter().zip(*b"\"...") {
                    line.push(before);
                    let zeros = usize::from(octet < 100) + usize::from(octet < 10);
                    digits::<3>(octet.into())[zeros..]
                        .iter()
                        .for_each(|&digit| line.push(digit));
                }
            }
            Self::V6(address) => write!(line, "\"[{}]", address.ip()).expect(INFALLIBLE),
        }
        line.push(b':');
        serialize(&self.port(), line);
        line.push(b'"');
    }
}

#[inline]
fn quote(plain: &str, line: &mut Vec<u8>) {
    line.push(b'"');
    line.extend_from_slice(plain.as_bytes());
    line.push(b'"');
}

/// The last `N` digits, with leading zeros.
fn digits<const N: usize>(mut number: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    digits
}

pub(super) fn serialize(value: &impl serde::Serialize, line: &mut Vec<u8>) {
    serde_json::to_writer(line, value).expect(INFALLIBLE);
}

const INFALLIBLE: &str = "events have only string keys, and writing to memory cannot fail";
