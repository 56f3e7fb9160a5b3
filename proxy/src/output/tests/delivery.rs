//! The queue and the writer, on real files and pipes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use serde_json::Value;

use super::*;
use crate::output::queue::{Batch, Owner, Queue};
use crate::output::{Destination, Format, Hub, Log, LogOptions};
use crate::session::{Event, Sink};

#[test]
fn events_of_many_threads_are_numbered_in_the_order_written() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let hub = open(&path);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| hub.emit(Event::Request(&call(None)))));
        }
    });
    hub.log.close();
    assert_eq!(sequence(&read(&path)), Vec::from_iter(1..=2000));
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
    assert_eq!(sequence(&events), Vec::from_iter(1..=events.len() as u64));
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
        (0..100).for_each(|_| queue.push(Owner::of(Event::Ready), b"123456789\n"));
        queue.take(&mut batch, None);
        assert_eq!((batch.lines.len(), batch.dropped), (700, 30));
    }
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

fn sequence(events: &[Value]) -> Vec<u64> {
    events
        .iter()
        .map(|event| event["seq"].as_u64().unwrap())
        .collect()
}
