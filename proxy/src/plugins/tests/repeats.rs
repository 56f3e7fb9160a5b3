//! Skipping repeated frames changes nothing. `--content` turns it off, which gives the reference.

use super::*;

/// `?` stands for a value that is drawn anew for each frame.
#[rustfmt::skip]
const STREAMS: &[(&str, &[&str])] = &[
    ("POST /v1/chat/completions", &[
        r#"{"created":?,"model":"a","choices":[{"delta":{"content":?}}],"obfuscation":?}"#,
        r#"{"choices":[{"delta":{"content":?},"finish_reason":?}],"usage":{"prompt_tokens":?}}"#,
        r#"{"choices":[{"delta":{"content":"x","tool_calls":[{"function":{"name":?}}]}}]}"#,
        r#"{"error":{"code":?,"text":?}}"#,
    ]),
    ("POST /v1/responses", &[
        r#"{"type":"response.output_text.delta","sequence_number":?,"delta":?}"#,
        r#"{"type":"error","delta":?,"code":?}"#,
        r#"{"item":{"type":"function_call","call_id":?,"content":?}}"#,
        r#"{"response":{"status":?,"output":[{"content":?}],"usage":{"input_tokens":?}}}"#,
    ]),
    ("POST /v1/messages\nanthropic-version: 1", &[
        r#"{"index":0, "delta": {"text": ?}}"#,
        r#"{"delta":?,"usage":{"cache_read_input_tokens":?,"input_tokens":?}}"#,
        r#"{"content_block":{"type":"tool_use","text":?}}"#,
        r#"{"content":?,"stop_reason":?}"#,
    ]),
    ("POST /v1beta/models/m:streamGenerateContent", &[
        r#"{"candidates":[{"content":{"parts":[{"text":?}]}}],"usageMetadata":{"promptTokenCount":?}}"#,
        r#"{"candidates":[{"content":{"parts":[{"text":?,"functionCall":{"name":"f"}}]}}]}"#,
    ]),
];

const USUAL: &[&str] = &[r#""a""#, r#""b \" \\""#, "1", "2"];
const ODD: &[&str] = &[
    "null",
    r#""x","usage":{"output_tokens":9,"completion_tokens":9}"#,
    r#""cut"#,
    r#"[{"type":"tool_use"}]"#,
    r#"{"stop_reason":"odd"}"#,
];

/// What the stream's `response` event says, less its content.
fn facts(content: bool, head: &str, frames: &[String]) -> Value {
    let request = r#"{"model":"m","messages":[],"input":"x","contents":[]}"#;
    let (_, event) = Rig::new(content).stream(head, request, frames);
    let record = &event["inference"];
    assert!(record.is_object(), "{event}");
    let calls = record["tool_calls"].as_array().into_iter().flatten();
    let calls: Vec<_> = calls.map(|call| [&call["id"], &call["name"]]).collect();
    json!([
        event["uninspected"],
        record["finish_reason"],
        record["usage"],
        record["error"]["code"],
        calls
    ])
}

#[test]
fn any_stream_gives_the_same_facts() {
    let mut random = fastrand::Rng::with_seed(5);
    for (head, shapes) in STREAMS.iter().cycle().take(2000) {
        let (mut shape, mut values) = (shapes[0], [USUAL[0]; 3]);
        let mut frame = |_| {
            if random.u8(..4) == 0 {
                shape = shapes[random.usize(..shapes.len())];
            }
            let pool = if random.u8(..8) == 0 { ODD } else { USUAL };
            values[random.usize(..3)] = pool[random.usize(..pool.len())];
            values.iter().fold(shape.to_owned(), |frame, value| {
                frame.replacen('?', value, 1)
            })
        };
        let frames: Vec<_> = (0..8).map(&mut frame).collect();
        assert_eq!(
            facts(false, head, &frames),
            facts(true, head, &frames),
            "{frames:#?}"
        );
    }
}
