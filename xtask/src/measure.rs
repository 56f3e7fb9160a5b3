//! `cargo xtask bench` and `cargo xtask soak`.

use std::ffi::OsString;

use anyhow::Result;

use crate::command::{self, script, succeed};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Such as `--rounds 3`, or part of a row's name; `-- --help` lists them
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    pub(crate) arguments: Vec<OsString>,
}

/// Runs one of the tests' programs against the release binary.
pub(crate) fn run(program: &str, arguments: &[OsString]) -> Result<()> {
    succeed(&mut script("setup-bench.sh"))?;
    let weir = crate::run::build_weir("release")?;
    let programs = [
        "--release",
        "--package=weir-tests",
        "--bin=load",
        "--bin",
        program,
    ];
    let program = command::build(program, &programs)?;
    let variables = [
        ("WEIR_BIN", &*weir),
        ("PATH", &crate::test::path_for_root()),
    ];
    command::hand_over(command::as_root(program, &variables).args(arguments))
}
