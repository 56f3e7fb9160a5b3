//! Takes what looks like a credential out of data that is for the judge.
//!
//! The judge cannot object to what it does not see, so in free text only single words are hidden.

use serde_json::{Map, Value};

use super::urls;
use crate::plugins::json::{Reach, ambiguity};

pub(super) fn hide(value: &mut Value) {
    hide_within(value, false);
}

/// An object or an array as such, and anything else as a string. That goes for JSON with a repeated
/// key too, of which a `Value` would keep only one.
pub(super) fn hide_in_json_or_text(text: &str) -> Value {
    let parsed = serde_json::from_str(text).ok();
    let parsed = parsed.filter(|value: &Value| value.is_object() || value.is_array());
    let parsed = parsed.filter(|_| ambiguity(text.as_bytes(), &[], Reach::Everything).is_none());
    let mut value = parsed.unwrap_or_else(|| text.into());
    hide(&mut value);
    value
}

pub(super) fn hide_in_uri(uri: &str) -> String {
    hide_words(&urls::hide(uri))
}

/// Webhooks and hosted MCP servers take their key as a segment of the path.
pub(super) fn hide_in_path(path: &str) -> String {
    let segments = path
        .split('/')
        .map(|segment| if is_random(segment) { HIDDEN } else { segment });
    Vec::from_iter(segments).join("/")
}

fn is_random(text: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| text.as_bytes().iter().any(kind);
    text.len() >= LONG
        && (text.chars()).all(|character| is_in_word(character) || matches!(character, ':' | '='))
        && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase))
}

/// serde_json's limit on depth bounds the recursion.
fn hide_within(value: &mut Value, is_secret: bool) {
    match value {
        Value::String(_) | Value::Number(_) if is_secret => *value = HIDDEN.into(),
        Value::String(text) => *text = hide_in_text(text),
        Value::Array(items) => {
            // A header may be a pair, and a command a list of flags and values.
            let (is_pair, mut is_named) = (items.len() == 2, false);
            for item in items {
                let text = item.as_str().unwrap_or_default();
                let is_flag = text.starts_with("--");
                let is_value = is_named && !is_flag;
                is_named =
                    (is_flag || is_pair) && text.chars().all(is_in_word) && names_secret(text);
                hide_within(item, is_secret || is_value);
            }
        }
        Value::Object(fields) => {
            // Headers and variables are often listed as `{"name": "API_KEY", "value": "…"}`.
            let mut labels = ["name", "key"]
                .into_iter()
                .filter_map(|label| fields.get(label)?.as_str());
            let is_labelled = labels.any(names_secret);
            for (key, field) in fields.iter_mut() {
                hide_within(
                    field,
                    is_secret || names_secret(key) || (is_labelled && key == "value"),
                );
            }
            hide_in_keys(fields, is_secret);
        }
        _ => {}
    }
}

/// Keys that come out alike are numbered, or the judge would be shown only one of their values.
fn hide_in_keys(fields: &mut Map<String, Value>, is_secret: bool) {
    let mut number = 1;
    for (key, field) in std::mem::take(fields) {
        let hidden = match is_secret && is_random(&key) {
            true => HIDDEN.to_owned(),
            false => hide_in_text(&key),
        };
        let mut shown = hidden.clone();
        while fields.contains_key(&shown) {
            number += 1;
            shown = format!("{hidden} ({number})");
        }
        fields.insert(shown, field);
    }
}

fn hide_in_text(text: &str) -> String {
    hide_words(&urls::hide_in_text(&hide_private_keys(text)))
}

/// It goes by the end, so `github_token` and `X-Api-Key` do, and `max_tokens` and `key` do not.
fn names_secret(name: &str) -> bool {
    let letters = name.chars().filter(char::is_ascii_alphabetic);
    let letters = String::from_iter(letters).to_ascii_lowercase();
    SECRET_NAMES.contains(&&*letters) || SECRET_ENDINGS.iter().any(|end| letters.ends_with(end))
}

/// Hides the lines of Base64 after a PEM private key's first line.
fn hide_private_keys(text: &str) -> String {
    let mut pieces = text.split_inclusive("PRIVATE KEY-----");
    let mut shown = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let is_base64 = |line: &str| {
            let is_digit = |it: char| it.is_ascii_alphanumeric() || "+/=\\".contains(it);
            line.trim().chars().all(is_digit)
        };
        match piece.find("-----END").map(|end| piece.split_at(end)) {
            Some((key, rest)) if key.lines().all(is_base64) => shown.extend([HIDDEN, rest]),
            _ => shown.push_str(piece),
        }
    }
    shown
}

/// Hides keys of well-known forms, and the value in `password=…`, `--token …` and `Bearer …`.
fn hide_words(mut text: &str) -> String {
    let (mut shown, mut previous, mut follows_scheme) = (String::new(), "", false);
    while let Some(start) = text.find(is_in_word) {
        let (gap, rest) = text.split_at(start);
        let word = &rest[..rest
            .find(|character| !is_in_word(character))
            .unwrap_or(rest.len())];
        let sign = gap.trim_matches([' ', '"', '\'', '\\']);
        let is_assigned = assigns(sign) && names_secret(previous);
        let is_scheme = is_assigned && SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(word));
        let is_value = match sign {
            _ if gap.ends_with('[') && rest.starts_with(&HIDDEN[1..]) => false,
            "" if previous.starts_with("--") => names_secret(previous) && !word.starts_with('-'),
            // In prose, a plain word follows these.
            "" if previous.eq_ignore_ascii_case("bearer") || previous == "Basic" => {
                follows_scheme || !word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            }
            "" => follows_scheme,
            _ => is_assigned && !is_scheme,
        };
        let is_key =
            word.len() >= LONG && KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
        let length = match is_value {
            true => rest.find(ends_value).unwrap_or(rest.len()),
            false => word.len(),
        };
        let word = if is_value || is_key { HIDDEN } else { word };
        shown.extend([gap, word]);
        // What follows the host in `http://auth:8080/users` is no secret.
        let is_host = gap.ends_with("://") || gap.ends_with("]@");
        (previous, follows_scheme) = (if is_host { "" } else { word }, is_scheme);
        text = &rest[length..];
    }
    shown + text
}

/// A value may begin with punctuation, which is then taken with the sign.
fn assigns(sign: &str) -> bool {
    sign.starts_with(['=', ':'])
        && sign != "://"
        && !sign.replace([' ', '"', '\''], "").contains(ends_value)
}

pub(super) fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.+~%".contains(character)
}

fn ends_value(character: char) -> bool {
    character.is_whitespace() || "\"'`\\;&|,<>(){}".contains(character)
}

pub(super) const HIDDEN: &str = "[hidden]";

/// Of `Authorization`.
const SCHEMES: [&str; 6] = ["Bearer", "Basic", "Token", "Bot", "Key", "ApiKey"];

/// Shorter than any generated key.
const LONG: usize = 20;

const SECRET_NAMES: [&str; 5] = ["auth", "pass", "pin", "otp", "jwt"];
const SECRET_ENDINGS: [&str; 17] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "secrets",
    "token",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "cookies",
    "apikey",
    "accesskey",
    "accountkey",
    "privatekey",
    "secretkey",
    "subscriptionkey",
];

/// OpenAI and Anthropic, Stripe, GitHub, GitLab, Slack, AWS, Google, Hugging Face, and any JWT.
const KEY_PREFIXES: [&str; 15] = [
    "sk-",
    "sk_",
    "rk_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "ASIA",
    "AIza",
    "hf_",
    "eyJ",
];
