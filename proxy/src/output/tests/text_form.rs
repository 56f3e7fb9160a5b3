use super::*;
use crate::output::text::Text;
use crate::session::{
    A2a, Action, Attribution, Carried, Closed, Content, End, Event, Failure, Inference, Retired,
    Ruling, Totals, Usage,
};
use crate::view::Record;

#[test]
fn lines_are_aligned() {
    let tool = call(Some(Protocol::Mcp(tool_call())));
    let model = call(Some(Protocol::Inference(Inference {
        model: Some("small-model".into()),
        finish_reason: Some("stop".into()),
        usage: Some(Usage {
            input_tokens: Some(1200),
            output_tokens: Some(34),
            ..Usage::default()
        }),
        ..Inference::default()
    })));
    let tunnel = Closed {
        outcome: Carried::Tunnel,
        sni: Some("example.com".into()),
        bytes_sent: 517,
        bytes_received: 2_400_000,
        reason: None,
        ..Closed::default()
    };
    let lines = render(
        false,
        &[
            Event::Attached(&tool.peers.workload, "--container"),
            Event::Ready,
            Event::Request(&tool),
            Event::Response(&tool, &success()),
            Event::Response(&model, &success()),
            Event::Response(&call(None), &success()),
            Event::Connection(&peers(), &tunnel),
            Event::Dropped(2),
        ],
    );
    let expected = "\
14:13:20.123  agent        * attached   --container
14:13:20.123  weir         * ready
14:13:20.123  agent  #7    → mcp        tools/call add
14:13:20.123  agent  #7    ← mcp        tools/call add                    ok                              1.2 s
14:13:20.123  agent  #7    ← inference  small-model                       stop          1200 in, 34 out   1.2 s
14:13:20.123  agent  #7    ← http       POST tools/mcp                    HTTP 200                        1.2 s
14:13:20.123  agent        ~ tls        example.com:80                    tunnelled     ↑517 B ↓2.4 MB
14:13:20.123  weir         * dropped    2 events that the log could not take
";
    assert_eq!(lines, expected, "\n{lines}");
}

#[test]
fn a_line_shows_its_session() {
    let mut tool = call(Some(Protocol::Mcp(tool_call())));
    let context = "70d9c9a0-8ca5-4399-a448-b6e5728ecbe5";
    tool.placement = Placement::new(context.into(), Attribution::ToolCall);
    let workload = &tool.peers.workload;
    let totals = Totals {
        calls: 3,
        errors: 1,
        tokens: Vec::new(),
    };
    let lines = render(
        false,
        &[
            Event::SessionRenamed(workload, "weir-turn-1", context),
            Event::Request(&tool),
            Event::Request(&call(None)),
            Event::SessionEnded(workload, context, Retired::Idle, &totals),
        ],
    );
    let expected = "\
14:13:20.123  agent  70d9c9a0-…5728ecbe5        * renamed    weir-turn-1 is now 70d9c9a0-8ca5-4399-a448-b6e5728ecbe5
14:13:20.123  agent  70d9c9a0-…5728ecbe5  #7    → mcp        tools/call add                    by tool call
14:13:20.123  agent                       #7    → http       POST tools/mcp
14:13:20.123  agent  70d9c9a0-…5728ecbe5        * ended      3 calls, 1 error                  idle
";
    assert_eq!(lines, expected, "\n{lines}");
}

#[test]
fn a_failure_under_http_200_is_shown_as_one() {
    let error = Some(Failure {
        code: Some(Scalar::Number((-32602).into())),
        message: None,
    });
    let failed_tool = Mcp {
        is_error: Some(true),
        ..tool_call()
    };
    for (protocol, words) in [
        (Protocol::Mcp(failed_tool.clone()), "tool error"),
        (
            Protocol::Mcp(Mcp {
                batch: vec![tool_call(), failed_tool],
                ..Mcp::default()
            }),
            "tool error",
        ),
        (
            Protocol::Mcp(Mcp {
                error: error.clone(),
                ..tool_call()
            }),
            "error -32602",
        ),
        (
            Protocol::A2a(A2a {
                state: Some("failed".into()),
                ..A2a::default()
            }),
            "failed",
        ),
        (
            Protocol::Inference(Inference {
                error,
                ..Inference::default()
            }),
            "error -32602",
        ),
    ] {
        let line = render(true, &[Event::Response(&call(Some(protocol)), &success())]);
        assert!(
            line.contains(&format!("\x1b[1;31m{words}\x1b[0m")),
            "{line}"
        );
    }
}

#[test]
fn a_call_whose_result_comes_elsewhere_is_not_shown_as_a_success() {
    let (call, outcome) = (
        call(Some(Protocol::Mcp(tool_call()))),
        Outcome {
            status: Some(202),
            ..success()
        },
    );
    let line = render(false, &[Event::Response(&call, &outcome)]);
    assert!(line.contains("  accepted  "), "{line}");
}

