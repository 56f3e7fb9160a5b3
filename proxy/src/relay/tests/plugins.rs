//! The plugin contract: modes, denials, waiting, rewriting and panics.

use std::time::Duration;

use serde_json::json as value;

use super::codings::{coded, compress};
use super::streams::{IDLE, open_stream};
use super::*;
use crate::limits::Limits;
use crate::pipeline::{Exchange, Message, Mode, Needs, Pipeline, Plugin, Request, Stage, Verdict};
use crate::relay::wire::Ending::{Fin, Reset};

/// Does what the traffic tells it to.
struct Obedient(Needs);

impl Obedient {
    fn obey(bytes: &[u8]) -> Verdict {
        let text = String::from_utf8_lossy(bytes).into_owned();
        assert!(!text.contains("panic"), "as asked");
        if text.contains("wait") {
            let rest = text.replace("wait", "").replace("crash", "panic");
            Verdict::later(async move {
                tokio::time::sleep(Duration::from_secs(10)).await;
                Self::obey(rest.as_bytes())
            })
        } else if text.contains("deny") {
            Verdict::deny("no", "as asked")
        } else if text.contains("old") {
            Verdict::rewrite(text.replace("old", "newer"))
        } else {
            Verdict::pass()
        }
    }
}

impl Plugin for Obedient {
    type State = ();

    fn needs(&self) -> Needs {
        self.0.clone()
    }

    fn request(&self, (): &mut (), request: &Request<'_>, _: &mut Exchange) -> Verdict {
        Self::obey(request.body().unwrap_or_default())
    }

    fn message(&self, (): &mut (), message: &Message<'_>, _: &mut Exchange) -> Verdict {
        Self::obey(message.data())
    }
}

fn stage(mode: Mode, needs: Needs) -> Vec<Stage> {
    vec![Stage::new("obedient", mode, Obedient(needs))]
}

/// With an enforcer before the probe.
pub(super) fn guarded(mode: Mode) -> Rig {
    let limits = Limits {
        body: 1000,
        frame: 1000,
        ..Limits::default()
    };
    Rig::around(
        stage(mode, Needs::new().json_bodies().enforcement()),
        Vec::new(),
        limits,
    )
}

