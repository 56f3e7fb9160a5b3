//! The bytes that clients and servers both know, and so can check.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

/// A model's streamed reply, as a request asks for it in its `X-Plan` header.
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
    /// Tells the streams of one process apart.
    #[arg(skip)]
    pub(crate) id: usize,
}

impl Plan {
    pub(crate) fn header(self) -> String {
        let Self {
            frames,
            burst,
            every,
            padding,
            piece,
            prompt,
            linger,
            id,
        } = self;
        format!("X-Plan: {frames} {burst} {every} {padding} {piece} {prompt} {linger} {id}\r\n")
    }

    pub(crate) fn parse(value: &str) -> Option<Self> {
        let numbers: Vec<_> = value.split(' ').flat_map(str::parse).collect();
        let [frames, burst, every, padding, piece, prompt, linger, id] = numbers.try_into().ok()?;
        Some(Self {
            frames,
            burst,
            every,
            padding,
            piece,
            prompt,
            linger,
            id,
        })
    }
}

/// The frames that a stream goes round and round: OpenAI chat chunks of about 280 bytes.
pub(crate) fn frames(padding: usize) -> Rc<[Vec<u8>]> {
    thread_local! {
        static MADE: RefCell<HashMap<usize, Rc<[Vec<u8>]>>> = RefCell::default();
    }
    let make = || {
        let mut random = fastrand::Rng::with_seed(1);
        let frame = |_| {
            let token: String = (0..random.usize(1..9))
                .map(|_| random.lowercase())
                .collect();
            let text = token + &prose(padding);
            let start = r#"data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1790000000,"model":"bench-model","service_tier":"default","system_fingerprint":"fp_44709d6fcb","choices":[{"index":0,"delta":{"content":" "#;
            format!("{start}{text}\"}},\"logprobs\":null,\"finish_reason\":null}}]}}\n\n")
                .into_bytes()
        };
        (0..64).map(frame).collect()
    };
    MADE.with_borrow_mut(|made| made.entry(padding).or_insert_with(make).clone())
}

pub(crate) fn prompt(length: usize) -> String {
    let text = prose(length);
    format!(
        r#"{{"model":"bench-model","stream":true,"messages":[{{"role":"user","content":"{text}"}}]}}"#
    )
}

/// An MCP call of 300 bytes.
pub(crate) fn call() -> String {
    let start = r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"search","arguments":{"query":""#;
    format!("{start}{}\"}}}}}}", prose(300 - start.len() - 4))
}

/// Its result, of 1 KiB.
pub(crate) fn result() -> String {
    let (start, end) = (
        r#"{"jsonrpc":"2.0","id":7,"result":{"content":[{"type":"text","text":""#,
        r#""}],"isError":false}}"#,
    );
    format!("{start}{}{end}", prose(1024 - start.len() - end.len()))
}

/// A MiB that no protocol begins with.
pub(crate) fn noise() -> Vec<u8> {
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(2).fill(&mut bytes[1..]);
    bytes
}

/// The inside of a JSON string, with an escape on each line.
fn prose(length: usize) -> String {
    let line = r"A weir is a low dam that lets the river pass, and shows how much of it does.\n";
    line.repeat(length / line.len()) + &"x".repeat(length % line.len())
}

thread_local! {
    /// For each paced stream, when the frames that its client has yet to read were written.
    pub(crate) static WRITTEN: RefCell<HashMap<usize, VecDeque<Instant>>> = RefCell::default();
    /// Told of each read of a client's.
    pub(crate) static READ: Rc<tokio::sync::Notify> = Rc::default();
}
