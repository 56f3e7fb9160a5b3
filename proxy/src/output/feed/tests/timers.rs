use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;

/// Serves a subscriber as Weir does, to a client that reads only when the test says.
fn serve(feed: &Arc<Feed>) -> (JoinHandle<()>, UnixStream) {
    let (ours, client) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    let stream = tokio::net::UnixStream::from_std(ours).unwrap();
    let subscriber = feed.subscribe(Filter::default(), None).unwrap();
    (tokio::spawn(subscriber.serve(stream)), client)
}

fn rest(mut client: UnixStream) -> Vec<String> {
    let mut received = Vec::new();
    client.read_to_end(&mut received).unwrap();
    words(&received)
}

#[tokio::test(start_paused = true)]
async fn one_unread_event_stalls_at_the_stall_time_though_the_socket_has_room() {
    let (feed, start) = (feed(), Instant::now());
    let (served, client) = serve(&feed);
    push_many(&feed, 1);
    served.await.unwrap();
    assert_eq!(start.elapsed(), STALL);
    assert_eq!(rest(client), ["1", "output_stalled"]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_is_let_go_after_as_long_again_to_drain() {
    let (feed, start) = (feed(), Instant::now());
    let (served, _client) = serve(&feed);
    push_sized(&feed, "request", MIB);
    served.await.unwrap();
    assert_eq!(start.elapsed(), 2 * STALL);
    assert_eq!(
        (feed.counts().subscribers, feed.counts().pending_bytes),
        (0, 0)
    );
}

#[test]
fn what_was_accepted_before_a_stall_still_drains() {
    let feed = feed();
    let mut client = Client::new(&feed);
    (0..200).for_each(|_| push_sized(&feed, "request", 5000));
    client.wait(Duration::ZERO);
    client.wait(STALL);
    push_many(&feed, 1);
    assert_eq!(client.drain(), expect(1..=200, &["output_stalled"]));
}

#[test]
fn a_slow_reader_is_not_stalled() {
    let feed = feed();
    let mut client = Client::new(&feed);
    push_sized(&feed, "request", MIB);
    client.wait(Duration::ZERO);
    for _ in 0..20 {
        client.read(4 << 10);
        client.wait(STALL - Duration::from_millis(1));
    }
    assert_eq!(client.drain(), ["1"]);
}

#[test]
fn a_quiet_feed_has_heartbeats_and_never_stalls_a_client_that_reads_them() {
    let feed = feed();
    let mut client = Client::new(&feed);
    for _ in 0..60 {
        client.drain();
        client.wait(Duration::from_secs(5));
    }
    assert_eq!(client.drain(), [""; 0]);
    let text = str::from_utf8(&client.received).unwrap();
    assert_eq!(text.matches(": heartbeat\n\n").count(), 31);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_frees_its_place_and_one_that_only_stops_sending_stays() {
    let feed = feed();
    let (served, client) = serve(&feed);
    client.shutdown(std::net::Shutdown::Write).unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(feed.counts().subscribers, 1);
    drop(client);
    served.await.unwrap();
    assert_eq!(feed.counts().subscribers, 0);
}

#[tokio::test(start_paused = true)]
async fn shutdown_gives_the_last_events_and_an_ending_and_waits_a_second_at_most() {
    for (size, waited) in [(500, 0), (MIB, 1)] {
        let feed = feed();
        let (_served, client) = serve(&feed);
        sleep(Duration::from_secs(1)).await;
        push_sized(&feed, "request", size);
        let start = Instant::now();
        feed.close().await;
        assert_eq!(start.elapsed(), Duration::from_secs(waited));
        if waited == 0 {
            assert_eq!(rest(client), ["1", "shutdown"]);
        }
    }
}

const STALL: Duration = Duration::from_secs(30);
