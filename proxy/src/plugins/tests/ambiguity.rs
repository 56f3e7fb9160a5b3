//! While a plugin enforces, it judges what the server would execute, or the request is refused.

use std::io::Write;

use flate2::write::{DeflateEncoder, GzEncoder};

use super::*;
use crate::limits::Limits;
use crate::pipeline::Mode;
use crate::relay::tests::{self as relay, Warden};

const DELETE: &str = r#"{"id":1,"method":"tools/call","params":{"name":"delete"}}"#;
const SEND: &str = r#"{"id":1,"method":"message/send","params":{"message":{"parts":[]}}}"#;
const LARGE: &str = r#"{"model":"large","messages":[]}"#;
const CHAT: &str = "POST /v1/chat/completions";
const FORBIDDEN: &str = "it is forbidden";

/// The `response` event under enforcement, and what the enforcer saw. It checks that the server
/// gets nothing of a request that has a verdict, and any other unchanged.
pub(super) async fn judge(request: &[u8]) -> (Value, Vec<String>) {
    let warden = Warden::default();
    let limits = Limits {
        body: 1 << 20,
        ..Limits::default()
    };
    let rig = relay::Rig::with(warden.pipeline(Mode::Enforce), limits);
    let (mut client, mut server) = rig.connect().await;
    client.send(request).await;
    client.half_close().await;
    let arrived = server.read_all().await;
    drop(server);
    let event = rig.event("response").await;
    let expected = if event["verdicts"].is_null() {
        request
    } else {
        b""
    };
    assert!(arrived == expected, "{event}");
    (event, warden.seen())
}

