//! `cargo xtask demo`, from where it has built Weir and become root.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use weir_tests::{Cgroup, Namespace, Weir, succeed};

#[test]
fn it_shows_a_streamed_tool_call_and_a_streamed_model_reply_with_no_other_program() {
    let host = Namespace::create();
    let output = succeed(&mut demo(&host));
    let lines: Vec<_> = output
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect();
    let mut lines = lines.iter();
    for expected in [
        "← inference demo-model tool_calls 112 in, 38 out",
        "→ mcp tools/call get_forecast",
        "· mcp notifications/progress",
        "← mcp tools/call get_forecast ok",
        "← mcp tools/call book_table tool error",
        "← inference demo-model stop 187 in, 16 out",
    ] {
        assert!(
            lines.any(|line| line.contains(expected)),
            "no {expected:?} in:\n{output}"
        );
    }
    assert_eq!(host.ip("-brief link show type veth"), "");
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    let host = Namespace::create();
    let mut demo = Weir::spawn(demo(&host).arg("--log-format=json").process_group(0));
    let agent = format!("/proc/{}", demo.event("request")["pid"]);
    let cgroups = fs::read_to_string(format!("{agent}/cgroup")).unwrap();
    let cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::/"));
    let cgroup = Cgroup::root().join(cgroup.unwrap());
    assert!(cgroup.exists());

    // A terminal signals the whole group.
    let group = Pid::from_raw(demo.pid().cast_signed());
    killpg(group, Signal::SIGINT).unwrap();
    assert!(!demo.wait().success());
    assert!(!cgroup.exists() && !Path::new(&agent).exists());
    assert!(killpg(group, None).is_err(), "a process is left");
}

/// With an empty `PATH`, since a fresh machine has no `ip`, Python or container runtime.
fn demo(host: &Namespace) -> Command {
    let mut demo = host.command("env");
    demo.args(["-i", "PATH=", env!("CARGO_BIN_EXE_xtask"), "demo", "--weir"]);
    demo.arg(Weir::binary());
    demo
}
