//! The `config` of the plugin `ibac`.

use std::path::Path;

use http::Uri;
use serde::Deserialize;
use serde::de::Error as _;

use super::exclusion::{PORTS, parse_port, split_port};
use super::tls::read_path;
use super::{Mistake, Node, or_default, quantity};
use crate::client::{Client, Key, is_callable};
use crate::plugins::ibac::{Ibac, NoIntent, Settings, Skip};

/// Reads the key and the certificates, and calls nothing.
pub(super) fn read(node: &Node, config: &Path) -> Result<Ibac<Client>, Mistake> {
    let [
        endpoint,
        model,
        api_key_file,
        api_key_env,
        ca,
        prompt,
        timeout,
        concurrency,
        skip,
        no_intent,
        other_http,
    ] = node.fields([
        "endpoint",
        "model",
        "api_key_file",
        "api_key_env",
        "endpoint_ca",
        "prompt",
        "timeout",
        "concurrency",
        "skip",
        "no_intent",
        "other_http",
    ])?;
    let missing = Mistake::missing_field;
    let url = read_endpoint(endpoint.ok_or_else(|| missing("endpoint"))?)?;
    let default = Settings::new(read_text(model.ok_or_else(|| missing("model"))?)?);
    let settings = Settings {
        prompt: prompt.map_or(Ok(default.prompt), read_text)?,
        timeout: timeout.map_or(Ok(default.timeout), |node| {
            quantity::time(node, 1..=300_000)
        })?,
        concurrency: concurrency.map_or(Ok(default.concurrency), |node| {
            quantity::count(node, 1..=256)
        })?,
        skip: or_default(skip, |list| list.each(read_skip))?,
        no_intent: or_default(no_intent, |node| NoIntent::deserialize(node))?,
        other_http: or_default(other_http, |node| bool::deserialize(node))?,
        model: default.model,
    };

    let tls = match (url.scheme_str(), ca) {
        (Some("https"), _) => {
            let files = or_default(ca, |list| list.each(|file| read_path(file, config)))?;
            Some(crate::tls::client_config(&files, "endpoint_ca").map_err(Mistake::custom)?)
        }
        (_, Some(ca)) => {
            let mistake = Mistake::new("`endpoint_ca` is given, but `endpoint` is not https");
            return Err(mistake
                .at(ca.line)
                .help("use https, or remove `endpoint_ca`"));
        }
        (_, None) => None,
    };
    let key = read_key(api_key_file, api_key_env, config)?;
    Ok(Ibac::new(settings, Client::new(url, tls, key)))
}

/// The URL of chat completions. No mistake quotes it, since it may have a credential.
fn read_endpoint(node: &Node) -> Result<Uri, Mistake> {
    let text = node.text().unwrap_or_default().trim_end_matches('/');
    let base = text.strip_suffix(COMPLETIONS).unwrap_or(text);
    let url = format!("{base}{COMPLETIONS}").parse::<Uri>().ok();
    let url = url.filter(|url| is_callable(url) && !text.contains(['?', '#']));
    url.ok_or_else(|| {
        Mistake::new("`endpoint` takes an http or https URL with no user, password or query")
            .at(node.line)
            .help("write one like `http://127.0.0.1:8080/v1`, and give a key by `api_key_file`")
    })
}

/// No mistake quotes the value, since it may be the key itself.
fn read_key(
    file: Option<&Node>,
    variable: Option<&Node>,
    config: &Path,
) -> Result<Option<Key>, Mistake> {
    let (node, key, help) = match (file, variable) {
        (None, None) => return Ok(None),
        (Some(node), None) => (
            node,
            Key::from_file(config.with_file_name("").join(read_text(node)?)),
            "give the path of a file that holds the key alone; a relative path starts at the \
             config's directory",
        ),
        (None, Some(node)) => (
            node,
            Key::from_variable(&read_text(node)?),
            "give the name of a variable that holds the key; sudo passes it on only with \
             `--preserve-env=NAME`",
        ),
        (Some(_), Some(node)) => {
            let mistake = Mistake::new("both `api_key_file` and `api_key_env` are given");
            return Err(mistake.at(node.line).help("remove one of them"));
        }
    };
    key.map(Some).map_err(|cause| {
        let problem = format!("`{}` gives no key: {cause}", node.key);
        Mistake::new(problem).at(node.line).help(help)
    })
}

fn read_skip(node: &Node) -> Result<Skip, Mistake> {
    let mistake = |fix: &str| node.expected("names, addresses and networks").help(fix);
    let (host, port) = split_port(node.text().unwrap_or_default().trim());
    if port.is_some_and(|port| port.starts_with("//")) || host.contains("://") {
        return Err(mistake("leave out the scheme and the path"));
    }
    let port = port.map(|port| parse_port(port).ok_or_else(|| mistake(PORTS)));
    Ok(Skip {
        port: port.transpose()?,
        host: host.parse().map_err(|fix: String| mistake(&fix))?,
    })
}

fn read_text(node: &Node) -> Result<String, Mistake> {
    let text = node.text().filter(|text| !text.trim().is_empty());
    text.map(str::to_owned).ok_or_else(|| node.expected("text"))
}

const COMPLETIONS: &str = "/chat/completions";
