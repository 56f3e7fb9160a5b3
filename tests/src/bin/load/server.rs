//! A tool server, a model and a source of bulk, all on one port.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval, sleep};
use weir_tests::Protocol;

use crate::traffic::{self, Call, Frames, Headers, Plan, READ, WRITTEN};
use crate::transport::Transport;
use crate::{http1, http2};

pub(crate) async fn serve(listener: std::net::TcpListener, transport: Rc<Transport>) {
    let listener = TcpListener::from_std(listener).expect("register the listener");
    let call = Rc::new(Call::new());
    loop {
        let (stream, _) = listener.accept().await.expect("accept");
        let (transport, call) = (transport.clone(), call.clone());
        // A client that fails says so itself.
        spawn_local(async move {
            let stream = transport.accept(stream).await?;
            match transport.protocol {
                Protocol::Cleartext | Protocol::Https => http1::serve(stream, &call).await,
                Protocol::Http2 => Box::pin(http2::serve(stream, call)).await,
            }
        });
    }
}

/// How a version of HTTP sends one response.
pub(crate) trait Respond {
    /// Sends all of a response that states its length: `body`, so many times over.
    async fn whole(self, headers: &Headers, body: &Bytes, times: usize) -> io::Result<()>;
    /// Sends the head of a stream.
    async fn begin(&mut self, headers: &Headers) -> io::Result<()>;
    /// Adds a frame to the bytes for a `write`.
    fn encode(frame: &[u8], bytes: &mut Vec<u8>) -> io::Result<()>;
    async fn write(&mut self, bytes: Bytes) -> io::Result<()>;
    async fn end(self) -> io::Result<()>;
}

pub(crate) async fn answer(
    responder: impl Respond,
    plan: Option<Plan>,
    body: Vec<u8>,
    call: &Call,
) -> io::Result<()> {
    match plan {
        None => {
            assert!(body == call.request.body, "a call was changed");
            responder
                .whole(traffic::RESULT_HEADERS, &call.result, 1)
                .await
        }
        Some(Plan {
            mebibytes: mebibytes @ 1..,
            ..
        }) => {
            responder
                .whole(traffic::FILE_HEADERS, &traffic::noise(), mebibytes)
                .await
        }
        Some(plan) => {
            assert!(
                body == traffic::prompt(plan.prompt).as_bytes(),
                "a prompt was changed"
            );
            drop(body);
            stream(responder, plan).await
        }
    }
}

async fn stream<R: Respond>(mut responder: R, plan: Plan) -> io::Result<()> {
    responder.begin(traffic::STREAM_HEADERS).await?;
    let frames = Frames::of(plan);
    let mut pace = (plan.every > 0).then(|| interval(Duration::from_micros(plan.every as u64)));
    pace.iter_mut()
        .for_each(|pace| pace.set_missed_tick_behavior(MissedTickBehavior::Skip));
    for first in (0..plan.frames).step_by(plan.burst) {
        if let Some(pace) = &mut pace {
            pace.tick().await;
            WRITTEN.with_borrow_mut(|written| {
                written
                    .entry(plan.id)
                    .or_default()
                    .push_back(Instant::now())
            });
        }
        let mut bytes = Vec::with_capacity(plan.burst * (frames.get(first).len() + 20));
        for index in first..plan.frames.min(first + plan.burst) {
            R::encode(frames.get(index), &mut bytes)?;
        }
        let bytes = Bytes::from(bytes);
        if plan.piece == 0 {
            responder.write(bytes).await?;
            continue;
        }
        for piece in bytes.chunks(plan.piece) {
            let read = READ.with(Rc::clone);
            let read = read.notified();
            responder.write(bytes.slice_ref(piece)).await?;
            read.await;
        }
    }
    if plan.linger > 0 {
        sleep(Duration::from_secs(plan.linger as u64)).await;
    }
    responder.end().await
}
