//! Reads `/v1/events`, and subscribes again where it left off if it falls behind.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc::Sender;
use tokio::time::timeout;

use super::{Item, MAX_LINE};
use crate::budget::{Pool, Share};
use crate::error::{Error, HELP};
use crate::output::Filter;
use crate::output::admin::client::Address;
use crate::sse::Splitter;
use crate::view::Record;

pub(super) async fn spawn(
    address: Address,
    filter: &Filter,
    replay: bool,
    items: Sender<Item>,
) -> Result<(), Error> {
    filter.check_for_feed()?;
    let mut reader = Reader {
        address,
        path: format!("/v1/events{}", filter.query()),
        last_id: replay.then(|| HeaderValue::from_static("0")),
        items: items.clone(),
    };
    let body = reader.subscribe().await?;
    tokio::spawn(async move {
        tokio::select! {
            () = items.closed() => {}
            result = reader.follow(body) => if let Err(error) = result {
                let _ = items.send(Item::Failed(error)).await;
            }
        }
    });
    Ok(())
}

struct Reader {
    address: Address,
    path: String,
    last_id: Option<HeaderValue>,
    items: Sender<Item>,
}

/// How a subscription ended.
enum Ending {
    Shutdown,
    /// There may be more. Weir closes without a word on a reader that stalls for long.
    Interrupted,
    /// It gave nothing, so another would do no better.
    Empty,
}

impl Reader {
    async fn follow(&mut self, mut body: Incoming) -> Result<(), Error> {
        let broken = |cause: &str| {
            Error::new(format!(
                "the feed broke off, and events may be lost: {cause}"
            ))
            .help("see whether Weir is still running; its log may have the rest")
        };
        loop {
            match self.read(body).await? {
                Ending::Shutdown => return Ok(()),
                Ending::Empty => return Err(broken("Weir closed it without a reason")),
                Ending::Interrupted => {}
            }
            body = self.subscribe().await.map_err(|error| {
                broken(error.to_string().split(HELP).next().unwrap_or_default())
            })?;
            if self.last_id.is_none() {
                self.pass(Record::parse(GAP)).await;
            }
        }
    }

    async fn subscribe(&self) -> Result<Incoming, Error> {
        let mut headers = HeaderMap::new();
        if let Some(id) = &self.last_id {
            headers.insert("last-event-id", id.clone());
        }
        Ok(self.address.get(&self.path, headers).await?.into_body())
    }

    async fn read(&mut self, mut body: Incoming) -> Result<Ending, Error> {
        let memory = Share::of(Pool::new(8 * MAX_LINE));
        let mut splitter = Splitter::events(MAX_LINE, &memory);
        let mut ending = Ending::Empty;
        while let Some(piece) = next_piece(&mut body).await? {
            let mut input = piece.data_ref().map_or(&[][..], |data| data);
            while let Some(found) = splitter.next(&mut input) {
                ending = Ending::Interrupted;
                let Ok(frame) = found else {
                    self.pass(Record::parse(GAP)).await;
                    continue;
                };
                let id = frame.id.and_then(|id| HeaderValue::from_bytes(id).ok());
                self.last_id = id.or(self.last_id.take());
                match str::from_utf8(frame.data).ok().and_then(Record::parse) {
                    Some(last) if last.kind == "feed_ended" => {
                        let is_shutdown = last.reason.as_deref() == Some("shutdown");
                        return Ok(if is_shutdown {
                            Ending::Shutdown
                        } else {
                            ending
                        });
                    }
                    record => self.pass(record).await,
                }
            }
        }
        Ok(ending)
    }

    async fn pass(&self, record: Option<Record>) {
        if let Some(record) = record {
            // The task ends as soon as nobody listens.
            let _ = self.items.send(Item::Record(Box::new(record))).await;
        }
    }
}

/// `None` once the connection has ended.
async fn next_piece(body: &mut Incoming) -> Result<Option<Frame<Bytes>>, Error> {
    // In steps, so that the time for which this process was itself suspended counts as only one.
    for _ in 0..SILENT_STEPS {
        if let Ok(piece) = timeout(STEP, body.frame()).await {
            return Ok(piece.and_then(Result::ok));
        }
    }
    let seconds = (STEP * SILENT_STEPS).as_secs();
    let problem = format!("Weir has sent nothing for {seconds} s, not even a heartbeat");
    Err(Error::new(problem).help("see whether its process is stopped"))
}

/// Together, longer than two of the feed's heartbeats take.
const SILENT_STEPS: u32 = 5;
const STEP: Duration = Duration::from_secs(5);

/// What the feed itself says of a loss that it cannot count.
const GAP: &str = r#"{"v":1,"type":"feed_notice","reason":"gap"}"#;

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixListener;
    use tokio::time::{Instant, advance, pause, sleep};

    use super::*;
    use crate::view::Source;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        address: Address,
    }

    #[tokio::test]
    async fn heartbeats_keep_a_quiet_feed_and_their_end_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let address = Flags::parse_from(["weir", "--admin", path.to_str().unwrap()]).address;
        let answer = async {
            let (mut weir, _) = listener.accept().await.unwrap();
            weir.read_u8().await.unwrap();
            weir.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            weir
        };
        let filter = Filter::default();
        let (source, mut weir) = tokio::join!(Source::feed(address, &filter, false), answer);
        let mut source = source.unwrap();

        pause();
        let beat = async {
            // As when the reader has been suspended.
            sleep(Duration::from_secs(1)).await;
            advance(Duration::from_secs(3600)).await;
            for _ in 0..10 {
                weir.write_all(b": heartbeat\n\n").await.unwrap();
                sleep(Duration::from_secs(10)).await;
            }
            Instant::now() - Duration::from_secs(10)
        };
        let wait = async { (source.next().await.unwrap_err(), Instant::now()) };
        let (last_beat, (error, noticed)) = tokio::join!(beat, wait);
        assert!(error.problem().contains("not even a heartbeat"), "{error}");
        assert!((25..=30).contains(&(noticed - last_beat).as_secs()));
    }
}
