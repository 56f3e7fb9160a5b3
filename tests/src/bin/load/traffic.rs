//! The bytes that clients and servers both know, and so can check.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;

/// A request, in any version of HTTP.
pub(crate) struct Request {
    pub(crate) method: &'static str,
    pub(crate) path: &'static str,
    pub(crate) headers: Vec<Header>,
    pub(crate) body: Bytes,
}

impl Request {
    pub(crate) fn stream(plan: Plan) -> Self {
        Self::post(
            "/v1/chat/completions",
            &[plan.header()],
            prompt(plan.prompt),
        )
    }

    pub(crate) fn download(mebibytes: usize) -> Self {
        let plan = Plan {
            mebibytes,
            ..Plan::default()
        };
        Self {
            method: "GET",
            path: "/file",
            headers: vec![plan.header()],
            body: Bytes::new(),
        }
    }

    fn post(path: &'static str, headers: &Headers, body: String) -> Self {
        let usual = [
            header("User-Agent", "load"),
            header("Accept", "application/json, text/event-stream"),
            JSON,
        ];
        Self {
            method: "POST",
            path,
            headers: [&usual, headers].concat(),
            body: body.into(),
        }
    }
}

/// An MCP call, and its result.
pub(crate) struct Call {
    pub(crate) request: Request,
    pub(crate) result: Bytes,
}

impl Call {
    pub(crate) fn new() -> Self {
        let headers = [SESSION, header("Mcp-Protocol-Version", "2025-11-25")];
        Self {
            request: Request::post("/mcp", &headers, call()),
            result: result().into(),
        }
    }
}

/// A model's streamed reply, or a file, as a request asks for it in a header.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct Plan {
    /// Frames in all
    #[arg(long, default_value_t = 0)]
    pub(crate) frames: usize,
    /// Frames in each write
    #[arg(long, default_value_t = 1)]
    pub(crate) burst: usize,
    /// Microseconds between writes
    #[arg(long, default_value_t = 0)]
    pub(crate) every: usize,
    /// Bytes added to each frame's text
    #[arg(long, default_value_t = 0)]
    pub(crate) padding: usize,
    /// Cut each write into pieces of this size, and wait for the client to get each
    #[arg(long, default_value_t = 0)]
    pub(crate) piece: usize,
    /// Bytes of text in the request
    #[arg(long, default_value_t = 200)]
    pub(crate) prompt: usize,
    /// Seconds that the stream stays open after its last frame
    #[arg(long, default_value_t = 0)]
    pub(crate) linger: usize,
    /// Stream a tool call's arguments, not text
    #[arg(long)]
    pub(crate) tool_call: bool,
    /// The size of a file to send in place of a stream.
    #[arg(skip)]
    pub(crate) mebibytes: usize,
    /// Tells the streams of one process apart.
    #[arg(skip)]
    pub(crate) id: usize,
}

impl Plan {
    pub(crate) const HEADER: &str = "X-Plan";

    fn header(self) -> Header {
        let Self {
            frames,
            burst,
            every,
            padding,
            piece,
            prompt,
            linger,
            tool_call,
            mebibytes,
            id,
        } = self;
        let tool_call = usize::from(tool_call);
        let numbers = [
            frames, burst, every, padding, piece, prompt, linger, tool_call, mebibytes, id,
        ];
        (
            Self::HEADER,
            numbers.map(|number| number.to_string()).join(" ").into(),
        )
    }

    pub(crate) fn parse(value: &str) -> Option<Self> {
        let numbers: Vec<_> = value.split(' ').flat_map(str::parse).collect();
        let [
            frames,
            burst,
            every,
            padding,
            piece,
            prompt,
            linger,
            tool_call,
            mebibytes,
            id,
        ] = numbers.try_into().ok()?;
        Some(Self {
            frames,
            burst,
            every,
            padding,
            piece,
            prompt,
            linger,
            tool_call: tool_call == 1,
            mebibytes,
            id,
        })
    }
}

/// A stream's frames: OpenAI chat chunks, of about 280 bytes if they are text.
pub(crate) struct Frames {
    /// What the stream goes round and round.
    round: Rc<[Vec<u8>]>,
    /// The frames that open and close a tool call.
    ends: Option<[Vec<u8>; 2]>,
    count: usize,
}

