use super::*;
use crate::budget::Pool;

/// A frame as `event|id|data`, with `…` if it is unterminated, or why it was skipped.
fn show(found: Found<'_>) -> String {
    let text =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    match found {
        Ok(frame) => {
            let cut = if frame.terminated { "" } else { "…" };
            let data = text(Some(frame.data));
            format!("{}|{}|{data}{cut}", text(frame.event), text(frame.id))
        }
        Err(reason) => reason.as_str().to_owned(),
    }
}

fn feed(splitter: &mut Splitter, mut piece: &[u8]) -> Vec<String> {
    std::iter::from_fn(|| splitter.next(&mut piece).map(show)).collect()
}

fn split<'a>(mut splitter: Splitter, pieces: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let mut found: Vec<_> = pieces
        .flat_map(|piece| feed(&mut splitter, piece))
        .collect();
    found.extend(splitter.finish().map(show));
    found
}

fn events(limit: usize) -> Splitter {
    Splitter::events(limit, &Share::unlimited())
}

fn elements(limit: usize) -> Splitter {
    Splitter::elements(limit, &Share::unlimited())
}

#[track_caller]
fn assert_at_every_cut(splitter: impl Fn() -> Splitter, stream: &str, expected: &[&str]) {
    let stream = stream.as_bytes();
    assert_eq!(
        split(splitter(), stream.chunks(1)),
        expected,
        "byte by byte"
    );
    for cut in 0..=stream.len() {
        let pieces = [&stream[..cut], &stream[cut..]];
        assert_eq!(
            split(splitter(), pieces.into_iter()),
            expected,
            "cut at {cut}"
        );
    }
}

#[test]
fn s2_s3_s4_fields_follow_the_whatwg_rules() {
    let cases: &[(&str, &[&str])] = &[
        (": c\nid: 7\nretry: 5\nevent: x\ndata: 1\n\n", &["x|7|1"]),
        ("data:{}\r\n\r\n", &["||{}"]),
        ("data:{}\r\rdata:2\r\r", &["||{}", "||2"]),
        ("data: a\ndata\ndata:  b\n\n", &["||a\n\n b"]),
        ("id: 1\ndata: \n\n", &["|1|"]),
        ("data: a\nevent: x\nevent: y\n\n", &["y||a"]),
        ("event: x\n\ndata: a\n\n", &["||a"]),
        (": ping\n\n\n\nData: a\ndatax: b\n\n", &[]),
        (
            "\u{feff}event: x\ndata: a\n\n\u{feff}data: b\n\n",
            &["x||a"],
        ),
        ("data: x", &["||x…"]),
        ("data: x\n", &["||x…"]),
        ("data: x\n\ndat", &["||x"]),
    ];
    for (stream, expected) in cases {
        assert_at_every_cut(|| events(100), stream, expected);
    }
}

#[test]
fn s3_a_frame_is_given_without_waiting_for_another_byte() {
    for stream in ["data:1\n\n", "data:1\r\r", "data:1\r\n\r"] {
        assert_eq!(feed(&mut events(100), stream.as_bytes()), ["||1"]);
    }
}

#[test]
fn s7_a_frame_over_the_limit_is_skipped_once_and_the_next_is_read() {
    let stream = "data: 12345\n\ndata: 123\ndata: 45\ndata: 6\n\ndata: 123456\n\ndata: 1\n\n";
    let expected = ["||12345", "too_large", "too_large", "||1"];
    assert_at_every_cut(|| events(5), stream, &expected);
}

#[test]
fn s7_an_endless_comment_costs_no_memory() {
    let memory = Share::unlimited();
    let mut splitter = Splitter::events(100, &memory);
    for _ in 0..1000 {
        assert!(feed(&mut splitter, &[b':'; 1000]).is_empty());
    }
    assert_eq!((memory.held(), splitter.is_mid_frame()), (0, false));
    assert_eq!(feed(&mut splitter, b"\ndata: 1\n\n"), ["||1"]);
}

#[test]
fn a_frame_that_memory_cannot_hold_is_skipped() {
    let splitter = Splitter::events(1000, &Share::of(Pool::new(64)));
    let stream = format!("data: {}\n\ndata: 1\n\n", "x".repeat(200));
    assert_eq!(
        split(splitter, stream.as_bytes().chunks(16)),
        ["out_of_memory", "||1"]
    );
}

#[test]
fn p6_objects_are_found_in_an_array() {
    let stream = r#"[{"a":"}\"\\"} , {"b":{"c":[1]}},{"long":"0123456789"},{},{"cut"#;
    let expected = [
        r#"||{"a":"}\"\\"}"#,
        r#"||{"b":{"c":[1]}}"#,
        "too_large",
        "||{}",
        r#"||{"cut…"#,
    ];
    assert_at_every_cut(|| elements(16), stream, &expected);
}

/// The standard's algorithm, written plainly for a whole stream.
fn reference(stream: &str) -> Vec<String> {
    let stream = stream.strip_prefix('\u{feff}').unwrap_or(stream);
    let stream = stream.replace("\r\n", "\n").replace('\r', "\n");
    let (mut frames, mut data, mut event, mut id) = (Vec::new(), Vec::new(), "", "");
    for line in stream.split_terminator('\n') {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            "data" => data.push(value),
            "event" => event = value,
            "id" => id = value,
            _ if line.is_empty() => {
                frames.extend(
                    (!data.is_empty()).then(|| format!("{event}|{id}|{}", data.join("\n"))),
                );
                (data, event, id) = (Vec::new(), "", "");
            }
            _ => {}
        }
    }
    frames.extend((!data.is_empty()).then(|| format!("{event}|{id}|{}…", data.join("\n"))));
    frames
}

#[test]
fn any_cut_of_any_stream_gives_the_same_frames() {
    const TOKENS: &[&str] = &[
        "data", "data:", "data: ", "event:", "id", ":", " ", "\n", "\n", "\n\n", "\r", "\r\n", "x",
        "é", "\u{feff}", "{", "}", "\"", "\\",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let stream: String = (0..random.usize(..30))
            .map(|_| TOKENS[random.usize(..TOKENS.len())])
            .collect();
        let (whole, limit) = (stream.as_bytes(), random.usize(..12));
        let mut rest = whole;
        let pieces: Vec<_> = std::iter::from_fn(|| {
            let length = random.usize(..8).min(rest.len());
            (!rest.is_empty()).then(|| rest.split_off(..length).unwrap())
        })
        .collect();
        let cut = || pieces.iter().copied();
        assert_eq!(split(events(1000), cut()), reference(&stream), "{stream:?}");
        for splitter in [events, elements] {
            let uncut = split(splitter(limit), std::iter::once(whole));
            assert_eq!(split(splitter(limit), cut()), uncut, "{stream:?}");
        }
    }
}
