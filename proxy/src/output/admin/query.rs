//! A request's query.

use http::Uri;
use percent_encoding::percent_decode_str;

use super::Refusal;
use crate::error::nearest;

/// Parameters, decoded, all of them known and none empty.
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(uri: &Uri, known: &[&str]) -> Result<Self, Refusal> {
        let pairs = uri.query().unwrap_or_default().split('&');
        let parse = |pair: &str| {
            let pair = pair.replace('+', " ");
            let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
            let name = decode(name);
            match known.contains(&name.as_str()) {
                // As a rule a script's variable is unset, and matching nothing would hide that.
                true if value.is_empty() => Err(Refusal::bad_request(
                    format!("`{name}` is empty"),
                    "give it a value, or leave it out",
                )),
                true => Ok((name, decode(value))),
                false => Err(unknown(&name, known)),
            }
        };
        let pairs = pairs.filter(|pair| !pair.is_empty()).map(parse);
        pairs.collect::<Result<_, _>>().map(Self)
    }

    /// The values of a parameter that may be repeated.
    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let given = self.0.iter().filter(move |(given, _)| given == name);
        given.map(|(_, value)| value.as_str())
    }

    /// The value of one that may not.
    pub(crate) fn one(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value),
            _ => Err(Refusal::bad_request(
                format!("`{name}` is given more than once"),
                "give it once",
            )),
        }
    }
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn unknown(name: &str, known: &[&str]) -> Refusal {
    let help = match nearest(name, known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "this path takes none".to_owned(),
        None => format!("this path takes {}", known.join(", ")),
    };
    Refusal::bad_request(format!("there is no parameter `{name}`"), help)
}
