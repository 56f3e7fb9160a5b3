use super::*;
use crate::output::FeedCounts;

#[test]
fn the_256th_event_fits_and_stays_pending_while_the_socket_holds_it() {
    let feed = feed();
    let mut client = Client::new(&feed);
    push_many(&feed, 256);
    client.lag();
    let full = FeedCounts {
        subscribers: 1,
        pending_events: 256,
        pending_bytes: 256 * 500,
        accepted: 256,
        ..FeedCounts::default()
    };
    assert_eq!(feed.counts(), full);

    assert_eq!(client.drain(), expect(1..=256, &[]));
    let counts = feed.counts();
    assert_eq!((counts.pending_events, counts.pending_bytes), (0, 0));
    push_many(&feed, 256);
    client.lag();
    assert_eq!(client.drain(), expect(1..=512, &[]));
}

#[test]
fn the_257th_ends_the_feed_after_the_others_have_drained_in_order() {
    let feed = feed();
    let mut client = Client::new(&feed);
    // More than the socket holds.
    (0..257).for_each(|_| push_sized(&feed, "request", 4000));
    client.lag();
    push_many(&feed, 1);
    assert_eq!(client.drain(), expect(1..=256, &["output_overflow"]));
    assert_eq!(client.items()[256]["type"], "feed_ended");
    let ended = FeedCounts {
        accepted: 256,
        overflow: 1,
        ..FeedCounts::default()
    };
    assert_eq!(feed.counts(), ended);
}

#[test]
fn what_has_been_read_is_released_though_the_socket_is_never_empty() {
    let limits = Limits {
        pending_events: 50,
        ..Limits::default()
    };
    let feed = Feed::new(
        &limits,
        &Timeouts::default(),
        crate::capture::unread_by_peer,
    );
    let mut client = Client::new(&feed);
    client.drain();
    // Each is written by itself, and so costs the kernel several times its size.
    for number in 1..=200 {
        push_many(&feed, 1);
        client.lag();
        assert_eq!(feed.counts().pending_events, number.min(50));
        if number >= 50 {
            client.read(500);
        }
    }
    assert_eq!(client.drain(), expect(1..=200, &[]));
}

#[test]
fn exactly_a_mebibyte_fits_and_one_byte_more_does_not() {
    for (sizes, expected) in [
        (&[MIB][..], expect([1], &[])),
        (&[MIB - 500, 500], expect([1, 2], &[])),
        (&[MIB - 500, 501], expect([1], &["output_overflow"])),
        (&[500, MIB], expect([1], &["output_overflow"])),
    ] {
        let feed = feed();
        let mut client = Client::new(&feed);
        (sizes.iter()).for_each(|&size| push_sized(&feed, "request", size));
        client.lag();
        assert_eq!(client.drain(), expected, "{sizes:?}");
    }
}

#[test]
fn an_event_over_the_whole_budget_is_refused_with_a_notice_and_the_feed_goes_on() {
    // The larger would flush the ring if it were kept.
    for size in [MIB + 1, 12 * MIB] {
        let feed = feed();
        let mut client = Client::new(&feed);
        let mut same_type = Client::with(&feed, &[("type", "response")], None);
        let mut other_type = Client::with(&feed, &[("type", "request")], None);
        push_many(&feed, 1);
        push_sized(&feed, "response", size);
        push_many(&feed, 1);
        client.lag();
        assert_eq!(client.drain(), ["1", "oversized", "3"]);
        let notice = serde_json::json!({
            "v": 1, "type": "feed_notice", "reason": "oversized", "seq": 2, "bytes": size,
        });
        assert_eq!(client.items()[1], notice);
        assert_eq!((feed.counts().accepted, feed.counts().oversized), (2, 1));
        assert_eq!(same_type.drain(), ["oversized"]);
        assert_eq!(other_type.drain(), ["1", "3"]);
    }
}

#[test]
fn notices_are_bounded_too_and_a_new_budget_is_for_new_subscribers() {
    let feed = feed();
    let mut old = Client::new(&feed);
    let limits = Limits {
        pending_events: 2,
        pending_bytes: 1024,
        ..Limits::default()
    };
    feed.configure(&limits, &Timeouts::default());
    let mut new = Client::new(&feed);
    (0..5).for_each(|_| push_sized(&feed, "request", 1025));
    old.lag();
    new.lag();
    assert_eq!(old.drain(), expect(1..=5, &[]));
    assert_eq!(new.drain(), ["oversized", "oversized", "output_overflow"]);
}

#[test]
fn a_budget_larger_than_the_ring_takes_events_that_large() {
    let feed = feed();
    let limits = Limits {
        pending_bytes: 10 * MIB,
        ..Limits::default()
    };
    feed.configure(&limits, &Timeouts::default());
    let mut client = Client::new(&feed);
    push_many(&feed, 1);
    push_sized(&feed, "response", 10 * MIB);
    assert_eq!(client.drain(), ["1", "2"]);
}

#[test]
fn a_stuck_subscriber_affects_no_other_and_what_is_filtered_out_costs_nothing() {
    let feed = feed();
    let (mut stuck, mut healthy) = (Client::new(&feed), Client::new(&feed));
    let mut choosy = Client::with(&feed, &[("type", "response")], None);
    for _ in 0..10 {
        push_many(&feed, 99);
        push_sized(&feed, "response", 500);
        stuck.lag();
        choosy.lag();
        healthy.lag();
        healthy.drain();
    }
    assert_eq!(healthy.drain(), expect(1..=1000, &[]));
    assert_eq!(choosy.drain(), expect((100..=1000).step_by(100), &[]));
    assert_eq!(stuck.drain(), expect(1..=256, &["output_overflow"]));
}

#[test]
fn a_reader_that_keeps_catching_up_survives_a_burst_of_many_budgets() {
    let feed = feed();
    let mut client = Client::new(&feed);
    push_many(&feed, 10_000);
    client.wait(Duration::ZERO);
    while client.read(u64::MAX) {
        assert!(feed.counts().pending_events <= 256);
        client.wait(CATCH_UP / 4);
    }
    assert_eq!(client.drain(), expect(1..=10_000, &[]));
}

#[test]
fn a_reader_that_only_trickles_does_not() {
    let feed = feed();
    let mut client = Client::new(&feed);
    push_many(&feed, 1000);
    client.wait(Duration::ZERO);
    while client.read(8 << 10) {
        client.wait(CATCH_UP / 4);
    }
    let words = client.drain();
    assert!((257..400).contains(&words.len()), "{}", words.len());
    assert_eq!(words, expect(1..words.len() as u64, &["output_overflow"]));
}

#[test]
fn live_events_that_the_ring_loses_end_the_feed() {
    let feed = feed();
    let mut client = Client::new(&feed);
    push_many(&feed, 1);
    client.drain();
    (0..100).for_each(|_| push_sized(&feed, "request", 100_000));
    assert_eq!(client.drain(), ["1", "output_overflow"]);
}

#[test]
fn subscribers_are_bounded_in_number() {
    let feed = feed();
    let subscribe = || feed.subscribe(Filter::default(), None);
    let mut all: Vec<_> = (0..64).map(|_| subscribe().unwrap()).collect();
    assert!(subscribe().is_err());
    all.pop();
    assert!(subscribe().is_ok());
}
