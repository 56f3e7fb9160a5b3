//! The types of OpenTelemetry's environment variables. As its specification asks, an empty one is
//! unset, and one that cannot be read is ignored with a warning.

use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::error::nearest;

pub(super) struct Variables<'a> {
    look_up: &'a dyn Fn(&str) -> Option<String>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(look_up: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self {
            look_up,
            warnings: Vec::new(),
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        let text = (self.look_up)(name)?.trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    /// Reads an option of the exporter from its variable for traces, or else from the general one.
    pub(super) fn option<T>(
        &mut self,
        option: &str,
        read: impl Fn(&mut Self, &str) -> Option<T>,
    ) -> Option<T> {
        read(self, &format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))
            .or_else(|| read(self, &format!("OTEL_EXPORTER_OTLP_{option}")))
    }

    /// The name of the variable that gives an option, and its value.
    pub(super) fn named(&mut self, option: &str) -> Option<(String, String)> {
        self.option(option, |it, name| Some((name.to_owned(), it.text(name)?)))
    }

    pub(super) fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(name)?;
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&text));
        if found.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let guess = nearest(&text, &names).map(|name| format!("; the nearest is {name}"));
            let (names, guess) = (names.join(", "), guess.unwrap_or_default());
            self.ignore(name, &format!("{text:?} is none of {names}{guess}"));
        }
        found.map(|(_, value)| *value)
    }

    pub(super) fn flag(&mut self, name: &str) -> Option<bool> {
        self.text(name)?;
        Some(self.choice(name, &[("true", true), ("false", false)]) == Some(true))
    }

    pub(super) fn size(&mut self, name: &str) -> Option<usize> {
        self.number(name, "a whole number above 0", |size| *size > 0)
    }

    pub(super) fn ratio(&mut self, name: &str) -> Option<f64> {
        self.number(name, "a number from 0 to 1", |it| (0.0..=1.0).contains(it))
    }

    pub(super) fn duration(&mut self, name: &str) -> Option<Duration> {
        let milliseconds: u32 = self.number(name, "a whole number of milliseconds", |_| true)?;
        Some(Duration::from_millis(milliseconds.into()))
    }

    /// Zero is no limit.
    pub(super) fn timeout(&mut self, name: &str) -> Option<Duration> {
        let limit = self.duration(name)?;
        Some(if limit.is_zero() { FOREVER } else { limit })
    }

    pub(super) fn ignore(&mut self, name: &str, why: &str) {
        self.warnings.push(format!("{name} is ignored: {why}"));
    }

    fn number<T: FromStr>(&mut self, name: &str, kind: &str, fits: fn(&T) -> bool) -> Option<T> {
        let text = self.text(name)?;
        let number = text.parse().ok().filter(fits);
        if number.is_none() {
            self.ignore(name, &format!("{text:?} is not {kind}"));
        }
        number
    }
}

/// Reads `key=value,key=value`, whose parts are percent-encoded, and makes something of each pair.
/// The error quotes nothing, since a value may be a credential.
pub(super) fn pairs<T>(
    text: &str,
    make: impl Fn(String, String) -> Option<T>,
) -> Result<Vec<T>, String> {
    let read = |entry: &str| {
        let (key, value) = entry.split_once('=')?;
        let key = decode(key.trim()).filter(|key| !key.is_empty())?;
        make(key, decode(value.trim())?)
    };
    let entries = (1..).zip(text.split(','));
    entries
        .filter(|(_, entry)| !entry.trim().is_empty())
        .map(|(place, entry)| {
            read(entry).ok_or_else(|| {
                format!("entry {place} is no valid key=value (write `,` as %2C and `%` as %25)")
            })
        })
        .collect()
}

/// The crate would pass a bad escape on as it stands, and a collector would get another key than was meant.
fn decode(text: &str) -> Option<String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(text).decode_utf8().ok()?;
    (text.split('%').skip(1).all(is_escape)).then(|| decoded.into_owned())
}

const FOREVER: Duration = Duration::from_millis(u32::MAX as u64);
