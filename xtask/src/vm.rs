//! `cargo xtask test-vm`. What runs in the VM is in `tests/vm/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, script, succeed, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The phases to run, such as `upgrade`, `capture` or `capture::redirect`; by default all
    phases: Vec<String>,
    /// Test this binary instead of a release build
    #[arg(long, value_name = "PATH")]
    weir: Option<PathBuf>,
    /// How many pods start at once
    #[arg(long, value_name = "N", default_value = "20")]
    pods: std::num::NonZeroU8,
    /// The cgroup driver of the kubelet and containerd
    #[arg(long, default_value = "systemd", value_parser = ["systemd", "cgroupfs"])]
    driver: String,
    /// Open a shell in the VM afterwards
    #[arg(long)]
    shell: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    succeed(&mut script("setup-vm.sh"))?;
    let shared = workspace().join("target/vm");
    if shared.exists() {
        fs::remove_dir_all(&shared).context("cannot remove target/vm")?;
    }
    fs::create_dir_all(&shared).context("cannot make target/vm")?;

    let weir = match &options.weir {
        Some(path) => path.clone(),
        None => crate::run::build_weir("release")?,
    };
    strip(&weir, &shared.join("weir"))?;
    for name in KERNEL_TESTS {
        if options.phases.is_empty() || options.phases.iter().any(|it| it.starts_with(name)) {
            let test = command::build(name, &["--workspace", "--test", name])?;
            strip(&test, &shared.join(name))?;
        }
    }

    eprintln!("The cluster's logs will be in {}/logs", shared.display());
    command::hand_over(
        Command::new(workspace().join("tests/vm/boot"))
            .arg(shared)
            .arg(format!("--pods={}", options.pods))
            .arg(format!("--driver={}", options.driver))
            .args(options.shell.then_some("--shell"))
            .args(&options.phases),
    )
}

/// Every byte costs more under emulation.
fn strip(program: &Path, copy: &Path) -> Result<()> {
    succeed(Command::new("strip").arg(program).arg("-o").arg(copy))
}

const KERNEL_TESTS: [&str; 3] = ["capture", "fleet", "https"];
