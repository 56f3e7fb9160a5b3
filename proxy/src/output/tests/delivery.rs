//! The queue and the writer, on real files and pipes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::*;
use crate::output::queue::{Batch, Owner, Queue};
use crate::output::{Destination, Filter, Format, Hub, Log, LogOptions};
use crate::session::{Event, Sink};

#[tokio::test]
async fn a_number_names_one_event_in_the_log_and_the_feed_after_losses_and_with_many_threads() {
    let (hub, pipe) = open_pipe();
    let emit = |exchange, length| {
        let path = "x".repeat(length);
        hub.emit(Event::Request(&Call {
            exchange,
            path,
            ..call(None)
        }));
    };
    // More than the log's queue takes.
    emit(1, 9 << 20);
    let subscriber = hub.feed.subscribe(Filter::default(), None).unwrap();
    thread::scope(|scope| {
        for first in [1000, 2000, 3000, 4000] {
            scope.spawn(move || (first..first + 50).for_each(|exchange| emit(exchange, 1)));
        }
    });
    hub.feed.give_way();
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut feed = String::new();
    let ((), read) = tokio::join!(subscriber.serve(ours), theirs.read_to_string(&mut feed));
    read.unwrap();

    let log = Vec::from_iter(pipe.lines().take(201).map(Result::unwrap));
    assert!(log[0].contains(r#""seq":1,"#) && log[0].ends_with(r#""dropped","count":1}"#));
    let fed = feed.lines().filter_map(|line| line.strip_prefix("data: "));
    assert_eq!(Vec::from_iter(fed.take(200)), log[1..]);
}

#[test]
fn a_line_that_the_text_log_cannot_read_is_counted_as_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let destination = Destination::File(path.clone());
    let log = Log::open(LogOptions {
        format: Format::Text,
        destination,
    })
    .unwrap();
    log.push(1, Event::Ready, b",\"type\":\n");
    log.push(2, Event::Ready, b",\"type\":\"ready\"}\n");
    log.close();
    let text = fs::read_to_string(path).unwrap();
    let (first, second) = text.split_once('\n').unwrap();
    assert!(
        first.ends_with("1 event that the log could not take"),
        "{text}"
    );
    assert!(second.ends_with("ready\n"), "{text}");
    assert_eq!(log.dropped(), 1);
}

#[test]
fn a_file_is_private_and_appended_to_even_after_half_a_line() {
    let directory = tempfile::tempdir().unwrap();
    let (new, old) = (directory.path().join("new"), directory.path().join("old"));
    fs::write(&old, "whole\nhal").unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o644)).unwrap();
    for (path, start) in [(&new, "{\"v\":1,"), (&old, "whole\nhal\n{\"v\":1,")] {
        let hub = open(path);
        hub.emit(Event::Ready);
        hub.log.close();
        assert!(fs::read_to_string(path).unwrap().starts_with(start));
        assert_eq!(
            fs::metadata(path).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn a_file_that_cannot_be_reopened_is_kept() {
    let directory = tempfile::tempdir().unwrap();
    let (before, after) = (directory.path().join("a"), directory.path().join("b"));
    fs::create_dir(&before).unwrap();
    let hub = open(&before.join("log"));
    fs::rename(&before, &after).unwrap();
    hub.log.reopen();
    hub.emit(Event::Ready);
    hub.log.close();
    assert_eq!(read(&after.join("log"))[0]["type"], "ready");
}

#[test]
fn a_flood_into_a_blocked_pipe_costs_a_neighbour_nothing_and_is_counted() {
    let (hub, pipe) = open_pipe();
    let flood = Call {
        path: "x".repeat(20_000),
        ..call(None)
    };
    let neighbour = Call {
        exchange: 8,
        ..call(None)
    };
    (0..1000).for_each(|_| hub.emit(Event::Request(&flood)));
    (0..100).for_each(|_| hub.emit(Event::Request(&neighbour)));
    hub.emit(Event::Detached(&flood.peers.workload, "ended"));

    // No event follows, and the log stays open: the count must come by itself.
    let (mut lines, mut events, mut accounted) = (pipe.lines(), Vec::new(), 0);
    while accounted < 1101 {
        let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        accounted += event["count"].as_u64().unwrap_or(1);
        assert_eq!(event["seq"], accounted);
        events.push(event);
    }
    let count = |key: &str, value: Value| events.iter().filter(|event| event[key] == value).count();
    assert_eq!(accounted, 1101);
    assert!(count("type", "dropped".into()) > 0);
    assert_eq!(
        (
            count("exchange", 8.into()),
            count("type", "detached".into())
        ),
        (100, 1)
    );
    assert_eq!(hub.log.dropped(), 1000 - count("exchange", 7.into()) as u64);
}

#[test]
fn closing_gives_up_on_a_blocked_pipe_and_leaves_whole_lines() {
    let (hub, mut pipe) = open_pipe();
    (0..5000).for_each(|_| hub.emit(Event::Request(&call(None))));
    hub.log.close();
    let held = pipe.fill_buf().unwrap();
    assert!(held.ends_with(b"}\n") && held.len() < 5000 * 300);
}

#[test]
fn the_queue_is_bounded_in_bytes() {
    let (queue, mut batch) = (Queue::new(800), Batch::default());
    for _ in 0..2 {
        (1..=100).for_each(|number| queue.push(number, Owner::of(Event::Ready), b"123456789\n"));
        queue.take(&mut batch, None);
        assert_eq!((batch.lines.len(), batch.latest), (700, Some(100)));
    }
    assert_eq!(queue.lost(), 60);
}

fn open(path: &Path) -> Hub {
    let destination = Destination::File(path.to_owned());
    let log = Log::open(LogOptions {
        format: Format::Json,
        destination,
    });
    Hub {
        feed: feed(),
        log: log.unwrap(),
        observers: Vec::new(),
    }
}

/// The reader's buffer is large enough to take all that the pipe holds in one read.
fn open_pipe() -> (Hub, BufReader<File>) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pipe");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    thread::scope(|scope| {
        let reader = scope.spawn(|| File::open(&path).unwrap());
        (
            open(&path),
            BufReader::with_capacity(1 << 20, reader.join().unwrap()),
        )
    })
}

fn read(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
