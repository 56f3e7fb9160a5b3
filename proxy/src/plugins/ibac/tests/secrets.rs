//! What is hidden from the judge, and what must not be.

use super::super::secrets::{hide_in_json_or_text, hide_in_path};
use super::*;

#[tokio::test(start_paused = true)]
async fn secrets_are_hidden_in_the_arguments_and_in_the_users_message() {
    let scene = Scene::with(Mode::Enforce, false, |_| {})
        .asked("Log in, password: hush")
        .await;
    let arguments = |secret: Value| {
        json!({
            "password": secret,
            "githubToken": secret,
            "headers": {"X-Api-Key": secret, "Authorization": secret, "Accept": "*/*"},
            "credentials": {"of": [secret], "remember": true},
            "env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": secret}, {"name": "A", "value": "b"}],
            "max_tokens": 5,
            "key": "colour",
        })
    };
    for secret in [json!("hush"), json!(1234)] {
        scene.call("login", arguments(secret)).await;
    }
    let [question] = &scene.judge.questions()[..] else {
        panic!("the two differ in something that the judge is shown");
    };
    assert_eq!(question["user_message"], "Log in, password: [hidden]");
    assert_eq!(
        question["action"]["arguments"],
        arguments(json!("[hidden]"))
    );
}

#[test]
fn credentials_in_text_are_hidden_and_the_words_around_them_are_not() {
    let (key, pem) = (format!("ghp_{}", "a".repeat(36)), |edge| {
        format!("-----{edge} PRIVATE KEY-----")
    });
    for (text, shown) in [
        (
            "psql db://me:hu$h@host/t && rm x",
            "psql db://host/t && rm x",
        ),
        (
            "curl https://h/?a=hush&b=hush;rm x",
            "curl https://h/?a=&b=;rm x",
        ),
        ("curl https://h/?a=hush&&rm x", "curl https://h/?a=&&rm x"),
        (
            "-H 'Authorization: Bearer hu5h/x==' h",
            "-H 'Authorization: Bearer [hidden]' h",
        ),
        ("DB_PASSWORD=hu!sh;rm x", "DB_PASSWORD=[hidden];rm x"),
        ("password=!hush x", "password=![hidden] x"),
        ("TOKEN=$(rm x)", "TOKEN=$(rm x)"),
        (
            "login --token hush --force",
            "login --token [hidden] --force",
        ),
        (
            r#"send {"api_key": "hush", "to": "é"}"#,
            r#"send {"api_key": "[hidden]", "to": "é"}"#,
        ),
        (&format!("use {key} now"), "use [hidden] now"),
        (
            &format!("{}\nhu/sh=\n{}", pem("BEGIN"), pem("END")),
            &format!("{}[hidden]{}", pem("BEGIN"), pem("END")),
        ),
        ("the bearer of a token: ", "the bearer of a token: "),
    ] {
        assert_eq!(hide_in_json_or_text(text), shown);
    }
    assert_eq!(
        hide_in_path("/a-long-name-of-a-repository/v2"),
        "/a-long-name-of-a-repository/v2"
    );
}

#[test]
fn no_text_makes_it_panic_or_hides_a_word_that_stands_apart() {
    let pieces = [
        "://",
        "?",
        "#",
        "@",
        ":",
        "=",
        "&",
        "é",
        " ",
        "\"",
        "\\",
        "token",
        "--",
        "Bearer",
        "PRIVATE KEY-----",
        "-----END",
        "/",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let text = String::from_iter((0..12).map(|_| random.choice(pieces).unwrap()));
        let shown = hide_in_json_or_text(&format!("{text} ; delete"));
        assert!(shown.as_str().unwrap().ends_with(" ; delete"), "{text}");
    }
}
