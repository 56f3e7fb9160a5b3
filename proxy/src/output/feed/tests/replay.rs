use super::*;
use crate::output::feed::lock;
use crate::output::feed::ring::{Batch, Ring};

#[test]
fn a_subscriber_begins_after_its_last_event_or_else_with_the_next() {
    let feed = feed();
    push_many(&feed, 5);
    let ids = [&format!("{}-3", run()), "3", "5", "0"];
    let mut resumed = ids.map(|id| Client::resume(&feed, id));
    let mut fresh = Client::new(&feed);
    push_many(&feed, 1);
    for (client, first) in resumed.iter_mut().zip([4, 4, 6, 1]) {
        assert_eq!(client.drain(), expect(first..=6, &[]));
    }
    assert_eq!(fresh.drain(), ["6"]);
}

#[test]
fn a_slow_replay_never_overflows_and_joins_the_live_events() {
    let feed = feed();
    push_many(&feed, 2000);
    let mut client = Client::resume(&feed, "0");
    for _ in 0..40 {
        client.wait(Duration::from_secs(1));
        assert!(feed.counts().pending_events <= 256);
        client.read(64 << 10);
        push_many(&feed, 20);
    }
    assert_eq!(client.drain(), expect(1..=2800, &[]));

    push_many(&feed, 257);
    client.lag();
    assert_eq!(client.drain(), expect(1..=3056, &["output_overflow"]));
}

#[test]
fn an_id_that_is_too_old_is_told_how_many_it_has_missed() {
    let feed = feed();
    push_many(&feed, 3000);
    let first = lock(&feed.ring).first();
    assert!(first > 11);
    let mut client = Client::resume(&feed, "10");
    let words = client.drain();
    assert_eq!(
        (&*words[0], &words[1..]),
        ("gap", &*expect(first..=3000, &[]))
    );
    assert_eq!(client.items()[0]["count"], first - 11);

    for id in [0, first - 1] {
        let mut client = Client::resume(&feed, &id.to_string());
        assert_eq!(client.drain(), expect(first..=3000, &[]));
    }
}

#[test]
fn an_id_that_this_run_never_gave_is_told_of_a_gap_and_gets_all_that_is_kept() {
    let feed = feed();
    push_many(&feed, 2);
    for id in ["0123456789abcdef-1", "3", "18446744073709551615"] {
        assert_eq!(Client::resume(&feed, id).drain(), ["gap", "1", "2"]);
    }
    for id in ["latest", "-1", "abc-", "1.5", "99999999999999999999"] {
        assert!(LastEvent::parse(id).is_err(), "{id}");
    }
}

#[test]
fn a_reader_that_was_given_no_event_resumes_from_its_ending() {
    let feed = feed();
    push_many(&feed, 2);
    let mut client = Client::new(&feed);
    client.wait(Duration::ZERO);
    client.wait(Timeouts::default().stall);
    push_many(&feed, 2);
    assert_eq!(client.drain(), ["output_stalled"]);
    assert_eq!(Client::resume(&feed, client.last_id()).drain(), ["3", "4"]);
}

#[test]
fn what_was_filtered_out_before_an_ending_is_no_gap() {
    let (feed, query) = (feed(), [("type", "response")]);
    let mut client = Client::with(&feed, &query, None);
    push_sized(&feed, "response", 500);
    push_many(&feed, 3000);
    client.wait(Duration::ZERO);
    client.wait(Timeouts::default().stall);
    push_sized(&feed, "response", 500);
    assert_eq!(client.drain(), ["1", "output_stalled"]);
    let mut resumed = Client::with(&feed, &query, Some(client.last_id()));
    assert_eq!(resumed.drain(), ["3002"]);
}

#[test]
fn the_ring_gives_back_its_latest_lines_as_it_wraps_grows_and_shrinks() {
    let mut random = fastrand::Rng::with_seed(8);
    let (mut ring, mut lines) = (Ring::new(MIB), Vec::new());
    for round in 0..3000 {
        if round % 1000 == 0 {
            ring.set_watched(round == 1000);
        }
        let mut line = vec![random.u8(..); random.usize(1..40_000)];
        line[0] = random.u8(..);
        ring.push(&line);
        lines.push(line);

        let kept = &lines[ring.first() as usize - 1..];
        let limit = if round / 1000 == 1 { 9 * MIB } else { MIB };
        assert!(kept.iter().map(Vec::len).sum::<usize>() <= limit);
        let (mut next, mut batch) = (random.u64(ring.first()..ring.end()), Batch::default());
        ring.copy(next, &mut batch);
        assert!(batch.peek().is_some());
        while let Some((line, _)) = batch.peek() {
            assert!(line == lines[next as usize - 1]);
            batch.advance();
            next += 1;
        }
    }
}

#[test]
fn only_the_first_event_after_a_sleep_wakes_anyone() {
    let mut ring = Ring::new(MIB);
    assert!(!ring.push(b",}\n"));
    assert!(!ring.await_event(1));
    assert!(ring.await_event(2));
    assert_eq!([ring.push(b",}\n"), ring.push(b",}\n")], [true, false]);
}
