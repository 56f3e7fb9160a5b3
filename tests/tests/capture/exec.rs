//! `weir exec`.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::User;
use serde_json::Value;
use weir_tests::{Cgroup, Namespace, Network, Weir, succeed, wait_until};

#[test]
fn the_first_connection_is_captured_and_events_go_to_standard_error() {
    let network = Network::create();
    let listener = network.server.listen(Network::SERVER_V4);
    let address = listener.local_addr().unwrap();
    let script = format!("cat </dev/tcp/{}/{}", address.ip(), address.port());
    let mut command = Weir::command(&network.client);
    let mut weir =
        Weir::spawn(command.args(["exec", "--log-format=json", "--", "bash", "-c", &script]));

    listener.accept().unwrap().0.write_all(b"hello\n").unwrap();
    assert!(weir.wait().success());
    assert_eq!(weir.log(), ["hello"]);
    let event: Value = serde_json::from_str(&weir.diagnostic(r#""type":"connection""#)).unwrap();
    assert_eq!(event["destination"], address.to_string());
    assert_eq!(event["workload"]["name"], "bash");
}

#[test]
fn the_status_is_the_commands_and_the_cgroup_is_removed() {
    let (own, host) = (Cgroup::create(), Namespace::create());
    for (command, status) in [
        (&["true"][..], 0),
        (&["sh", "-c", "exit 42"], 42),
        (&["sh", "-c", "kill -9 $$"], 128 + 9),
        (&["/etc/passwd"], 126),
        (&["/no/such/program"], 127),
    ] {
        let output = own
            .command(&host, Weir::binary())
            .arg("exec")
            .args(command)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status), "{command:?}");
        assert_eq!(children(&own), 0, "{command:?}");
    }
}

#[test]
fn the_command_is_waited_for_even_if_sigchld_is_ignored() {
    let (own, host) = (Cgroup::create(), Namespace::create());
    let script =
        "import signal; exit(42 if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN else 1)";
    let mut command = own.command(&host, "env");
    command.arg("--ignore-signal=CHLD").arg(Weir::binary());
    let mut weir = Weir::spawn(command.args(["exec", "python3", "-c", script]));
    assert_eq!(weir.wait().code(), Some(42));
}

#[test]
fn what_the_command_leaves_running_survives() {
    let (own, host) = (Cgroup::create(), Namespace::create());
    let script = "sleep 600 >/dev/null 2>&1 & echo $!";
    let pid = succeed(
        own.command(&host, Weir::binary())
            .args(["exec", "sh", "-c", script]),
    );

    assert_eq!(
        std::fs::read_to_string(own.path().join("cgroup.procs")).unwrap(),
        pid
    );
    assert_eq!(children(&own), 0);
}

#[test]
fn the_cgroup_of_a_killed_weir_is_removed_by_the_next() {
    let (own, host) = (Cgroup::create(), Namespace::create());
    let mut command = own.command(&host, Weir::binary());
    command
        .args(["exec", "sh", "-c", "kill -9 $PPID"])
        .output()
        .unwrap();
    let events = own.path().join("cgroup.events");
    wait_until("the command has ended", || {
        std::fs::read_to_string(&events)
            .unwrap()
            .contains("populated 0")
    });
    assert_eq!(children(&own), 1);

    succeed(own.command(&host, Weir::binary()).args(["exec", "true"]));
    assert_eq!(children(&own), 0);
}

#[test]
fn under_sudo_the_command_runs_as_the_caller() {
    let (host, nobody) = (
        Namespace::create(),
        User::from_name("nobody").unwrap().unwrap(),
    );
    let mut command = Weir::command(&host);
    command
        .env("SUDO_UID", nobody.uid.to_string())
        .env("SUDO_GID", nobody.gid.to_string());
    let script = r#"id; echo "$HOME $USER $SUDO_UID"; grep CapPrm /proc/self/status"#;
    let said = succeed(command.args(["exec", "sh", "-c", script]).current_dir("/"));

    let (id, home) = (
        succeed(Command::new("id").arg("nobody")),
        nobody.dir.display(),
    );
    assert_eq!(
        said,
        format!("{id}{home} nobody \nCapPrm:\t0000000000000000\n")
    );
}

