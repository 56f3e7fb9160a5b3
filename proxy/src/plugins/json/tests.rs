use fastrand::Rng;
use serde_json::Value;

use super::*;
use crate::plugins::rpc::may_be_call;

shapes! {
    struct Sample {
        "method" => method: Json<'a>,
        "list" => list: List<'a, Json<'a>>,
        "inner" => inner: Inner<'a>,
    }

    struct Inner {
        "method" => method: Json<'a>,
        "taskId" | "task_id" => task: Json<'a>,
    }
}

fn sample(document: &[u8]) -> Result<Sample<'_>, Malformed> {
    let mut sample = Sample::default();
    sample.parse(document).map(|()| sample)
}

fn method(document: &[u8]) -> Option<String> {
    Some(sample(document).unwrap().method.text(100)?.into_owned())
}

#[test]
fn what_lenient_servers_accept_is_read() {
    let cases: [(&[u8], &str); 7] = [
        (br#"{"method":"a","method":"b"}"#, "b"),
        (br#"{"method":"a","\u006dethod":"\u0062"}"#, "b"),
        (br#"{"x":[NaN,Infinity,-Infinity,1e999],"method":"a"}"#, "a"),
        (
            br#"{"method":"\ud83d\ude00\ud83d\u0041\ude00\x"}"#,
            "😀\u{fffd}A\u{fffd}\u{fffd}",
        ),
        (b"{\"\xff\":1,\"method\":\"a\xffb\"}", "a\u{fffd}b"),
        (b"{\"method\":\"a\nb\"}", "a\nb"),
        (b"\xEF\xBB\xBF {\"method\" : \"a\" }\r\n", "a"),
    ];
    for (document, expected) in cases {
        assert_eq!(method(document).as_deref(), Some(expected));
    }
}

#[test]
fn a_repeated_object_replaces_the_first_whole() {
    let read =
        sample(br#"{"inner":{"method":"a"},"inner":{"taskId":"t","task_id":null}}"#).unwrap();
    assert!(!read.inner.method.is_present());
    assert!(read.inner.task.is("t"));
}

#[test]
fn broken_structure_is_malformed() {
    for document in [
        "",
        "{",
        r#"{"a"}"#,
        r#"{"a":1,}"#,
        "[1,]",
        "[}",
        "{}{}",
        r#""a\""#,
        "nul",
        "<p>",
        "{a:1}",
    ] {
        assert!(sample(document.as_bytes()).is_err(), "{document}");
    }
}

#[test]
fn nesting_of_any_depth_is_checked_and_skipped() {
    let (open, close) = (r#"[[{"a":"#.repeat(100_000), "}]]".repeat(100_000));
    let document = format!(r#"{{"x":{open}1{close},"method":"a"}}"#);
    assert_eq!(method(document.as_bytes()).unwrap(), "a");
    assert!(sample(document.replace("]],", "]},").as_bytes()).is_err());
}

#[test]
fn counts_are_whole_and_not_negative() {
    let count = |text: &str| Json(text.as_bytes()).count();
    assert_eq!(
        ["0", "12", "12.0"].map(count),
        [Some(0), Some(12), Some(12)]
    );
    for text in [
        "",
        "-1",
        "1.5",
        "\"1\"",
        "null",
        "NaN",
        "18446744073709551616",
    ] {
        assert_eq!(count(text), None, "{text}");
    }
}

/// The shortcuts through strings, and the search that spares a parse, against a plain reader.
#[test]
fn any_document_is_read_as_serde_reads_it() {
    let mut random = Rng::with_seed(1);
    for _ in 0..10_000 {
        let mut document = object(&mut random, 3);
        let is_damaged = random.u8(..4) == 0;
        if is_damaged {
            document.remove(document.floor_char_boundary(random.usize(..document.len())));
        }
        let read = sample(document.as_bytes());
        let Ok(expected) = serde_json::from_str::<Value>(&document) else {
            assert!(is_damaged);
            continue;
        };
        let read = read.unwrap_or_else(|_| panic!("{document}"));
        let value = |json: Json<'_>| serde_json::from_slice::<Value>(json.bytes()).ok();
        assert_eq!(
            value(read.method).as_ref(),
            expected.get("method"),
            "{document}"
        );
        assert_eq!(
            value(read.inner.method).as_ref(),
            expected["inner"].get("method"),
            "{document}"
        );
        let list: Vec<_> = read.list.iter().filter_map(value).collect();
        assert_eq!(
            list,
            expected["list"].as_array().cloned().unwrap_or_default()
        );
        let mut visited = Vec::new();
        read.list.for_each(|json| visited.extend(value(*json)));
        assert_eq!(visited, list);
        assert!(may_be_call(document.as_bytes()) || expected.get("method").is_none());

        if let Some(whole) = expected["method"].as_str() {
            let limit = random.usize(..200);
            let text = read.method.text(limit).unwrap();
            assert!(read.method.is(whole));
            assert_eq!(text.len() > limit, whole.len() > limit);
            assert_eq!(
                text[..text.floor_char_boundary(limit)],
                whole[..whole.floor_char_boundary(limit)]
            );
        }
    }
}

fn object(random: &mut Rng, depth: u8) -> String {
    const KEYS: [&str; 7] = [
        "method",
        r"m\u0065thod",
        r"me\u0074hod",
        "list",
        "inner",
        r#"\"method"#,
        "",
    ];
    let members: Vec<_> = (0..random.usize(..5))
        .map(|_| {
            format!(
                "\"{}\":{}",
                random.choice(KEYS).unwrap(),
                value(random, depth)
            )
        })
        .collect();
    format!("{{{}}}", members.join(","))
}

fn value(random: &mut Rng, depth: u8) -> String {
    const PIECES: [&str; 10] = [
        "a",
        "}",
        "世",
        r#"\""#,
        r#"a\""#,
        r"\\",
        r"\n",
        r"\ud83d\ude00",
        "0123456789",
        r#"\"k\": \"v\", \"l\": "#,
    ];
    let value = match random.u8(..if depth == 0 { 3 } else { 5 }) {
        0 => random
            .choice(["null", "true", "false", "0", "-1.5e+3"])
            .unwrap()
            .to_owned(),
        1 | 2 => {
            let pieces = (0..random.usize(..24)).map(|_| random.choice(PIECES).unwrap());
            format!("\"{}\"", pieces.collect::<String>())
        }
        3 => object(random, depth - 1),
        _ => {
            let elements: Vec<_> = (0..random.usize(..4))
                .map(|_| value(random, depth - 1))
                .collect();
            format!("[{}]", elements.join(","))
        }
    };
    if random.bool() {
        value
    } else {
        format!(" {value}\n")
    }
}
