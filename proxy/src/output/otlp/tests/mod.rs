//! The exporter's parts. The end-to-end tests decode its output with the official types.

mod delivery;
mod settings;
mod spans;

use std::time::Duration;

use super::*;
use crate::error::Error;
use crate::plugins::rig::peers;
use crate::session::{Outcome, Placement};

/// Reads `NAME=value` words, each without its `OTEL_`, and with `~` for `EXPORTER_OTLP_`.
fn read(environment: &str) -> (Result<Option<Settings>, Error>, Vec<String>) {
    let environment = environment.replace('~', "EXPORTER_OTLP_");
    let look_up = |name: &str| {
        let mut all = environment.split(' ').filter_map(|it| it.split_once('='));
        let found = all.rfind(|(key, _)| Some(*key) == name.strip_prefix("OTEL_"));
        found.map(|(_, value)| value.to_owned())
    };
    let mut variables = Variables::new(&look_up);
    (Settings::read(&mut variables), variables.warnings)
}

#[track_caller]
fn settings(environment: &str) -> Settings {
    let (settings, warnings) = read(&format!("TRACES_EXPORTER=otlp {environment}"));
    assert_eq!(warnings, [""; 0]);
    settings.unwrap().unwrap()
}

fn call(exchange: u64) -> Call {
    Call {
        exchange,
        peers: Arc::new(peers("w1")),
        method: http::Method::POST,
        host: Some("[::1]:8080".into()),
        path: "/".into(),
        protocol: None,
        placement: Placement::default(),
    }
}
