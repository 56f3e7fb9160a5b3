//! Delivers one batch over OTLP/HTTP or OTLP/gRPC, with the retries that the protocol allows.
//!
//! No problem quotes the collector's own words, which may echo a credential or a span's content.

use std::io::Write;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, TE, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use prost::Message;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::proto;
use super::settings::{Destination, Transport};
use crate::client::{Answer, Client, Http2Client};
use crate::session::Digest;

pub(super) struct Collector {
    pub(super) destination: Destination,
    link: Link,
    headers: HeaderMap,
    /// Until then, it has asked to be left alone.
    throttled: Option<Instant>,
    closing: Receiver<bool>,
}

enum Link {
    Http(Client),
    Grpc(Http2Client),
}

/// Why an attempt failed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    pub(super) problem: String,
    pub(super) is_transient: bool,
    pub(super) wait: Option<Duration>,
}

impl Collector {
    pub(super) fn new(destination: Destination, closing: Receiver<bool>) -> Self {
        let (url, tls) = (destination.url.clone(), destination.tls.clone());
        let mut headers = destination.headers.clone();
        let value = HeaderValue::from_static;
        let agent = concat!("weir/", env!("CARGO_PKG_VERSION"));
        headers.entry(USER_AGENT).or_insert(value(agent));
        let link = match destination.transport {
            Transport::Http => {
                headers.insert(CONTENT_TYPE, value("application/x-protobuf"));
                if destination.compresses {
                    headers.insert(CONTENT_ENCODING, value("gzip"));
                }
                Link::Http(Client::new(url, tls, None))
            }
            Transport::Grpc => {
                headers.insert(CONTENT_TYPE, value("application/grpc"));
                headers.insert(TE, value("trailers"));
                if destination.compresses {
                    headers.insert("grpc-encoding", value("gzip"));
                }
                Link::Grpc(Http2Client::new(url, tls))
            }
        };
        Self {
            destination,
            link,
            headers,
            throttled: None,
            closing,
        }
    }

    /// Gives the number of spans that the collector rejected, or why it has none of them.
    pub(super) async fn export(&mut self, request: Vec<u8>) -> Result<u64, String> {
        let (body, limit) = (self.wrap(request), self.destination.timeout);
        let mut last = None;
        let result = timeout(limit, self.persist(body, &mut last)).await;
        let late = || {
            format!(
                "it took no batch within {}",
                humantime::format_duration(limit)
            )
        };
        result.unwrap_or_else(|_| Err(last.unwrap_or_else(late)))
    }

    fn wrap(&self, mut message: Vec<u8>) -> Bytes {
        if self.destination.compresses {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            let compressed = encoder.write_all(&message).and_then(|()| encoder.finish());
            message = compressed.expect("writing to memory cannot fail");
        }
        if self.destination.transport == Transport::Grpc {
            let flag = [u8::from(self.destination.compresses)];
            message = [&flag[..], &(message.len() as u32).to_be_bytes(), &message].concat();
        }
        message.into()
    }

    /// Leaves the latest attempt's problem in `last`, in case the time runs out.
    async fn persist(&mut self, body: Bytes, last: &mut Option<String>) -> Result<u64, String> {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(time) = self.throttled {
                sleep_until(time).await;
            }
            let is_last = pause > LONGEST_PAUSE || *self.closing.borrow();
            let refusal = match self.attempt(body.clone()).await {
                Ok(rejected) => return Ok(rejected),
                Err(refusal) => refusal,
            };
            self.throttled = (refusal.wait).map(|wait| Instant::now() + wait.min(LONGEST_WAIT));
            if is_last || !refusal.is_transient {
                return Err(refusal.problem);
            }
            *last = Some(refusal.problem);
            // Between half and all of it, so that a fleet does not come back at once.
            let jitter = (Digest::of(Instant::now()).0 % 512) as u32;
            tokio::select! {
                () = sleep(pause * (512 + jitter) / 1024) => {}
                () = closed(&self.closing) => {}
            }
            pause *= 2;
        }
    }

    async fn attempt(&mut self, body: Bytes) -> Result<u64, Refusal> {
        let headers = self.headers.clone();
        let unreached = |error| Refusal {
            problem: format!("{error}; {CHECK_ENDPOINT}"),
            is_transient: true,
            wait: None,
        };
        match &mut self.link {
            Link::Http(client) => read_http(&client.call(headers, body).await.map_err(unreached)?),
            Link::Grpc(client) => read_grpc(&client.call(headers, body).await.map_err(unreached)?),
        }
    }
}

