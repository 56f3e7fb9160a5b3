//! Seeded random conversations give the same bytes and endings through Weir as without it.

use std::ops::Range;

use fastrand::Rng;

use super::*;
use crate::relay::wire::Ending;

/// What the peers say in turn, the client first, and who then ends the connection, and how.
#[derive(Debug)]
struct Script {
    turns: Vec<Vec<u8>>,
    closer: usize,
    ending: Ending,
    /// Said by the other peer after a FIN.
    last_word: &'static str,
}

fn message(random: &mut Rng, first_line: &str, may_end_by_close: bool) -> Vec<u8> {
    const HEADERS: &[&str] = &[
        "X-MiXed: 1",
        "x-mixed:2",
        "Set-Cookie: a",
        "Connection: keep-alive",
        "Connection: close",
        "Content-Type: text/event-stream",
        "Content-Type: application/json",
        "Content-Encoding: gzip",
        "Expect: 100-continue",
        "Upgrade: h2c",
        "TE: trailers",
        "Empty:",
        "bad header",
    ];
    const PIECES: &[&str] = &[
        "data: 1\n\n",
        "{\"a\":1}",
        "\r\n\r\n",
        ": ping\r",
        "0\r\n\r\n",
        GET,
    ];
    let mut bytes = format!("{first_line}\r\n").into_bytes();
    for _ in 0..random.usize(..5) {
        bytes.extend(format!("{}\r\n", HEADERS[random.usize(..HEADERS.len())]).bytes());
    }
    let pieces: Vec<String> = (0..random.usize(..4))
        .map(|_| PIECES[random.usize(..PIECES.len())].repeat([1, 1, 1, 3000][random.usize(..4)]))
        .collect();
    match random.usize(..5) {
        0 if may_end_by_close => bytes.extend(format!("\r\n{}", pieces.concat()).bytes()),
        0..=2 => bytes.extend(
            format!(
                "Content-Length: {}\r\n\r\n{}",
                pieces.concat().len(),
                pieces.concat()
            )
            .bytes(),
        ),
        _ => {
            bytes.extend(b"Transfer-Encoding: chunked\r\n\r\n");
            bytes.extend(pieces.iter().flat_map(chunk));
            bytes.extend([LAST_CHUNK, "0;a=b\r\nX-Sum: 1\r\n\r\n"][random.usize(..2)].bytes());
        }
    }
    bytes
}

fn script(random: &mut Rng) -> Script {
    const REQUESTS: &[&str] = &[
        "GET / HTTP/1.1",
        "POST /claimed HTTP/1.1",
        "\r\nPUT /claimed HTTP/1.0",
    ];
    const RESPONSES: &[&str] = &[
        "HTTP/1.1 200 OK",
        "HTTP/1.1 500 ",
        "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK",
        "HTTP/1.1 101 Go",
    ];
    let mut turns = Vec::new();
    for left in (0..random.usize(1..5)).rev() {
        let lines = (
            REQUESTS[random.usize(..REQUESTS.len())],
            RESPONSES[random.usize(..RESPONSES.len())],
        );
        turns.push(message(random, lines.0, false));
        turns.push(message(random, lines.1, left == 0));
    }
    let mut closer = random.usize(..2);
    // Half the conversations are broken off by the peer that is speaking.
    if random.bool() {
        turns.truncate(random.usize(1..=turns.len()));
        closer = (turns.len() - 1) % 2;
        let last = turns.last_mut().unwrap();
        last.truncate(random.usize(..=last.len()));
    }
    Script {
        turns,
        closer,
        ending: if random.bool() {
            Ending::Fin
        } else {
            Ending::Reset
        },
        last_word: ["", OK][random.usize(..2)],
    }
}

/// What each peer heard last, and how it saw the connection end.
async fn play(
    script: &Script,
    (client, server): (Peer, Peer),
    random: &mut Rng,
) -> Vec<(Vec<u8>, Ending)> {
    let mut peers = [client, server];
    let (last, earlier) = script.turns.split_last().unwrap();
    let closes_at_once = script.closer == earlier.len() % 2 && last.len() < 30_000;
    for turn in if closes_at_once {
        earlier
    } else {
        &script.turns
    } {
        let [speaker, listener] = &mut peers;
        let speak = async {
            let mut rest = &turn[..];
            while !rest.is_empty() {
                let most = [1, 20, 5000, 100_000][random.usize(..4)];
                speaker
                    .send(
                        rest.split_off(..random.usize(1..=most.min(rest.len())))
                            .unwrap(),
                    )
                    .await;
                settle().await;
            }
        };
        tokio::join!(speak, listener.expect(turn));
        peers.swap(0, 1);
    }
    let spoken = if closes_at_once {
        earlier.len()
    } else {
        script.turns.len()
    };
    if spoken % 2 != script.closer {
        peers.swap(0, 1);
    }
    let [mut closer, mut other] = peers;
    if closes_at_once {
        closer.send(last).await;
    }
    if script.ending == Ending::Reset {
        closer.reset();
        return vec![other.read_to_end().await];
    }
    closer.half_close().await;
    let heard = other.read_to_end().await;
    other.send(script.last_word).await;
    drop(other);
    vec![heard, closer.read_to_end().await]
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_peers_cannot_tell() {
    let rig = Rig::new();
    compare(&rig, 0..600, async || rig.connect().await).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn nor_can_they_inside_tls() {
    let scene = tls::Scene::new();
    compare(&scene.rig, 600..900, async || scene.connect().await).await;
}

async fn compare(rig: &Rig, seeds: Range<u64>, connect: impl AsyncFn() -> (Peer, Peer)) {
    let (least, mut exchanges) = (seeds.clone().count() * 2 / 3, 0);
    for seed in seeds {
        let random = &mut Rng::with_seed(seed);
        let script = script(random);
        let direct = play(&script, rig.connect_directly().await, random).await;
        let relayed = play(&script, connect().await, random).await;
        assert!(
            direct == relayed,
            "seed {seed}: {direct:?} became {relayed:?}"
        );
        rig.event("connection").await;
        let requests = rig.events("request").len();
        assert_eq!(requests, rig.events("response").len(), "seed {seed}");
        exchanges += requests;
    }
    assert!(exchanges > least, "only {exchanges} exchanges were parsed");
    assert_eq!(rig.memory_held(), 0);
}