/// With a rewriter before the probe.
pub(super) fn rewriting() -> Rig {
    let limits = Limits {
        body: 1000,
        ..Limits::default()
    };
    Rig::around(
        stage(Mode::Enforce, Needs::new().rewriting()),
        Vec::new(),
        limits,
    )
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_request_goes_nowhere_and_the_connection_stays_usable() {
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = rig.connect().await;
    client.send(post(r#"["deny"]"#)).await;
    let answer = client.arrived().await;
    assert!(
        answer.starts_with("HTTP/1.1 403 ") && answer.contains("(obedient, rule no): as asked"),
        "{answer}"
    );
    let response = rig.event("response").await;
    assert_eq!(
        (&response["end"], &response["http"]["status"]),
        (&value!("denied"), &value!(403))
    );
    let verdict = value!({"plugin": "obedient", "action": "deny", "rule": "no", "reason": "as asked", "shadow": false});
    assert_eq!(response["verdicts"], value!([verdict]));
    assert!(
        rig.probe.seen().is_empty(),
        "the first denial stops the chain"
    );

    client.pass(&mut server, post("[1]")).await;
    server.send(json(r#"["deny"]"#)).await;
    assert!(client.arrived().await.starts_with("HTTP/1.1 403 "));
    assert_eq!(rig.probe.seen(), ["request [1]", "finish denied"]);
    client.pass(&mut server, post("[2]")).await;
    server.pass(&mut client, json("[3]")).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn observe_records_verdicts_and_delays_nothing_and_off_does_not_run() {
    for (mode, shadows) in [(Mode::Observe, 2), (Mode::Off, 0)] {
        let rig = guarded(mode);
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, post(r#"["deny"]"#)).await;
        server.pass(&mut client, json(r#"["wait deny"]"#)).await;
        assert_eq!(rig.probe.seen().len(), 3);
        advance(11).await;
        let response = rig.event("response").await;
        let verdicts = response["verdicts"].as_array().cloned().unwrap_or_default();
        assert_eq!(
            verdicts
                .iter()
                .filter(|verdict| verdict["shadow"] == true)
                .count(),
            shadows
        );
        assert_eq!(
            (&response["end"], verdicts.len()),
            (&value!("complete"), shadows)
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_gets_each_frame_before_the_client_does() {
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = open_stream(&rig).await;
    server.pass(&mut client, chunk(": ping\n")).await;
    server
        .send(chunk("data: 1\n\ndata: wait\n\ndata: 2\n\ndata: de"))
        .await;
    client.expect(chunk("data: 1\n\n")).await;
    advance(9).await;
    client.expect_nothing().await;
    advance(2).await;
    client
        .expect([chunk("data: wait\n\n"), chunk("data: 2\n\n")].concat())
        .await;
    server.send(chunk("ny\n\n")).await;
    client.expect_end(Fin).await;
    server.expect_end(Fin).await;
    assert_eq!(
        rig.probe.seen(),
        [
            "request",
            "frame 1",
            "frame wait",
            "frame 2",
            "finish denied"
        ]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_frame_is_kept_from_the_client_though_compressed_or_unterminated() {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n";
    let compressed = compress("gzip", &["data: 1\n\n", "data: de", "ny\n\n"]);
    let plain = vec![b"data: 1\n\n".to_vec(), b"data: deny".to_vec()];
    for (head, pieces) in [(coded(head, "gzip"), compressed), (head.to_owned(), plain)] {
        let rig = guarded(Mode::Enforce);
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, GET).await;
        server
            .pass(&mut client, [head.as_bytes(), &pieces[0]].concat())
            .await;
        server.send(&pieces[1]).await;
        client.expect_nothing().await;
        server.send(pieces[2..].concat()).await;
        drop(server);
        client.expect_end(Reset).await;
        assert_eq!(rig.end().await, "denied");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn waiting_for_a_verdict_is_not_idleness() {
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = open_stream(&rig).await;
    let count = IDLE as usize / 10 + 2;
    server
        .send(
            [
                &chunk("data: wait\n\n".repeat(count))[..],
                b"0\r\nx-sum: 1\r\n\r\n",
            ]
            .concat(),
        )
        .await;
    advance(count as u64 * 11).await;
    client
        .expect(
            [
                &chunk("data: wait\n\n").repeat(count)[..],
                b"0\r\nx-sum: 1\r\n\r\n",
            ]
            .concat(),
        )
        .await;
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_an_enforcer_cannot_see_is_refused() {
    let cases = [
        (post(&format!("[{}]", " ".repeat(2000))), "403", "too_large"),
        (coded(&post("[]"), "compress"), "403", "unknown_coding"),
        (coded(&post("[not gzip]"), "gzip"), "403", "malformed"),
        (post(r#"["panic"]"#), "403", "plugin_panic"),
        (post(r#"["wait crash"]"#), "403", "plugin_panic"),
        (
            post("\u{feff}[\"deny\"]").replace("Host: h", "Content-Type: application/grpc"),
            "403",
            "rule no",
        ),
        (
            "POST / HTTP/1.1\r\nno colon\r\n\r\n".to_owned(),
            "400",
            "malformed",
        ),
    ];
    for (request, status, reason) in cases {
        let rig = guarded(Mode::Enforce);
        let (mut client, mut server) = rig.connect().await;
        client.send(request).await;
        advance(11).await;
        client.half_close().await;
        server.expect_end(Fin).await;
        drop(server);
        let answer = String::from_utf8(client.read_to_end().await.0).unwrap();
        assert!(
            answer[9..].starts_with(status) && answer.contains(reason),
            "{answer}"
        );
    }
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = open_stream(&rig).await;
    server
        .send(chunk(format!("data: {}\n\n", "x".repeat(2000))))
        .await;
    client.expect_end(Fin).await;
    assert_eq!(rig.end().await, "denied");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_guarded_connection_cannot_turn_into_a_tunnel_unasked() {
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, OK).await;
    client.send(format!("\0{}", post(r#"["deny"]"#))).await;
    server.expect_end(Reset).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_held_request_is_told_to_continue_once() {
    let head = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = rig.connect().await;
    client.send(head).await;
    client.expect("HTTP/1.1 100 Continue\r\n\r\n").await;
    client.send("[]").await;
    server.expect(format!("{head}[]")).await;
    server
        .send(format!("HTTP/1.1 100 Continue\r\n\r\n{OK}"))
        .await;
    client.expect(OK).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_leaves_while_its_request_is_judged_ends_the_exchange() {
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = rig.connect().await;
    client.send(post(r#"["wait"]"#)).await;
    settle().await;
    client.reset();
    server.expect_end(Reset).await;
    assert_eq!(rig.end().await, "client_disconnected");
    assert_eq!(rig.events("request").len(), 1);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_observer_that_panics_loses_only_its_own_part() {
    let rig = guarded(Mode::Observe);
    let (mut client, mut server) = open_stream(&rig).await;
    server
        .pass(
            &mut client,
            [
                &chunk("data: panic\n\ndata: deny\n\n")[..],
                LAST_CHUNK.as_bytes(),
            ]
            .concat(),
        )
        .await;
    let response = rig.event("response").await;
    assert_eq!(
        (&response["uninspected"], &response["verdicts"]),
        (&value!("plugin_panic"), &value!(null))
    );
    assert_eq!(
        rig.probe.seen(),
        ["request", "frame panic", "frame deny", "finish complete"]
    );

    client.pass(&mut server, post(r#"["deny"]"#)).await;
    server.pass(&mut client, OK).await;
    assert_eq!(rig.event("response").await["verdicts"][0]["shadow"], true);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn rewritten_bodies_are_sent_plain_with_their_new_length() {
    let rig = rewriting();
    let (mut client, mut server) = rig.connect().await;
    client.send(post(r#"["old"]"#)).await;
    server.expect(post(r#"["newer"]"#)).await;
    let head = coded(
        &SSE.replace("text/event-stream", "application/json"),
        "gzip",
    );
    server
        .send(
            [
                head.as_bytes(),
                &chunk(compress("gzip", &[r#"["old"]"#]).concat()),
                LAST_CHUNK.as_bytes(),
            ]
            .concat(),
        )
        .await;
    client.expect(json(r#"["newer"]"#)).await;
    assert_eq!(
        rig.probe.seen(),
        [
            r#"request ["newer"]"#,
            r#"body ["newer"]"#,
            "finish complete"
        ]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_rewriter_buffers_a_stream_and_the_others_still_get_its_frames() {
    let rewriter = || stage(Mode::Enforce, Needs::new().rewriting());
    for (before, after, seen) in [
        (rewriter(), Vec::new(), "frame newer"),
        (Vec::new(), rewriter(), "frame old"),
    ] {
        let rig = Rig::around(before, after, Limits::default());
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, GET).await;
        server
            .send([SSE.as_bytes(), &chunk("data: 1\n\ndata: old\n\n")].concat())
            .await;
        client.expect_nothing().await;
        server.send(LAST_CHUNK).await;
        client
            .expect(
                json("data: 1\n\ndata: newer\n\n").replace("application/json", "text/event-stream"),
            )
            .await;
        let response = rig.event("response").await;
        assert_eq!(
            (&response["mode"], &response["frames"]),
            (&value!("buffered"), &value!(2))
        );
        assert_eq!(
            rig.probe.seen(),
            ["request", "frame 1", seen, "finish complete"]
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_too_long_to_rewrite_flows_on_unchanged() {
    let rig = rewriting();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    let stream = [SSE.as_bytes(), &chunk("data: old\n\n").repeat(200)].concat();
    server.pass(&mut client, stream).await;
    server.pass(&mut client, LAST_CHUNK).await;
    let response = rig.event("response").await;
    assert_eq!(
        (&response["uninspected"], &response["frames"]),
        (&value!("too_large"), &value!(200))
    );
}

#[test]
fn a_plugin_must_come_after_those_that_it_needs() {
    let list = |mode| {
        let needy = Stage::new(
            "needy",
            Mode::Enforce,
            Obedient(Needs::new().after("obedient")),
        );
        Pipeline::new(
            stage(mode, Needs::new())
                .into_iter()
                .chain([needy])
                .collect(),
            false,
        )
    };
    assert!(list(Mode::Observe).is_ok());
    let error = list(Mode::Off).err().unwrap();
    assert_eq!(
        (error.position, error.problem.as_str()),
        (1, "plugin `needy` needs `obedient` to run before it")
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stopping_does_not_wait_for_shadow_verdicts_and_loses_no_event() {
    let rig = guarded(Mode::Observe);
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, post(r#"["wait"]"#)).await;
    rig.relay.stop().await;
    assert_eq!(rig.events("response")[0]["uninspected"], "plugin_timeout");
}
