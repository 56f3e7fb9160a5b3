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

#[tokio::test(start_paused = true)]
async fn a_credential_that_is_a_key_is_hidden_and_no_value_is_lost() {
    let scene = Scene::new(|_| {}).await;
    let [one, other] = ["a", "b"].map(|letter| format!("ghp_{}", letter.repeat(36)));
    let arguments = json!({
        "grant": {"[hidden]": "none", one: "read", other: "delete"},
        "mirrors": {"db://me:hush@host/t": true},
        "credentials": {"0hush0hush0hush0hush": true, "remember": true},
        "commits": {"0123456789abcdef0123": true},
    });
    scene.call("share", arguments).await;
    let shown = json!({
        "grant": {"[hidden]": "none", "[hidden] (2)": "read", "[hidden] (3)": "delete"},
        "mirrors": {"db://[hidden]@host/t": true},
        "credentials": {"[hidden]": true, "remember": true},
        "commits": {"0123456789abcdef0123": true},
    });
    assert_eq!(scene.judge.questions()[0]["action"]["arguments"], shown);
}

#[test]
fn credentials_in_text_are_hidden_and_the_words_around_them_are_not() {
    let (key, pem) = (format!("ghp_{}", "a".repeat(36)), |edge| {
        format!("-----{edge} PRIVATE KEY-----")
    });
    for (text, shown) in [
        (
            "psql db://me:hu$h@host/t && rm x",
            "psql db://[hidden]@host/t && rm x",
        ),
        (
            "curl https://h/?a=hush&b=hush;rm x",
            "curl https://h/?a=[hidden]&b=[hidden];rm x",
        ),
        (
            "curl https://h/?a=hush&&rm x",
            "curl https://h/?a=[hidden]&&rm x",
        ),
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

#[test]
fn whatever_is_taken_out_of_a_url_leaves_a_mark_and_a_shells_punctuation() {
    for (text, shown) in [
        ("ls a://;halt;@b", "ls a://;[hidden];@b"),
        ("ls a://$(halt)@b", "ls a://$([hidden])@b"),
        ("ls a://b#&halt", "ls a://b#&[hidden]"),
        ("ls a://b?c=1&halt", "ls a://b?c=[hidden]&[hidden]"),
        ("file:///a?/../../etc", "file:///a?[hidden]"),
        ("db://me:hu/sh@host/t", "db://me:[hidden]@host/t"),
        ("db://me:hu#sh@host/t", "db://me:[hidden]@host/t"),
        (r"smb://corp\me:hush@host", r"smb://corp\[hidden]@host"),
        ("http://auth:80/delete", "http://auth:80/delete"),
        ("http://h?token=hush", "http://h?token=[hidden]"),
        ("npm://[::1]:80/@scope/é", "npm://[::1]:80/@scope/é"),
    ] {
        assert_eq!(hide_in_json_or_text(text), shown);
    }
}

#[test]
fn a_credential_is_hidden_after_any_scheme_in_a_list_of_flags_and_when_indented() {
    let pem = |edge| format!("-----{edge} PRIVATE KEY-----");
    let key = format!("key: |\n  {}\n  hush\n  {}", pem("BEGIN"), pem("END"));
    for text in [
        "-H 'Authorization: Token hush' h",
        "Proxy-Authorization: basic hush",
        r#"["login", "--token", "hush"]"#,
        r#"[["X-Api-Key", "hush"]]"#,
        &key,
    ] {
        let shown = hide_in_json_or_text(text).to_string();
        assert!(!shown.contains("hush"), "{shown}");
    }
    for kept in [
        json!(["grep", "token", "file"]),
        json!(["--token", "--force"]),
    ] {
        assert_eq!(hide_in_json_or_text(&kept.to_string()), kept);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_in_a_resources_uri_is_hidden() {
    let scene = Scene::new(|_| {}).await;
    for (uri, shown) in [
        ("repo://ghp_aaaaaaaaaaaaaaaaaaaa/a", "repo://[hidden]/a"),
        ("urn:a?b=hush", "urn:a?b=[hidden]"),
    ] {
        let read = rpc("resources/read", json!({"uri": uri}));
        scene.send("POST /mcp", read).await;
        assert_eq!(scene.judge.questions()[0]["action"]["uri"], shown);
    }
}