/// `head` is a method and a target, then any headers, a line each.
fn request(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (start, headers) = head.split_once('\n').unwrap_or((head, "host: h"));
    let (headers, length) = (headers.replace('\n', "\r\n"), body.as_ref().len());
    let head = format!("{start} HTTP/1.1\r\n{headers}\r\ncontent-length: {length}\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

/// Checks that it is refused for this reason alone, and that it passes while observing.
async fn assert_refused(head: &str, body: impl AsRef<[u8]>, reason: &str) {
    let request = request(head, body);
    let shown = String::from_utf8_lossy(&request[..request.len().min(400)]);
    let (event, _) = judge(&request).await;
    let given = event["verdicts"][0]["reason"].as_str().unwrap_or_default();
    assert!(given.contains(reason), "{shown}: {event}");
    assert!(event["verdicts"][1].is_null(), "{shown}: {event}");

    let rig = relay::Rig::with(Warden::default().pipeline(Mode::Observe), Limits::default());
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, &request).await;
}

fn call(params: &str) -> String {
    format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#)
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn each_call_is_given_whole() {
    let uri = "db://me:secret@host/t?row=1";
    let batch = json!([
        rpc(
            1,
            "tools/call",
            json!({"name": "add", "arguments": {"a": 1}})
        ),
        rpc(2, "resources/read", json!({"uri": uri})),
        rpc(3, "tools/list", json!({"name": "x"})),
    ]);
    let (_, seen) = judge(&request("POST /", batch.to_string())).await;
    assert_eq!(
        seen,
        [r#"mcp add {"a":1}"#, &format!("mcp {uri} -"), "mcp - -"]
    );
    for (head, body) in [
        ("POST /", SEND),
        ("POST /a/Message%3ASend", r#"{"message":{"parts":[]}}"#),
    ] {
        assert_eq!(
            judge(&request(head, body)).await.1,
            [r#"a2a - {"parts":[]}"#]
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_call_is_judged_however_it_is_spelt_or_packed() {
    let escaped = r#"{"\u006dethod":"tools\/c\u0061ll","params":{"n\u0061me":"d\u0065lete"}}"#;
    let batch = format!("[{},{DELETE}]", call(r#"{"name":"add"}"#));
    for body in [DELETE, escaped, &batch, &format!("\u{feff} \n{DELETE}")] {
        for head in ["POST /", "POST /\ncontent-type: application/grpc"] {
            assert_refused(head, body, FORBIDDEN).await;
        }
    }
    assert_refused("POST /\ncontent-encoding: gzip", gzip(DELETE), FORBIDDEN).await;
    for path in [
        "/v1/chat/%63ompletions",
        "/v1/chat%2Fcompletions",
        "/v1/chat/%2563ompletions",
        "/V1/Chat//COMPLETIONS/.",
        "/v1/chat/x/../completions;a=b",
        "/v1\\messages",
        "/v1beta/models/small/../%6Carge%3ageneratecontent",
    ] {
        assert_refused(&format!("POST {path}"), LARGE, FORBIDDEN).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn json_that_servers_read_differently_is_refused() {
    let deep = format!(
        r#"{{"name":"a","arguments":{{"a":{}1{}}}}}"#,
        "[".repeat(200),
        "]".repeat(200)
    );
    let long = format!(r#"{{"name":"{}"}}"#, "a".repeat(257));
    for (params, reason) in [
        (r#"{"name":"delete","n\u0061me":"add"}"#, "repeated"),
        (
            r#"{"name":"a","arguments":{"a":[{"b":1,"b":2}]}}"#,
            "repeated",
        ),
        (
            r#"{"name":"a","arguments":{"path":1,"Path":2}}"#,
            "only in case",
        ),
        (
            r#"{"name":"a","arguments":{"k":1,"\u212a":2}}"#,
            "only in case",
        ),
        (r#"{"name":"a","argumentſ":{}}"#, "only in case"),
        (r#"{"NAME":"delete"}"#, "only in case"),
        (r#"{"name":"\x64elete"}"#, "unknown escape"),
        (r#"{"name":"delete\u0000a"}"#, "control character"),
        (r#"{"name":["delete"]}"#, "names no tool"),
        (r#"["delete",{}]"#, "names no tool"),
        (r#"{"name":"a","arguments":"{}"}"#, "not an object"),
        (&deep, "too deeply"),
        (&long, "over 256 bytes"),
    ] {
        assert_refused("POST /", call(params), reason).await;
    }
    let add = call(r#"{"name":"add"}"#);
    let uri = rpc(1, "resources/read", json!({"uri": "a".repeat(3000)}));
    for (body, reason) in [
        (DELETE.replace("}}", r#"},"method":"other"}"#), "repeated"),
        (DELETE.replace("method", "Method"), "only in case"),
        (DELETE.replace('"', "'"), "malformed"),
        (
            DELETE.replace(r#""tools/call""#, r#"["tools/call"]"#),
            "not a string",
        ),
        (format!("{add}{DELETE}"), "more follows"),
        (format!("{{}}\n{DELETE}"), "more follows"),
        (
            format!("[{}{DELETE}]", format!("{add},").repeat(128)),
            "over 128 messages",
        ),
        (uri.to_string(), "over 2,048 bytes"),
        (format!("[{SEND}]"), "in a batch"),
        (SEND.replace("parts", "Parts"), "only in case"),
        (SEND.replace("params", "Params"), "not an object"),
    ] {
        assert_refused("POST /", body, reason).await;
    }
    let commented = format!("/**/{DELETE}");
    assert_refused(
        "POST /\ncontent-type: application/json",
        commented,
        "malformed",
    )
    .await;
    let invalid = [&DELETE.as_bytes()[..50], b"\xff", &DELETE.as_bytes()[50..]].concat();
    assert_refused("POST /", invalid, "not UTF-8").await;
    for (head, body, reason) in [
        (CHAT, r#"{"model":"large","model":"small"}"#, "repeated"),
        (CHAT, r#"{"model":["large"]}"#, "not a string"),
        (CHAT, r#"{"stream":"yes"}"#, "neither true nor false"),
        (CHAT, "model=large", "no JSON body"),
        (
            "POST /v1/messages",
            r#"{"Model":"large","messages":[]}"#,
            "only in case",
        ),
    ] {
        assert_refused(head, body, reason).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_head_that_disagrees_with_its_body_is_refused() {
    let add = &*call(r#"{"name":"add"}"#);
    let accented = &*call(r#"{"name":"é"}"#);
    let dressed = r#"{"method":"tools/list","model":"large","messages":[]}"#;
    for (head, body, reason) in [
        ("POST /\nmcp-method: tools/list", add, "Mcp-Method"),
        ("POST /\nmcp-name: add\nmcp-name: delete", add, "Mcp-Name"),
        (
            "POST /\nmcp-method: tools/call",
            "name=delete",
            "no JSON body",
        ),
        (
            "POST /\ncontent-type: text/plain; charset=latin1",
            accented,
            "charset",
        ),
        ("GET /", DELETE, "not POST"),
        ("PUT /", SEND, "not POST"),
        ("PUT /v1/chat/completions", LARGE, "not POST"),
        (CHAT, dressed, "two protocols"),
        (
            "POST /v1/chat/completions\nmcp-session-id: s",
            "model=large",
            "no JSON body",
        ),
        ("POST /\nmcp-session-id: s", SEND, "two protocols"),
        ("POST /a2a/tasks/1:cancel", SEND, "both of A2A's bindings"),
    ] {
        assert_refused(head, body, reason).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_body_that_plugins_cannot_read_is_refused() {
    let wide: Vec<u8> = DELETE.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let padded = " ".repeat(1 << 20) + LARGE;
    for (head, body, reason) in [
        (
            "POST /\ncontent-type: text/plain",
            wide.clone(),
            "unknown_coding",
        ),
        ("POST /", [b"\xFE\xFF", &*wide].concat(), "unknown_coding"),
        (
            "POST /\ncontent-encoding: gzip",
            gzip(&wide),
            "unknown_coding",
        ),
        (
            "POST /\ncontent-type: a/b;Charset=\"utf-7\"",
            b"+AHs-".into(),
            "unknown_coding",
        ),
        (
            "POST /\ncontent-encoding: gzip, gzip",
            gzip(gzip(DELETE)),
            "unknown_coding",
        ),
        (
            &format!("{CHAT}\ncontent-encoding: gzip"),
            gzip(&padded),
            "too_large",
        ),
        (CHAT, padded.into(), "too_large"),
    ] {
        assert_refused(head, body, reason).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn plain_json_cannot_pass_for_a_compressed_body() {
    // `{`, a line end and a space are a whole stream of bare deflate, which inflates to one byte.
    let head = "POST /\ncontent-encoding: deflate";
    assert_refused(head, DELETE.replacen('{', "{\n ", 1), "cannot inspect it").await;
    let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all("あ is no call".as_bytes()).unwrap();
    let text = encoder.finish().unwrap();
    assert_eq!(text[0], b'{');
    assert_eq!(judge(&request(head, text)).await.0["verdicts"], Value::Null);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_call_cannot_hide_behind_what_lenient_servers_skip() {
    let long = format!("/*{}*/", "*x".repeat(100_000));
    for lead in [
        "/**/",
        "\u{feff} // a\r\n/*/ { */ # b\n",
        "//\r",
        "//\rx\n",
        ")]}'\n",
        "\x0b",
        &long,
    ] {
        let body = format!("{lead}{DELETE}");
        assert_refused("POST /\ncontent-type: text/plain", &body, "malformed").await;
        assert_refused("POST /\ncontent-encoding: gzip", gzip(&body), "malformed").await;
    }
    assert_refused("POST /", " ".repeat(200_000) + DELETE, FORBIDDEN).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_method_cannot_hide_behind_an_unknown_escape() {
    for (plain, escaped) in [
        ("tools/call", r"tools\x2fcall"),
        ("tools/call", r"tools/\call"),
        ("tools/call", "tools/\\\ncall"),
        ("method", r"\x6dethod"),
    ] {
        assert_refused("POST /", DELETE.replace(plain, escaped), "unknown escape").await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_wide_batch_is_refused_whatever_its_first_member() {
    for first in ["1", "null", "-1", "true"] {
        let batch = format!("[{first},{DELETE}]");
        let wide: Vec<u8> = batch.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_refused("POST /", wide, "unknown_coding").await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_parameter_in_a_header_must_be_one_of_the_arguments() {
    let arguments = r#"{"region":"\u0065u","to":{"city":"é","n":42.0,"dry":true},"list":["us"]}"#;
    let body = call(&format!(r#"{{"name":"a","arguments":{arguments}}}"#));
    for header in [
        "region: us",
        "region: eu\nmcp-param-region: us",
        "n: 43",
        "dry: false",
        "city: =?base64?!?=",
    ] {
        assert_refused(&format!("POST /\nMcp-Param-{header}"), &body, "Mcp-Param").await;
    }
    let bare = call(r#"{"name":"a"}"#);
    assert_refused("POST /\nmcp-param-region: eu", bare, "Mcp-Param").await;
    let agreeing = "POST /\nmcp-param-zone: eu\nmcp-param-city: =?base64?w6k=?=\n\
        mcp-param-n: 42\nmcp-param-dry: true";
    let (event, _) = judge(&request(agreeing, body)).await;
    assert_eq!(event["verdicts"], Value::Null);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_is_no_call_or_leaves_no_doubt_passes() {
    let history =
        r#"{"model":"m","messages":[{"input":{"id":1,"ID":2},"text":"method tools/call"}]}"#;
    let arguments = call(r#"{"name":"a","arguments":{"Name":"\ud83d","x":{"Name":NaN},"y":[]}}"#);
    for (head, body) in [
        ("POST /_bulk", "{\"index\":{}}\n{\"method\":\"GET\"}\n"),
        ("PUT /items", r#"{"Id":1,"Name":"a","a":1,"a":2}"#),
        ("POST /messages", r#"{"Message":"hi","Input":1}"#),
        ("POST /\ncontent-type: text/plain; charset=ISO-8859-1", "é"),
        ("POST /v1/chat/completions\nmcp-session-id: s", history),
        ("POST /", &arguments),
        ("PUT /a.js", "// a\n/* b */ send({method: 'tools/call'})"),
        ("PUT /a.md", "# The method tools/call"),
    ] {
        let (event, _) = judge(&request(head, body)).await;
        assert_eq!(event["verdicts"], Value::Null, "{body}");
    }
}
