//! Subscribers on real sockets, stepped at times that the test chooses.

mod budget;
mod filters;
mod replay;
mod timers;

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use socket2::SockRef;
use tokio::time::Instant;

use super::subscriber::{CATCH_UP, Wait};
use super::{Feed, LastEvent, Subscriber};
use crate::limits::{Limits, Timeouts};
use crate::output::Filter;
use crate::output::json::run;
use crate::output::tests::feed;

fn filter(query: &[(&str, &str)]) -> Filter {
    let values = |name| query.iter().filter(move |it| it.0 == name).map(|it| it.1);
    Filter::from_query(values).unwrap()
}

/// Emits an event with these fields.
fn push(feed: &Feed, fields: &str) {
    feed.push(format!(",{fields}}}\n").as_bytes(), drop);
}

fn push_many(feed: &Feed, count: usize) {
    (0..count).for_each(|_| push_sized(feed, "request", 500));
}

/// Emits an event that takes exactly `bytes` of a budget.
fn push_sized(feed: &Feed, kind: &str, bytes: usize) {
    let (run, seq) = (run(), super::lock(&feed.ring).end());
    let fields = |padding: &str| format!(r#""type":"{kind}","padding":"{padding}""#);
    let bare = format!(
        "id: {run}-{seq}\ndata: {{\"v\":1,\"run\":\"{run}\",\"seq\":{seq},{}}}\n\n",
        fields("")
    );
    push(feed, &fields(&"x".repeat(bytes - bare.len())));
}

/// Both ends of a subscription.
struct Client {
    /// `None` once it has finished.
    weir: Option<(Subscriber, UnixStream)>,
    socket: UnixStream,
    received: Vec<u8>,
    now: Instant,
}

impl Client {
    fn new(feed: &Arc<Feed>) -> Self {
        Self::with(feed, &[], None)
    }

    fn resume(feed: &Arc<Feed>, id: &str) -> Self {
        Self::with(feed, &[], Some(id))
    }

    fn with(feed: &Arc<Feed>, query: &[(&str, &str)], last: Option<&str>) -> Self {
        let last = last.map(|id| LastEvent::parse(id).unwrap());
        let (ours, socket) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self {
            weir: Some((feed.subscribe(filter(query), last).unwrap(), ours)),
            socket,
            received: Vec::new(),
            now: Instant::now(),
        }
    }

    /// Lets Weir do all that it can, after `time` in which the client reads nothing.
    fn wait(&mut self, time: Duration) {
        self.now += time;
        while let Some((subscriber, socket)) = &mut self.weir {
            match subscriber.step(&SockRef::from(&*socket), self.now).unwrap() {
                Wait::Turn => {}
                Wait::Events | Wait::Reader => return,
                Wait::Nothing => self.weir = None,
            }
        }
    }

    /// Reads nothing while Weir offers all that it has, and for the moment that it then allows.
    fn lag(&mut self) {
        self.wait(Duration::ZERO);
        self.wait(CATCH_UP);
    }

    /// Reads at most `limit` bytes, and says whether there were any.
    fn read(&mut self, limit: u64) -> bool {
        let before = self.received.len();
        if let Err(error) = (&self.socket).take(limit).read_to_end(&mut self.received) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
        self.received.len() > before
    }

    /// Reads until there is no more, in no time, and gives a word for each item so far.
    fn drain(&mut self) -> Vec<String> {
        self.wait(Duration::ZERO);
        while self.read(u64::MAX) {
            self.wait(Duration::ZERO);
        }
        words(&self.received)
    }

    /// What an SSE client would send as `Last-Event-ID`.
    fn last_id(&self) -> &str {
        let mut lines = str::from_utf8(&self.received).unwrap().lines();
        lines
            .rfind(|line| line.starts_with("id: "))
            .map_or("", |line| &line[4..])
    }

    fn items(&self) -> Vec<Value> {
        items(&self.received)
    }
}

/// The data of a response, in which a notice has no id.
fn items(response: &[u8]) -> Vec<Value> {
    let (_, body) = str::from_utf8(response)
        .unwrap()
        .split_once("\r\n\r\n")
        .unwrap();
    assert!(body.ends_with("\n\n"), "the last frame is torn");
    let item = |frame: &str| {
        let (id, data) = frame.split_once("data: ").unwrap();
        let data: Value = serde_json::from_str(data).unwrap();
        match data["run"].as_str() {
            Some(run) => assert_eq!(id, format!("id: {run}-{}\n", data["seq"])),
            None => assert!(id.is_empty() || data["type"] == "feed_ended"),
        }
        data
    };
    let frames = body.split_terminator("\n\n");
    frames.filter(|it| !it.starts_with(':')).map(item).collect()
}

/// Each event's number, and each notice's reason.
fn words(response: &[u8]) -> Vec<String> {
    let word = |item: &Value| match item["reason"].as_str() {
        Some(reason) => reason.to_owned(),
        None => item["seq"].to_string(),
    };
    items(response).iter().map(word).collect()
}

/// The words of some events, and then `rest`.
fn expect(numbers: impl IntoIterator<Item = u64>, rest: &[&str]) -> Vec<String> {
    let numbers = numbers.into_iter().map(|number| number.to_string());
    numbers
        .chain(rest.iter().map(|&word| word.into()))
        .collect()
}

const MIB: usize = 1 << 20;
