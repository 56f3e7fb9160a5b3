//! Runs cargo, scripts and sudo.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

/// Runs `cargo build` with `arguments`, and returns the path of the program or end-to-end test
/// called `name`.
pub(crate) fn build(name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let mut cargo = cargo("build");
    cargo
        .arg("--message-format=json-render-diagnostics")
        .args(arguments);
    let output = cargo
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");

    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let is_unit_test = |message: &Value| {
        message["profile"]["test"] == true && message["target"]["kind"][0] != "test"
    };
    let programs = messages.flatten().filter(|message| !is_unit_test(message));
    programs
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no `{name}`"))
}

pub(crate) fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace()).arg(subcommand);
    command
}

pub(crate) fn script(name: &str) -> Command {
    Command::new(workspace().join("scripts").join(name))
}

/// A command that runs `program` as root, with `variables` set.
pub(crate) fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, &Path)]) -> Command {
    let words = root_prefix(variables);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(program);
    command
}

/// The words that go before a program to run it as root. sudo clears the environment, so they
/// also carry `variables`, and those of the user's that Weir and the tests read.
pub(crate) fn root_prefix(variables: &[(&str, &Path)]) -> Vec<String> {
    let mut words = Vec::new();
    if !nix::unistd::geteuid().is_root() {
        words.push("sudo".to_owned());
    }
    words.push("env".to_owned());
    for name in ["NO_COLOR", "RUST_BACKTRACE", "RUST_LOG"] {
        words.extend(env::var(name).map(|value| format!("{name}={value}")));
    }
    let set = variables.iter();
    words.extend(set.map(|(name, value)| format!("{name}={}", value.display())));
    words
}

/// Runs `command` to its end.
pub(crate) fn succeed(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .map_err(|error| unstarted(command, &error))?;
    let words = std::iter::once(command.get_program()).chain(command.get_args().take(1));
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    ensure!(
        status.success(),
        "`{}` ended with {status}",
        words.join(" ")
    );
    Ok(())
}

/// Replaces this process, so that signals and the exit status are the command's own.
pub(crate) fn hand_over(command: &mut Command) -> Result<()> {
    let error = command.exec();
    Err(unstarted(command, &error))
}

pub(crate) fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is inside the workspace")
}

fn unstarted(command: &Command, error: &std::io::Error) -> anyhow::Error {
    let program = command.get_program().display();
    anyhow!("cannot run {program}: {error}\n  help: install it, and put it on PATH")
}