#[test]
fn an_early_end_and_verdicts_are_shown() {
    let outcome = Outcome {
        end: End::IdleTimeout,
        verdicts: vec![Ruling {
            plugin: "gate".into(),
            action: Action::Deny,
            rule: Some("no-add".into()),
            reason: Some("sums are off".into()),
            shadow: true,
        }],
        ..success()
    };
    let line = render(false, &[Event::Response(&call(None), &outcome)]);
    assert!(line.contains("  idle timeout  "), "{line}");
    assert!(
        line.ends_with("gate: would deny no-add (sums are off)\n"),
        "{line}"
    );
}

#[test]
fn a_reload_says_what_is_left_to_do() {
    for (fields, end) in [
        (
            r#""outcome":"applied","needs_restart":["log","admin"]"#,
            "  needs a restart: log, admin\n",
        ),
        (
            r#""outcome":"rejected","reason":"a slip","help":"mend it""#,
            "  help: mend it\n",
        ),
    ] {
        let record = Record::parse(&format!(r#"{{"type":"reload",{fields}}}"#)).unwrap();
        let mut line = Vec::new();
        Text::new(false).render(&record, &mut line);
        let line = String::from_utf8(line).unwrap();
        assert!(line.ends_with(end), "{line}");
    }
}

#[test]
fn traffic_cannot_forge_a_line_or_drive_the_terminal() {
    let hostile = "a\r\n\x1b[2J\x7f\u{9b}\u{202e}\u{2066}\u{2028}é";
    let call = call(Some(Protocol::Mcp(Mcp {
        tool: Some(hostile.into()),
        arguments: Some(Content::Text(hostile.repeat(1000))),
        ..tool_call()
    })));
    let line = render(false, &[Event::Request(&call)]);
    let escaped = r"a\r\n\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}é";
    assert!(line.contains(&format!("tools/call {escaped}  ")), "{line}");
    assert!(line.ends_with("…\n") && line.len() < 600, "{line}");
    let is_plain = |character| matches!(character, ' '..='~' | '→' | 'é' | '…');
    assert!(line.trim_end().chars().all(is_plain), "{line}");
}

#[test]
fn a_line_of_a_pod_names_the_container() {
    let (peers, closed) = (peers_in_pod(), Closed::default());
    let line = render(false, &[Event::Connection(&peers, &closed)]);
    assert_eq!(line.split_whitespace().nth(1), Some("shop/agent/app"));
}

#[test]
fn help_is_shown_once_for_each_host_and_workload() {
    let (agent, mut other, mut elsewhere) = (peers(), peers(), peers());
    other.workload = Arc::new(Workload {
        id: "w2".into(),
        name: "other".into(),
        ..Workload::default()
    });
    elsewhere.destination = "192.0.2.9:443".parse().unwrap();
    let mut text = Text::new(false);
    let mut line = |peers: &Peers, closed: &Closed| {
        let mut line = Vec::new();
        text.render(&record(Event::Connection(peers, closed)), &mut line);
        String::from_utf8(line).unwrap()
    };
    let rejected = |host: Option<&str>, help: Option<&str>| Closed {
        reason: Some("rejected".into()),
        help: help.map(Into::into),
        sni: host.map(Into::into),
        intercepted: true,
        ..Closed::default()
    };

    let first = rejected(Some("a.test"), Some("trust it"));
    assert_eq!(
        line(&agent, &first),
        "14:13:20.123  agent        ~ tls        a.test:80                         failed        \
         rejected  help: trust it\n"
    );
    for (peers, host, help, is_shown) in [
        (&agent, Some("a.test"), Some("trust it"), false),
        (&elsewhere, Some("a.test"), Some("trust it"), false),
        (&other, Some("a.test"), Some("trust it"), true),
        (&agent, Some("b.test"), Some("trust it"), true),
        (&agent, Some("a.test"), Some("bypass it"), true),
        (&agent, None, Some("trust it"), true),
        (&agent, None, Some("trust it"), false),
        (&elsewhere, None, Some("trust it"), true),
        (&agent, Some("a.test"), None, true),
        (&agent, Some("a.test"), None, true),
    ] {
        let line = line(peers, &rejected(host, help));
        assert_eq!(!line.is_empty(), is_shown, "{host:?} {help:?}");
    }

    // Its memory is bounded, and no new host goes unmentioned for that.
    for number in 0..5000 {
        let closed = rejected(Some(&format!("{number}.test")), Some("trust it"));
        assert_ne!(line(&agent, &closed), "");
    }
    assert_ne!(line(&agent, &first), "");
}

fn render(colour: bool, events: &[Event<'_>]) -> String {
    let (mut text, mut lines) = (Text::new(colour), Vec::new());
    for event in events {
        text.render(&record(*event), &mut lines);
    }
    String::from_utf8(lines).unwrap()
}

fn record(event: Event<'_>) -> Record {
    let mut line = br#"{"v":1"#.to_vec();
    crate::output::json::encode(event, time(), &mut line);
    Record::parse(str::from_utf8(&line).unwrap()).unwrap()
}
