//! `weir doctor`, on this machine as it is, and as it is made to look by real restrictions.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use weir_tests::{Agent, Cgroup, Container, Namespace, Network, Scene, Weir, succeed, wait_until};

#[test]
fn a_sound_machine_passes_and_is_left_as_it_was() {
    let clinic = Clinic::create();
    let before = clinic.host.ip("address");
    // As under sudo, where `weir exec` would give up its privileges.
    let mut command = clinic.command("", &[]);
    let report = Report::of(command.env("SUDO_UID", "65534").env("SUDO_GID", "65534"));
    assert_eq!(report.code, Some(0), "{}", report.text);
    for check in ["kernel", "sock_diag", "privileges", "cgroups", "programs"] {
        report.has("ok", check, &[]);
    }
    report.has("ok", "redirect", &["getpeername", "IPv4 and IPv6"]);
    report.has("ok", "inbound", &["sk_lookup", "IPv4 and IPv6"]);
    clinic.assert_clean();
    assert_eq!(clinic.host.ip("address"), before);
}

#[test]
fn an_interruption_leaves_nothing_behind() {
    let clinic = Clinic::create();
    // A trial takes milliseconds, so Weir is let run only a moment at a time.
    wait_until("it is interrupted in the middle of a trial", || {
        let mut command = clinic.command("", &[]);
        let mut doctor = command.stdout(Stdio::null()).spawn().unwrap();
        let signal = |signal| kill(Pid::from_raw(doctor.id().cast_signed()), signal).unwrap();
        let status = format!("/proc/{}/status", doctor.id());
        let is_in = |state| fs::read_to_string(&status).unwrap().contains(state);
        wait_until("a trial begins", || {
            signal(Signal::SIGCONT);
            std::thread::sleep(std::time::Duration::from_millis(1));
            signal(Signal::SIGSTOP);
            clinic.scratch_cgroups() > 0 || is_in("State:\tZ")
        });
        signal(Signal::SIGINT);
        signal(Signal::SIGCONT);
        let status = doctor.wait().unwrap();
        assert_eq!(status.signal(), None);
        clinic.assert_clean();
        status.code() == Some(130)
    });
}

#[test]
fn without_root_it_checks_what_it_can() {
    let (clinic, scene) = (Clinic::create(), Scene::create());
    // The user may have no way into the checkout.
    let wrapper = r#"mount -t tmpfs none /run && touch /run/weir && mount --bind "$0" /run/weir &&
        exec setpriv --reuid=65534 --regid=65534 --clear-groups /run/weir "$@";"#;
    let report = clinic.fails(wrapper, &["--cgroup", scene.cgroup.as_str()]);
    report.has("FAIL", "privileges", &["CAP_SYS_ADMIN", "help: ", "sudo"]);
    report.has("ok", "kernel", &[]);
    report.has("ok", "cgroups", &["v2 at"]);
    report.has("skip", "redirect", &[]);
    report.has("ok", "target", &[scene.cgroup.as_str()]);
    report.has("skip", "target", &[]);
}

#[test]
fn it_goes_on_past_each_failure() {
    let clinic = Clinic::create();
    let wrapper = format!(
        "umount --all --lazy --types cgroup2 && ulimit -n 1000 && exec setarch {} --uname-2.6",
        std::env::consts::ARCH
    );
    let report = clinic.fails(&wrapper, &["--pid", "1"]);
    report.has("FAIL", "kernel", &["Linux 2.6", "help: use Linux 6.1"]);
    report.has("FAIL", "cgroups", &["not mounted", "help: boot with"]);
    report.has("warn", "open files", &["1000", "help: raise"]);
    report.has("skip", "redirect", &["cgroups"]);
    report.has("skip", "target", &["cgroups"]);
}

#[test]
fn a_user_namespace_cannot_load_the_programs() {
    let report = Clinic::create().fails("exec unshare --map-root-user", &[]);
    report.has("FAIL", "programs", &["help: ", "user namespace"]);
}

#[test]
fn cgroups_that_are_read_only_fail_the_trials() {
    let root = Cgroup::root();
    let wrapper = format!("mount -o remount,bind,ro {} && exec", root.display());
    let report = Clinic::create().fails(&wrapper, &[]);
    report.has("ok", "programs", &[]);
    report.has("FAIL", "redirect", &["help: ", "must be writable"]);
}

#[test]
fn a_pid_namespace_of_its_own_is_a_warning() {
    let wrapper = "exec unshare --pid --fork --mount-proc";
    let report = Report::of(&mut Clinic::create().command(wrapper, &[]));
    report.has("warn", "namespaces", &["pid", "help: ", "--pid=host"]);
    report.has("ok", "redirect", &[]);
}

