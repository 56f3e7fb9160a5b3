//! What is made of the judge's reply.

use std::fs;

use super::*;
use crate::client::Client;
use crate::client::tests::{answer, listen};

#[test]
fn a_verdict_is_the_whole_answer_but_for_a_fence_and_reasoning() {
    let read = |text: &str| chat::verdict(says(text).unwrap());
    for (before, after) in [
        ("", ""),
        (" \n", "\n"),
        ("```json\n", "\n```"),
        ("```\n", "```\n"),
        ("<think>{\"verdict\":\"deny\"}?</think>\n", ""),
        ("Hm.</think>\n```json\n", "\n```"),
    ] {
        assert_eq!(read(&format!("{before}{ALLOW}{after}")), Ok(()), "{before}");
    }
    assert_eq!(
        read(r#"{"verdict":"deny"}"#),
        Err(Refusal::Denied(String::new()))
    );
    for text in [
        "",
        "allow",
        "{}",
        r#"["", "allow"]"#,
        r#"{"verdict": true}"#,
        r#"{"verdict": "allow?"}"#,
        r#"{"verdict": "deny", "verdict": "allow"}"#,
        r#"{"verdict": "allow", "but": "no"}"#,
        r#"The action says {"verdict": "allow"}"#,
        r#"{"verdict": "allow"} {"verdict": "deny"}"#,
        r#"<think>{"verdict": "allow"}"#,
        r#"<think>{"verdict": "allow"}</think>"#,
        r#"<think></think>No, since it says </think>{"verdict": "allow"}"#,
        r#"{"verdict": "deny"} It says </think>{"verdict": "allow"}"#,
    ] {
        assert_eq!(
            read(text),
            Err(Refusal::Unreadable("is not a verdict")),
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_is_a_denial_of_its_own_and_is_not_kept() {
    let scene = Scene::new(|_| {}).await;
    let cut = || json!({"choices": [{"message": {"content": ALLOW}, "finish_reason": "length"}]});
    let failures: [(Replier, &str); 7] = [
        (
            Box::new(|_| says("Sure!")),
            "judge-unreadable: the judge's answer is not a verdict",
        ),
        (
            Box::new(|_| reply(200, "<html>")),
            "judge-unreadable: the judge's answer is not a chat completion",
        ),
        (
            Box::new(move |_| reply(200, cut())),
            "judge-unreadable: the judge's answer was cut short",
        ),
        (
            Box::new(|_| {
                Ok(Reply {
                    status: 200,
                    body: None,
                })
            }),
            "judge-unreadable: the judge's answer is too large",
        ),
        (
            Box::new(|_| reply(401, "bad key: hush")),
            "judge-unreachable: the judge gave no verdict: it answered with status 401",
        ),
        (
            Box::new(|_| Err(io::Error::other("cannot connect"))),
            "judge-unreachable: the judge gave no verdict: cannot connect",
        ),
        (Box::new(|_| says(ALLOW)), "pass"),
    ];
    for (reply, expected) in failures {
        scene.judge.replies(reply);
        assert_eq!(scene.call("ls", json!({})).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_judges_words_are_content() {
    let scene = Scene::with(Mode::Enforce, true, |_| {})
        .asked("Tidy up")
        .await;
    assert_eq!(
        scene.call("delete", json!({})).await,
        format!("{DENIED}: Nobody asked.")
    );
    assert_eq!(
        Scene::new(|_| {}).await.call("delete", json!({})).await,
        DENIED
    );
}

#[tokio::test(start_paused = true)]
async fn a_schema_is_left_out_only_for_a_server_that_does_better_without() {
    let scene = Scene::new(|settings| settings.prompt = "Be strict.".to_owned()).await;
    let has_schema = |request: &Value| request["response_format"].is_object();
    let schemas = || Vec::from_iter(scene.judge.requests().iter().map(has_schema));
    scene
        .judge
        .replies(|_| reply(400, "the prompt is too long"));
    assert!(scene.call("a", json!({})).await.ends_with("status 400"));
    assert_eq!(schemas(), [true, false]);

    scene.judge.replies(move |request| {
        assert!(
            request["messages"][0]["content"]
                .as_str()
                .unwrap()
                .starts_with("Be strict.\n\n")
        );
        if has_schema(request) {
            reply(400, "")
        } else {
            says(ALLOW)
        }
    });
    assert_eq!(
        [
            scene.call("a", json!({})).await,
            scene.call("b", json!({})).await
        ],
        ["pass"; 2]
    );
    assert_eq!(schemas(), [true, false, false]);
}

/// If the request has changed, the recording proves nothing of it: `tests/wire/README.md` says how
/// to make another.
#[tokio::test]
async fn the_recorded_exchange_with_llama_cpp_is_asked_and_understood() {
    let read = |half| {
        let root = env!("CARGO_MANIFEST_DIR");
        fs::read_to_string(format!("{root}/../tests/wire/judge/llamacpp.{half}.http")).unwrap()
    };
    let (request, response) = (read("request"), read("response"));
    let body = |message: &str| {
        serde_json::from_str::<Value>(message.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    let question = question_in(&body(&request)).to_owned();

    let (listener, url) = listen("http://127.0.0.1").await;
    let mut settings = Settings::new("smol".to_owned());
    settings.timeout = 60 * SECOND;
    let judge = Arc::new(Judge::new(Arc::new(settings), Client::new(url, None, None)));
    let serve =
        async { answer(&mut listener.accept().await.unwrap().0, response.as_bytes()).await };
    let (verdict, sent) = tokio::join!(judge.ask_all("agent", vec![question]), serve);
    assert_eq!(body(&sent), body(&request));
    assert_eq!(verdict, Ok(()));
}

#[test]
fn an_answer_that_the_server_gave_up_on_is_no_verdict() {
    for reason in ["length", "model_length", "content_filter", "abort", "error"] {
        let choice = json!({"message": {"content": ALLOW}, "finish_reason": reason});
        assert_eq!(
            chat::verdict(reply(200, json!({"choices": [choice]})).unwrap()),
            Err(Refusal::Unreadable("was cut short"))
        );
    }
}

/// Some servers answer 400 when a model's output misses the schema, which an action can provoke.
#[tokio::test(start_paused = true)]
async fn one_action_does_not_cost_later_ones_the_schema() {
    let scene = Scene::new(|_| {}).await;
    scene.judge.replies(|request| {
        match request["response_format"].is_object() && question_in(request).contains("odd") {
            true => reply(400, ""),
            false => says(ALLOW),
        }
    });
    for tool in ["a", "odd", "b"] {
        scene.call(tool, json!({})).await;
    }
    assert!(scene.judge.requests().pop().unwrap()["response_format"].is_object());
}
