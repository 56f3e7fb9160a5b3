//! Seeded random HTTP/2 streams, several at once, end the same through Weir as without it.

use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_local};

use super::*;

/// One direction of a stream.
struct Message {
    headers: HeaderMap,
    pieces: Vec<Bytes>,
    ending: Ending,
    /// A reset may overtake what was sent, so it waits until that has arrived.
    arrived: Notify,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    WithLastPiece,
    EmptyFrame,
    Trailers,
    Reset(Reason),
}

/// What a receiver got: headers, body, and trailers or a reset.
type Heard = (
    HeaderMap,
    Vec<u8>,
    Result<Option<HeaderMap>, Option<Reason>>,
);

impl Message {
    fn random(random: &mut Rng, may_reset: bool) -> Self {
        const TYPES: &[&str] = &[
            "text/event-stream",
            "application/json",
            "application/grpc",
            "text/plain",
        ];
        const PIECES: &[&str] = &["data: 1\n\n", "{\"a\":", "\0", ": ping\r"];
        let headers = [
            ("content-type", TYPES[random.usize(..TYPES.len())]),
            ("x-a", "1"),
            ("x-a", "2"),
        ];
        let headers = headers[..random.usize(..=3)].iter();
        let endings = [
            Ending::WithLastPiece,
            Ending::EmptyFrame,
            Ending::Trailers,
            Ending::Reset(random.u32(1..14).into()),
        ];
        Self {
            headers: headers
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect(),
            pieces: (0..random.usize(..4))
                .map(|_| {
                    PIECES[random.usize(..PIECES.len())]
                        .repeat([1, 1, 300, 20_000][random.usize(..4)])
                        .into()
                })
                .collect(),
            ending: endings[random.usize(..3 + usize::from(may_reset))],
            arrived: Notify::new(),
        }
    }

    fn is_bare(&self) -> bool {
        self.pieces.is_empty() && self.ending == Ending::WithLastPiece
    }

    async fn send(&self, stream: &mut SendStream<Bytes>) {
        for (left, piece) in (0..self.pieces.len()).rev().zip(&self.pieces) {
            stream
                .send_data(
                    piece.clone(),
                    left == 0 && self.ending == Ending::WithLastPiece,
                )
                .unwrap();
            settle().await;
        }
        match self.ending {
            Ending::WithLastPiece => {}
            Ending::EmptyFrame => stream.send_data(Bytes::new(), true).unwrap(),
            Ending::Trailers => stream.send_trailers(self.headers.clone()).unwrap(),
            Ending::Reset(reason) => {
                self.arrived.notified().await;
                stream.send_reset(reason);
            }
        }
    }

    async fn receive(&self, headers: HeaderMap, body: &mut RecvStream) -> Heard {
        let (mut bytes, length) = (
            Vec::new(),
            self.pieces.iter().map(Bytes::len).sum::<usize>(),
        );
        loop {
            if bytes.len() == length {
                self.arrived.notify_one();
            }
            match body.data().await {
                Some(Ok(data)) => {
                    let _ = body.flow_control().release_capacity(data.len());
                    bytes.extend(data);
                }
                Some(Err(error)) => return (headers, bytes, Err(error.reason())),
                None => {
                    return (
                        headers,
                        bytes,
                        body.trailers().await.map_err(|error| error.reason()),
                    );
                }
            }
        }
    }
}

/// What was heard of each request and each response, by the stream's number.
async fn play(seed: u64, (client, server): (Peer, Peer)) -> Vec<((usize, bool), Heard)> {
    let random = &mut Rng::with_seed(seed);
    let script: Rc<[[Message; 2]]> = (0..STREAMS)
        .map(|_| [false, true].map(|may_reset| Message::random(random, may_reset)))
        .collect();
    let handshakes = tokio::join!(
        h2::client::handshake(client.0),
        h2::server::handshake(server.0)
    );
    let ((sender, client), mut server) = (handshakes.0.unwrap(), handshakes.1.unwrap());
    spawn_local(client);

    let mut heard = JoinSet::new();
    for index in 0..STREAMS {
        let (script, sender) = (script.clone(), sender.clone());
        heard.spawn_local(async move {
            let [request, response] = &script[index];
            let mut head = Request::post(format!("http://h/claimed?{index}"))
                .body(())
                .unwrap();
            *head.headers_mut() = request.headers.clone();
            let (answer, mut upload) = sender
                .ready()
                .await
                .unwrap()
                .send_request(head, request.is_bare())
                .unwrap();
            request.send(&mut upload).await;
            let (head, mut body) = answer.await.unwrap().into_parts();
            (
                (index, true),
                response.receive(head.headers, &mut body).await,
            )
        });
    }
    for _ in 0..STREAMS {
        let (script, (request, mut respond)) =
            (script.clone(), server.accept().await.unwrap().unwrap());
        heard.spawn_local(async move {
            let (head, mut body) = request.into_parts();
            let index: usize = head.uri.query().unwrap().parse().unwrap();
            let [request, response] = &script[index];
            let got = request.receive(head.headers, &mut body).await;
            let mut head = Response::new(());
            *head.headers_mut() = response.headers.clone();
            response
                .send(&mut respond.send_response(head, response.is_bare()).unwrap())
                .await;
            ((index, false), got)
        });
    }
    spawn_local(async move { poll_fn(|cx| server.poll_closed(cx)).await });
    let mut heard = heard.join_all().await;
    heard.sort_by_key(|(whose, _)| *whose);
    heard
}

const STREAMS: usize = 6;

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_peers_cannot_tell() {
    let rig = Rig::new();
    compare(&rig, 0..60, async || rig.connect().await).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn nor_can_they_inside_tls() {
    let scene = tls::Scene::new();
    compare(&scene.rig, 60..90, async || scene.connect().await).await;
}

async fn compare(rig: &Rig, seeds: Range<u64>, connect: impl AsyncFn() -> (Peer, Peer)) {
    for seed in seeds {
        let direct = play(seed, rig.connect_directly().await).await;
        let relayed = play(seed, connect().await).await;
        assert!(direct == relayed, "seed {seed}");
        rig.event("connection").await;
        let resets = direct.iter().filter(|(_, heard)| heard.2.is_err()).count();
        let responses = rig.events("response");
        let ended = |end: &str| responses.iter().filter(|event| event["end"] == end).count();
        assert_eq!(
            (ended("complete"), ended("upstream_error")),
            (STREAMS - resets, resets),
            "seed {seed}"
        );
    }
    assert_eq!(rig.memory_held(), 0);
}
