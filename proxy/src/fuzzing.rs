//! What the targets in `fuzz/` call. Each function takes any bytes, and panics if a property fails.

use std::task::Poll;

use serde_json::Value;

use crate::budget::Share;
use crate::plugins::rig::{Rig, Talk, without_content};
use crate::relay::http1::chunked::Chunked;
use crate::relay::sniff::{Sniffed, Sniffer};
use crate::relay::tls::hello::Hello;
use crate::sse::{Found, Splitter};

/// Both splitters give the same frames however the input is cut, and none over the limit.
///
/// The first byte sets the limit, and the second the size of a read.
pub fn splitters(input: &[u8]) {
    let [limit, read, stream @ ..] = input else {
        return;
    };
    let limit = usize::from(*limit) * 4;
    for new in [Splitter::events, Splitter::elements] {
        let frames = |read: usize| {
            let mut frames = Vec::new();
            split(
                new(limit, &Share::unlimited()),
                stream.chunks(read),
                |found| {
                    assert!(!found.is_ok_and(|frame| frame.data.len() > limit));
                    frames.push(found.map(|frame| {
                        let fields = [Some(frame.data), frame.event, frame.id];
                        (
                            fields.map(|field| field.map(<[u8]>::to_vec)),
                            frame.terminated,
                        )
                    }));
                },
            );
            frames
        };
        assert_eq!(frames(usize::from(*read) + 1), frames(usize::MAX));
    }
}

/// The parsers never panic, their records are JSON on one line, and `--content` adds content and
/// changes nothing else.
///
/// The input is a list of steps, divided by NUL. The low two bits of a step's first byte say what
/// the rest is: a request, a whole response, an event stream or a streamed array. The next bit
/// makes the status 500, and the next answers the first request and not the latest.
pub fn parsers(input: &[u8]) {
    let [plain, full] = [false, true].map(|content| {
        let rig = Rig::new(content);
        let mut talks: Vec<Talk> = Vec::new();
        for (kind, bytes) in input
            .split(|&byte| byte == 0)
            .filter_map(<[u8]>::split_first)
        {
            let talk = if kind & 8 == 0 {
                talks.last()
            } else {
                talks.first()
            };
            let status = if kind & 4 == 0 { 200 } else { 500 };
            match (kind & 3, talk) {
                (0, _) => talks.extend(rig.try_open("workload", bytes)),
                (_, None) => {}
                (1, Some(talk)) => talk.reply(status, bytes),
                (shape, Some(talk)) => {
                    let new = if shape == 2 {
                        Splitter::events
                    } else {
                        Splitter::elements
                    };
                    talk.status(status);
                    split(new(usize::MAX, &Share::unlimited()), [bytes], |found| {
                        found.into_iter().for_each(|frame| talk.frame(frame));
                    });
                }
            }
        }
        drop(talks);
        rig.events()
    });
    assert!(
        !plain
            .iter()
            .chain(&full)
            .any(|event| event["uninspected"] == "plugin_panic")
    );
    assert_eq!(Value::from(plain), without_content(full.into()));
}

/// What bytes are taken for, as a connection's first or as a chunked body, does not depend on how they
/// arrive, and a server name is printable.
pub fn sniff(input: &[u8]) {
    let decode = |read: usize| {
        let (mut chunked, mut data) = (Chunked::default(), Vec::new());
        let length: usize = input
            .chunks(read)
            .map(|piece| chunked.decode(piece, &mut data))
            .sum();
        (
            data,
            chunked.is_malformed(),
            chunked
                .trailers()
                .map(|trailers| (trailers.to_vec(), length)),
        )
    };
    assert_eq!(decode(1), decode(usize::MAX));
    assert_eq!(decode(5), decode(usize::MAX));

    let prefixes = || (0..=input.len()).map(|end| &input[..end]);
    for new in [Sniffer::request, Sniffer::response] {
        let mut sniffer = new();
        let decided = prefixes()
            .map(|prefix| sniffer.sniff(prefix))
            .find(|verdict| !matches!(verdict, Sniffed::Undecided | Sniffed::PartialHead));
        assert_eq!(
            decided.unwrap_or_else(|| sniffer.sniff(input)),
            new().sniff(input)
        );
    }
    let hello = Hello::read(input);
    assert_eq!(
        prefixes()
            .map(Hello::read)
            .find(Poll::is_ready)
            .unwrap_or(Poll::Pending),
        hello
    );
    if let Poll::Ready(Some(Hello {
        name: Some(name), ..
    })) = hello
    {
        assert!(name.bytes().all(|byte| byte.is_ascii_graphic()));
    }
}

fn split<'a>(
    mut splitter: Splitter,
    reads: impl IntoIterator<Item = &'a [u8]>,
    mut take: impl FnMut(Found<'_>),
) {
    for mut read in reads {
        while let Some(found) = splitter.next(&mut read) {
            take(found);
        }
    }
    splitter.finish().into_iter().for_each(take);
}
