//! What the relay says that it holds, and that it is nothing once streams have ended, however they do.

use super::bounds::STALL;
use super::http2::Session;
use super::*;
use crate::load::Load;

async fn load(rig: &Rig) -> Load {
    settle().await;
    rig.relay.load().await.unwrap()
}

fn idle(connections: usize) -> Load {
    Load {
        connections,
        ..Load::default()
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_slow_http1_stream_is_counted_until_it_ends_in_any_way() {
    let frames = chunk("data: token\n\n".repeat(100));
    for ending in [
        "complete",
        "client_disconnected",
        "output_stalled",
        "shutdown",
    ] {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, GET).await;
        assert_eq!(load(&rig).await, idle(1));
        server.pass(&mut client, SSE).await;
        let sent = server.fill(&frames).await;

        let held = load(&rig).await;
        assert_eq!((held.connections, held.streams), (1, 1));
        assert!((1..=64 << 10).contains(&held.pending_bytes), "{held:?}");
        assert!(held.pending_events > 0, "{held:?}");
        match ending {
            "complete" => {
                client.expect(&sent).await;
                let rest = [&frames[sent.len() % frames.len()..], LAST_CHUNK.as_bytes()];
                server.pass(&mut client, rest.concat()).await;
            }
            "client_disconnected" => client.reset(),
            "output_stalled" => advance(3 * STALL).await,
            _ => rig.relay.stop().await,
        }
        assert_eq!(rig.end().await, ending);
        assert_eq!(load(&rig).await, idle(usize::from(ending == "complete")));
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn http2_streams_are_counted_one_by_one_until_they_are_cancelled() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let mut streams = Vec::new();
    for _ in 0..3 {
        let (mut sender, body) = session.stream().await;
        let frames = "data: token\n\n".repeat(20_000);
        sender.send_data(frames.into(), false).unwrap();
        streams.push((sender, body));
    }
    advance(5).await;
    while let Some((_sender, body)) = streams.pop() {
        let (held, open) = (load(&rig).await, streams.len() + 1);
        assert_eq!((held.connections, held.streams), (1, open));
        assert!((1..=open << 16).contains(&held.pending_bytes), "{held:?}");
        assert!(held.pending_events > 0, "{held:?}");
        drop(body);
        assert_eq!(rig.end().await, "client_disconnected");
    }
    assert_eq!(load(&rig).await, idle(1));
}
