//! `GET /v1/events`, read from the admin socket while real traffic passes.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use weir_tests::{Network, PATIENCE, Scene, Weir, wait_until};

#[test]
fn the_feed_has_the_logs_lines_and_ends_at_shutdown() {
    let scene = Scene::create();
    let mut weir = scene.weir(&[]);
    let mut whole = Subscription::open(&weir, "", Some("0"));
    let mut responses = Subscription::open(&weir, "?type=response&protocol=http", None);
    call(&scene, 3);
    // Each comes while Weir runs, and not only when it stops.
    for number in 0..3 {
        let event = responses.next().unwrap();
        assert_eq!(event["http"]["path"], format!("/{number}"));
    }
    let mut resumed = Subscription::open(&weir, "?type=response", Some(&responses.ids[0]));

    assert!(weir.stop().success());
    let mut events: Vec<_> = whole.by_ref().collect();
    assert_ending(&events.pop().unwrap(), "shutdown");
    assert_eq!(events, weir.log());
    assert_eq!(resumed.by_ref().count(), 3);
    assert_eq!(resumed.ids[..2], responses.ids[1..]);
}

#[test]
fn a_reader_that_stops_gets_its_budget_and_an_ending_and_disturbs_nobody() {
    let scene = Scene::create();
    // So few that the socket holds them all, even if each is written by itself.
    let weir = scene.weir_with_config("limits: {pending_events: 50}");
    let stuck = Subscription::open(&weir, "?type=request,response", None);
    let mut healthy = Subscription::open(&weir, "?type=response", None);
    call(&scene, 40);
    assert_eq!(healthy.by_ref().take(40).count(), 40);

    stuck.await_close();
    let mut events: Vec<_> = stuck.collect();
    assert_ending(&events.pop().unwrap(), "output_overflow");
    weir.events("response", 40);
    let mut logged = weir.log();
    logged.retain(|event| event["exchange"].is_number());
    assert_eq!(events, logged[..50]);

    call(&scene, 1);
    assert_eq!(healthy.next().unwrap()["type"], "response");
}

#[test]
fn a_replay_of_many_budgets_arrives_whole() {
    let scene = Scene::create();
    let weir = scene.weir_with_config("limits: {pending_events: 2}");
    call(&scene, 100);
    let logged = weir.events("response", 100);
    let replay = Subscription::open(&weir, "?type=response", Some("0"));
    assert_eq!(replay.take(100).collect::<Vec<_>>(), logged);
}

#[test]
fn the_config_sets_the_budget_and_the_stall_time_and_a_reload_does_for_new_subscribers() {
    let scene = Scene::create();
    let weir = scene.weir_with_config("limits: {pending_bytes: 1KiB}");
    let mut old = Subscription::open(&weir, "?type=response", None);
    scene.file("weir.yaml", "timeouts: {stall: 3s}");
    weir.signal(Signal::SIGHUP);
    weir.event_where("reload", |event| event["outcome"] == "applied");
    let new = Subscription::open(&weir, "?type=response", None);

    let long = format!("/{}", "x".repeat(900));
    request(&scene, [long.clone(), "/short".to_owned()]);
    assert_eq!(old.next().unwrap()["reason"], "oversized");
    assert_eq!(old.next().unwrap()["http"]["path"], "/short");
    new.await_close();
    let events: Vec<_> = new.collect();
    assert_eq!(events[0]["http"]["path"], long);
    assert_ending(events.last().unwrap(), "output_stalled");
}

#[test]
fn curl_reads_the_feed() {
    let scene = Scene::create();
    let mut weir = scene.weir(&[]);
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--no-buffer", "--fail", "--noproxy", "*"]);
    curl.args(["--header", "Last-Event-ID: 0", "--unix-socket"]);
    curl.arg(weir.admin_socket());
    let mut curl = Weir::spawn(curl.arg("http://weir/v1/events?type=ready"));
    let says = |curl: &Weir, text: &str| {
        (curl.log().iter()).any(|line| line.as_str().is_some_and(|line| line.contains(text)))
    };
    wait_until("curl shows an event", || says(&curl, r#""type":"ready""#));
    weir.stop();
    assert!(curl.wait().success());
    assert!(says(&curl, "feed_ended"));
}

#[test]
fn a_mistake_or_a_subscriber_too_many_is_refused_with_the_fix() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    for (query, fix) in [("sesion=a", "`session`"), ("type=respones", "`response`")] {
        let (status, body) = weir.get(&format!("/v1/events?{query}"));
        let help = body["error"]["help"].as_str().unwrap();
        assert!(status == 400 && help.contains(fix), "{status} {body}");
    }
    assert_eq!(Subscription::ask(&weir, "", Some("latest")).0, 400);

    let open = |_| Subscription::open(&weir, "", None);
    let mut all: Vec<_> = (0..64).map(open).collect();
    assert_eq!(weir.get("/v1/events").0, 503);
    all.pop();
    wait_until("there is room", || {
        Subscription::ask(&weir, "", None).0 == 200
    });
}

/// The data of a feed, as it is read.
struct Subscription {
    reader: BufReader<UnixStream>,
    ids: Vec<String>,
}

impl Subscription {
    #[track_caller]
    fn open(weir: &Weir, query: &str, last: Option<&str>) -> Self {
        let (status, subscription) = Self::ask(weir, query, last);
        assert_eq!(status, 200);
        subscription
    }

    fn ask(weir: &Weir, query: &str, last: Option<&str>) -> (u16, Self) {
        let mut stream = UnixStream::connect(weir.admin_socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let last = last.map_or_else(String::new, |id| format!("Last-Event-ID: {id}\r\n"));
        let request = format!("GET /v1/events{query} HTTP/1.1\r\nHost: weir\r\n{last}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut reader = BufReader::new(stream);
        let status = read_head(&mut reader)[9..12].parse().unwrap();
        let ids = Vec::new();
        (status, Self { reader, ids })
    }

    /// Waits, without reading, until Weir has closed the connection.
    fn await_close(&self) {
        let mut stream = self.reader.get_ref();
        wait_until("the feed ends", || stream.write(b"").is_err());
    }
}

impl Iterator for Subscription {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        for line in self.reader.by_ref().lines() {
            match line.unwrap().split_once(": ") {
                Some(("id", id)) => self.ids.push(id.to_owned()),
                Some(("data", data)) => return Some(serde_json::from_str(data).unwrap()),
                _ => {}
            }
        }
        None
    }
}

fn call(scene: &Scene, count: usize) {
    request(scene, (0..count).map(|number| format!("/{number}")));
}

/// Has the agent ask for each path, on one connection.
fn request(scene: &Scene, paths: impl IntoIterator<Item = String>) {
    let (client, server) = scene.connect(&scene.listen(Network::SERVER_V4));
    let (mut client, mut server) = (BufReader::new(client), BufReader::new(server));
    for path in paths {
        let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        client.get_mut().write_all(request.as_bytes()).unwrap();
        read_head(&mut server);
        let response = b"HTTP/1.1 204 No Content\r\n\r\n";
        server.get_mut().write_all(response).unwrap();
        read_head(&mut client);
    }
}

fn read_head(reader: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(reader.read_line(&mut head).unwrap(), 0, "{head}");
    }
    head
}

#[track_caller]
fn assert_ending(item: &Value, reason: &str) {
    assert!(
        item["type"] == "feed_ended" && item["reason"] == reason,
        "{item}"
    );
}
