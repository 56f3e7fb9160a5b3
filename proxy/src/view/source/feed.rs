//! Reads `/v1/events`, and subscribes again where it left off if it falls behind.

use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc::Sender;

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
            match self.read(body).await {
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

    async fn read(&mut self, mut body: Incoming) -> Ending {
        let memory = Share::of(Pool::new(8 * MAX_LINE));
        let mut splitter = Splitter::events(MAX_LINE, &memory);
        let mut ending = Ending::Empty;
        while let Some(Ok(piece)) = body.frame().await {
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
                        return if is_shutdown {
                            Ending::Shutdown
                        } else {
                            ending
                        };
                    }
                    record => self.pass(record).await,
                }
            }
        }
        ending
    }

    async fn pass(&self, record: Option<Record>) {
        if let Some(record) = record {
            // The task ends as soon as nobody listens.
            let _ = self.items.send(Item::Record(Box::new(record))).await;
        }
    }
}

/// What the feed itself says of a loss that it cannot count.
const GAP: &str = r#"{"v":1,"type":"feed_notice","reason":"gap"}"#;