/// Resolves once no more spans will come.
pub(super) async fn closed(closing: &Receiver<bool>) {
    // An exporter that is gone sends none either.
    let _ = closing.clone().wait_for(|is_closing| *is_closing).await;
}

pub(super) fn read_http(answer: &Answer) -> Result<u64, Refusal> {
    match answer.status().is_success() {
        true => Ok(rejected(answer.body().as_deref())),
        false => Err(refused(answer)),
    }
}

pub(super) fn read_grpc(answer: &Answer) -> Result<u64, Refusal> {
    let code = match number(answer, "grpc-status") {
        Some(0) => {
            return Ok(rejected(
                answer.body().as_ref().and_then(|body| body.get(5..)),
            ));
        }
        Some(code) => code,
        None => return Err(refused(answer)),
    };
    let (name, help) = match code {
        3 => (" (invalid argument)", CHECK_LOG),
        7 => (" (permission denied)", CHECK_HEADERS),
        8 => (" (resource exhausted)", CHECK_LOG),
        12 => (" (unimplemented)", CHECK_ENDPOINT),
        14 => (" (unavailable)", CHECK_LOG),
        16 => (" (unauthenticated)", CHECK_HEADERS),
        _ => ("", CHECK_LOG),
    };
    let wait = retry_info(answer);
    Err(Refusal {
        problem: format!("it answered with gRPC status {code}{name}; {help}"),
        // Cancelled, deadline exceeded, aborted, out of range, unavailable and data loss.
        is_transient: matches!(code, 1 | 4 | 10 | 11 | 14 | 15) || (code == 8 && wait.is_some()),
        wait,
    })
}

fn refused(answer: &Answer) -> Refusal {
    let status = answer.status();
    let is_transient = matches!(status.as_u16(), 429 | 502..=504);
    let help = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => CHECK_HEADERS,
        StatusCode::PAYLOAD_TOO_LARGE => "lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
        _ if is_transient || status.is_server_error() => CHECK_LOG,
        _ => CHECK_ENDPOINT,
    };
    let wait = number(answer, RETRY_AFTER.as_str()).filter(|_| is_transient);
    Refusal {
        problem: format!("it answered with HTTP {}; {help}", status.as_u16()),
        is_transient,
        wait: wait.map(Duration::from_secs),
    }
}

/// A success whose body says nothing that can be read is a whole one.
fn rejected(message: Option<&[u8]>) -> u64 {
    let response = message.and_then(|message| proto::ExportResponse::decode(message).ok());
    let count = response.map_or(0, |response| response.partial_success.rejected_spans);
    count.try_into().unwrap_or(0)
}

fn retry_info(answer: &Answer) -> Option<Duration> {
    let text = answer
        .headers()
        .get("grpc-status-details-bin")?
        .to_str()
        .ok()?;
    let status = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('='));
    let details = proto::RpcStatus::decode(&*status.ok()?).ok()?.details;
    let is_it = |detail: &&proto::Any| detail.type_url.ends_with("/google.rpc.RetryInfo");
    let info = proto::RetryInfo::decode(&*details.iter().find(is_it)?.value);
    let proto::Delay { seconds, nanos } = info.ok()?.retry_delay;
    Duration::from_secs(seconds.try_into().ok()?)
        .checked_add(Duration::from_nanos(nanos.try_into().ok()?))
}

fn number(answer: &Answer, header: &str) -> Option<u64> {
    answer.headers().get(header)?.to_str().ok()?.parse().ok()
}

const CHECK_ENDPOINT: &str = "check OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_PROTOCOL";
const CHECK_HEADERS: &str = "check the credentials in OTEL_EXPORTER_OTLP_HEADERS";
const CHECK_LOG: &str = "its own log says why";

/// These make five attempts, within the default timeout.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// So that one mistaken answer does not end the export for good.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