impl Frames {
    pub(crate) fn of(plan: Plan) -> Self {
        let ends = || {
            let opening = r#""tool_calls":[{"index":0,"id":"call_7","type":"function","function":{"name":"write_file","arguments":"{\"text\":\""}}]"#;
            [
                chunk(opening, "null"),
                chunk(&arguments(r#"\"}"#), r#""tool_calls""#),
            ]
        };
        Self {
            round: round(plan),
            ends: plan.tool_call.then(ends),
            count: plan.frames,
        }
    }

    pub(crate) fn get(&self, index: usize) -> &[u8] {
        match &self.ends {
            Some([first, _]) if index == 0 => first,
            Some([_, last]) if index + 1 == self.count => last,
            _ => &self.round[index % self.round.len()],
        }
    }
}

fn round(plan: Plan) -> Rc<[Vec<u8>]> {
    type Rounds = HashMap<(usize, bool), Rc<[Vec<u8>]>>;
    thread_local! {
        static MADE: RefCell<Rounds> = RefCell::default();
    }
    let make = || {
        let mut random = fastrand::Rng::with_seed(1);
        let frame = |_| {
            let token: String = (0..random.usize(1..9))
                .map(|_| random.lowercase())
                .collect();
            let text = token + &prose(plan.padding);
            let delta = if plan.tool_call {
                arguments(&text)
            } else {
                format!(r#""content":" {text}""#)
            };
            chunk(&delta, "null")
        };
        (0..64).map(frame).collect()
    };
    MADE.with_borrow_mut(|made| {
        made.entry((plan.padding, plan.tool_call))
            .or_insert_with(make)
            .clone()
    })
}

fn arguments(text: &str) -> String {
    format!(r#""tool_calls":[{{"index":0,"function":{{"arguments":"{text}"}}}}]"#)
}

fn chunk(delta: &str, finish: &str) -> Vec<u8> {
    let start = r#"data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1790000000,"model":"bench-model","service_tier":"default","system_fingerprint":"fp_44709d6fcb","choices":[{"index":0,"delta":{"#;
    format!("{start}{delta}}},\"logprobs\":null,\"finish_reason\":{finish}}}]}}\n\n").into_bytes()
}

pub(crate) fn prompt(length: usize) -> String {
    let text = prose(length);
    format!(
        r#"{{"model":"bench-model","stream":true,"messages":[{{"role":"user","content":"{text}"}}]}}"#
    )
}

/// An MCP call of 300 bytes.
fn call() -> String {
    let start = r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"search","arguments":{"query":""#;
    format!("{start}{}\"}}}}}}", prose(300 - start.len() - 4))
}

/// Its result, of 1 KiB.
fn result() -> String {
    let (start, end) = (
        r#"{"jsonrpc":"2.0","id":7,"result":{"content":[{"type":"text","text":""#,
        r#""}],"isError":false}}"#,
    );
    format!("{start}{}{end}", prose(1024 - start.len() - end.len()))
}

/// A MiB that no protocol begins with.
pub(crate) fn noise() -> Bytes {
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(2).fill(&mut bytes[1..]);
    bytes.into()
}

/// The inside of a JSON string, with an escape on each line.
fn prose(length: usize) -> String {
    let line = r"A weir is a low dam that lets the river pass, and shows how much of it does.\n";
    line.repeat(length / line.len()) + &"x".repeat(length % line.len())
}

pub(crate) type Header = (&'static str, Cow<'static, str>);
pub(crate) type Headers = [Header];

const fn header(name: &'static str, value: &'static str) -> Header {
    (name, Cow::Borrowed(value))
}

pub(crate) const RESULT_HEADERS: &Headers = &[JSON, SESSION];
pub(crate) const FILE_HEADERS: &Headers = &[header("Content-Type", "application/octet-stream")];
pub(crate) const STREAM_HEADERS: &Headers = &[
    header("Content-Type", "text/event-stream"),
    header("Cache-Control", "no-cache"),
];
const JSON: Header = header("Content-Type", "application/json");
const SESSION: Header = header("Mcp-Session-Id", "6b8755bfb25d4440");

thread_local! {
    /// For each paced stream, when the frames that its client has yet to read were written.
    pub(crate) static WRITTEN: RefCell<HashMap<usize, VecDeque<Instant>>> = RefCell::default();
    /// Told of each read of a client's.
    pub(crate) static READ: Rc<tokio::sync::Notify> = Rc::default();
}
