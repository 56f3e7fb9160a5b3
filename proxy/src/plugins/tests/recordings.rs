//! The recorded exchanges in `tests/wire`.

use std::fs;
use std::path::PathBuf;

use fastrand::Rng;

use super::replay::replay;
use super::*;
use crate::fuzzing;
use crate::plugins::rig::without_content;

struct Recording {
    name: String,
    request: Vec<u8>,
    head: String,
    body: Vec<u8>,
    /// Its `message` events and its `response` event, under `--content`.
    expected: Value,
}

fn recordings() -> Vec<Recording> {
    let wire = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../tests/wire");
    let read = |name: String| fs::read(wire.join(name)).unwrap();
    let expected: serde_json::Map<_, _> =
        serde_json::from_slice(&read("expected.json".into())).unwrap();
    let files = fs::read_dir(&wire)
        .unwrap()
        .map(|file| file.unwrap().path());
    let halves = files.filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "http")
    });
    assert_eq!(halves.count(), 2 * expected.len());

    let recordings = expected.into_iter().map(|(name, expected)| {
        let mut head = read(format!("{name}.response.http"));
        let body = head.split_off(memchr::memmem::find(&head, b"\r\n\r\n").unwrap() + 4);
        Recording {
            request: read(format!("{name}.request.http")),
            head: String::from_utf8(head).unwrap(),
            body,
            name,
            expected,
        }
    });
    recordings.collect()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn every_recording_parses_to_its_expected_values_however_it_is_cut() {
    let recordings = recordings();
    assert_eq!(recordings.len(), 119);
    for Recording {
        name,
        request,
        head,
        body,
        expected,
    } in recordings
    {
        for size in [1, 7, 100, usize::MAX] {
            let replay = |content| replay(content, &request, &head, &body, size);
            assert_eq!(replay(true).await, expected, "{name} in chunks of {size}");
            assert_eq!(
                replay(false).await,
                without_content(expected.clone()),
                "{name} in chunks of {size}"
            );
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn every_recorded_request_passes_an_enforcer_unchanged() {
    for Recording {
        name,
        request,
        expected,
        ..
    } in recordings()
    {
        let (event, _) = super::ambiguity::judge(&request).await;
        assert_eq!(event["verdicts"], Value::Null, "{name}");
        let recorded = expected.as_array().unwrap().last().unwrap();
        // Only its response shows a stream of HTTP+SSE to be MCP.
        if !request.starts_with(b"GET /sse") {
            assert_eq!(protocol(&event), protocol(recorded), "{name}");
        }
    }
}

/// The fuzz targets' properties, over recordings that are damaged in ways that tend to matter.
#[test]
fn damaged_recordings_never_panic_and_content_changes_nothing_else() {
    const TOKENS: [&[u8]; 14] = [
        b"\"",
        b"\\",
        b"{",
        b"]",
        b",",
        b"null",
        b"NaN",
        b"\\ud800",
        b"\xff",
        b"\n\n",
        b"\"id\":1,",
        b"\"error\":\"e\",",
        b"\"index\":1,",
        b"99999999999999999999",
    ];
    let mut random = Rng::with_seed(1);
    for recording in recordings() {
        fuzzing::sniff(&recording.request);
        for _ in 0..20 {
            let step = [0, random.u8(b'1'..=b'7') | 1 << random.u8(..2)];
            let mut input = [&b"0"[..], &recording.request, &step, &recording.body].concat();
            for _ in 0..random.usize(1..5) {
                let at = random.usize(..input.len());
                let end = (at + random.usize(..2) * random.usize(..20)).min(input.len());
                input.splice(at..end, random.choice(TOKENS).unwrap().iter().copied());
            }
            fuzzing::parsers(&input);
            fuzzing::splitters(&input);
        }
    }
}