#[test]
fn a_target_that_can_be_covered_passes_with_a_warning_of_what_would_be_missed() {
    let (clinic, scene) = (Clinic::create(), Scene::create());
    let container = Container::start(&scene.network.client, &[]);
    let listener = scene.listen(Network::SERVER_V4);
    let address = listener.local_addr().unwrap();
    let script = format!("exec cat </dev/tcp/{}/{}", address.ip(), address.port());
    let mut reader = scene.cgroup.command(&scene.network.client, "bash");
    let mut reader = reader.args(["-c", &script]).spawn().unwrap();
    let server = listener.accept().unwrap().0;
    let (name, cgroup) = (container.name(), scene.cgroup.as_str());
    let targets = ["--container", name, "--cgroup", cgroup, "--inbound=80"];
    let report = Report::of(&mut clinic.command("", &targets));
    assert_eq!(report.code, Some(0), "{}", report.text);
    report.has("ok", "target", &[name, "can be covered"]);
    report.has("ok", "target", &[cgroup, "can be covered"]);
    report.has("warn", "target", &["192.0.2.1", "unseen", "help: "]);
    drop(server);
    reader.wait().unwrap();
}

#[test]
fn each_target_that_cannot_be_covered_gets_its_reason() {
    let (clinic, taken, sandboxed) = (Clinic::create(), Scene::create(), Scene::create());
    let owner = taken.weir(&[]);
    let on_the_host = Cgroup::create();
    let _agent = Agent::start(&on_the_host, &clinic.host);
    // What marks a gVisor pod on the host is a process that runs `runsc`.
    let runsc = sandboxed.directory.path().join("runsc");
    succeed(Command::new("cp").arg("/bin/bash").arg(&runsc));
    let mut sandbox = sandboxed.cgroup.command(&sandboxed.network.client, &runsc);
    let mut sandbox = sandbox.stdin(Stdio::piped()).spawn().unwrap();
    let executable = format!("/proc/{}/exe", sandbox.id());
    wait_until("it runs", || {
        fs::read_link(&executable).is_ok_and(|path| path == runsc)
    });

    let mut arguments = vec!["--pid=4194305", "--inbound=80"];
    for cgroup in [
        &clinic.cgroup,
        &taken.cgroup,
        &sandboxed.cgroup,
        &on_the_host,
    ] {
        arguments.extend(["--cgroup", cgroup.as_str()]);
    }
    let report = clinic.fails("", &arguments);
    for (problem, fix) in [
        ("no such process", "pid namespace"),
        ("holds Weir itself", "weir exec"),
        ("already captures it", &format!("kill {}", owner.pid())),
        ("gVisor", "--forward"),
        ("host's network namespace", "--reverse"),
    ] {
        report.has("FAIL", "target", &[problem, fix]);
    }
    assert!(!report.text.contains("can be covered"), "{}", report.text);
    assert!(taken.is_captured(&taken.listen(Network::SERVER_V4)));

    let outbound = Report::of(&mut clinic.command("", &["--cgroup", on_the_host.as_str()]));
    outbound.has("ok", "target", &["can be covered"]);
    sandbox.wait().unwrap();
}

/// Where the doctor runs.
struct Clinic {
    cgroup: Cgroup,
    host: Namespace,
}

impl Clinic {
    fn create() -> Self {
        let (cgroup, host) = (Cgroup::create(), Namespace::create());
        Self { cgroup, host }
    }

    /// `wrapper` is the shell's words before the binary's path, in a mount namespace of their own.
    fn command(&self, wrapper: &str, arguments: &[&str]) -> Command {
        let wrapper = if wrapper.is_empty() { "exec" } else { wrapper };
        let mut command = self.cgroup.command(&self.host, "unshare");
        command.args(["--mount", "--propagation=private", "sh", "-c"]);
        command.arg(format!(r#"{wrapper} "$0" "$@""#));
        command.arg(Weir::binary()).arg("doctor").args(arguments);
        command
    }

    #[track_caller]
    fn fails(&self, wrapper: &str, arguments: &[&str]) -> Report {
        let report = Report::of(&mut self.command(wrapper, arguments));
        assert_eq!(report.code, Some(1), "{}", report.text);
        self.assert_clean();
        report
    }

    fn scratch_cgroups(&self) -> usize {
        let entries = fs::read_dir(self.cgroup.path()).unwrap().flatten();
        entries.filter(|entry| entry.path().is_dir()).count()
    }

    /// With no process, no link and no scratch namespace can be left either.
    #[track_caller]
    fn assert_clean(&self) {
        assert_eq!(self.scratch_cgroups(), 0);
        let processes = fs::read_to_string(self.cgroup.path().join("cgroup.procs"));
        assert_eq!(processes.unwrap(), "");
    }
}

struct Report {
    code: Option<i32>,
    text: String,
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let output = command.env_remove("RUST_LOG").output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let code = output.status.code();
        Self { code, text }
    }

    #[track_caller]
    fn has(&self, status: &str, check: &str, words: &[&str]) {
        let (start, findings) = (format!("{status:4}  {check}"), self.text.replace("\n ", ""));
        let matches =
            |line: &str| line.starts_with(&start) && words.iter().all(|word| line.contains(word));
        assert!(
            findings.lines().any(matches),
            "no {start} {words:?} in\n{}",
            self.text
        );
    }
}