#[test]
fn a_garbled_sudo_uid_does_not_run_the_command_as_root() {
    let host = Namespace::create();
    let output = Weir::command(&host)
        .env("SUDO_UID", "me")
        .args(["exec", "id"])
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}

#[test]
fn the_command_inherits_no_limit_mask_or_descriptor_of_weirs() {
    let host = Namespace::create();
    let report = |through_weir: bool, command: &[&str]| {
        let mut prlimit = host.command("prlimit");
        prlimit.arg("--nofile=512:4096");
        if through_weir {
            prlimit.arg(Weir::binary()).arg("exec");
        }
        succeed(prlimit.args(command))
    };
    for command in [
        &["grep", "open files", "/proc/self/limits"][..],
        // The upper half has the C library's own signals.
        &["sed", "-nE", "s/^Sig[BI]..:.{9}//p", "/proc/self/status"],
        &["ls", "/proc/self/fd"],
    ] {
        assert_eq!(report(true, command), report(false, command));
    }
    let own = report(true, &["sh", "-c", "grep 'open files' /proc/$PPID/limits"]);
    assert_eq!(own.matches("4096").count(), 2, "Weir raises its own: {own}");
}

#[test]
fn signals_reach_the_command() {
    let (own, host) = (Cgroup::create(), Namespace::create());
    for signal in [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGUSR1,
    ] {
        let script = format!(
            "import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{signal}])
print('waiting', file=sys.stderr, flush=True)
signal.sigwait([signal.{signal}])
sys.exit(7)"
        );
        let mut weir = Weir::spawn(
            own.command(&host, Weir::binary())
                .args(["exec", "python3", "-c", &script]),
        );
        weir.diagnostic("waiting");
        weir.signal(signal);
        assert_eq!(weir.wait().code(), Some(7), "{signal}");
    }
}

#[test]
fn the_command_has_the_terminal_and_gets_one_signal_for_ctrl_c() {
    let (own, host) = (Cgroup::create(), Namespace::create());
    // Signals arrive in order, so a copy of SIGINT would come before the SIGUSR1 that it asks for.
    let inner = "import os, signal
both = [signal.SIGINT, signal.SIGUSR1]
signal.pthread_sigmask(signal.SIG_BLOCK, both)
print('read', input('name? '), os.isatty(1), '$', flush=True)
first = signal.sigwaitinfo(both)
os.kill(os.getppid(), signal.SIGUSR1)
print('signals', first.si_signo, first.si_pid, signal.sigwaitinfo(both).si_signo, '$')";
    let mut command = own.command(&host, "python3");
    command
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(Weir::binary());
    command.args(["exec", "python3", "-c", inner]);
    let mut terminal = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut keys, mut screen) = (
        terminal.stdin.take().unwrap(),
        terminal.stdout.take().unwrap(),
    );
    let mut read_until = |end: &str| {
        let mut shown = Vec::new();
        while !shown.ends_with(end.as_bytes()) {
            let mut byte = [0];
            screen.read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
        String::from_utf8(shown).unwrap()
    };

    read_until("name? ");
    keys.write_all(b"weir\n").unwrap();
    assert!(read_until("$").contains("read weir True"));
    keys.write_all(b"\x03").unwrap();
    let shown = read_until("$");
    assert!(shown.contains("signals 2 0 10"), "{shown}");
    terminal.wait().unwrap();
}

fn children(cgroup: &Cgroup) -> usize {
    let entries = std::fs::read_dir(cgroup.path()).unwrap().flatten();
    entries.filter(|entry| entry.path().is_dir()).count()
}
