//! HTTPS with real clients, and the injection of trust into real containers and namespaces.

mod attach;
mod bundles;
mod clients;
mod exec;
mod hostile;
mod lifecycle;
mod renegotiation;
mod sharing;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command};

use serde_json::Value;
use weir_tests::{Cgroup, Container, Namespace, Pki, Weir, succeed, wait_until};

/// Where a Weir that injects trust runs, and its CA.
struct Stage {
    host: Namespace,
    pki: Pki,
}

impl Stage {
    fn create() -> Self {
        Self {
            host: Namespace::create(),
            pki: Pki::create(),
        }
    }

    /// A container with Debian's bundle, and whatever `prepare` adds.
    fn container(&self, prepare: impl FnOnce(&Path, &mut Value)) -> Container {
        Container::start_with(&self.host, &[], |root, spec| {
            self.pki.furnish(root);
            prepare(root, spec);
        })
    }

    /// Starts a Weir for the workload that `option` and `value` name, and waits until it is ready.
    #[track_caller]
    fn weir(&self, option: &str, value: &str) -> Weir {
        let weir = self.start_weir(option, value);
        weir.event("ready");
        weir
    }

    fn start_weir(&self, option: &str, value: &str) -> Weir {
        let mut command = Weir::command(&self.host);
        command.args(["run", "--log-format=json", option, value]);
        Weir::spawn(command.args(self.options()))
    }

    fn options(&self) -> Vec<String> {
        let options = self.pki.options("intercept: [api.test]");
        [&options[..], &["--inject-trust".into()]].concat()
    }

    /// Runs `script` in `cgroup`, in a new mount namespace, and then idles there.
    fn unshared(&self, cgroup: &Cgroup, script: &str) -> Idler {
        let mut command = cgroup.command(&self.host, "unshare");
        let script = format!("{script}\nexec sleep 600");
        Idler::start(command.args(["--mount", "sh", "-ec", &script]))
    }

    /// Whether `bundle` is `public.pem` with Weir's CA added, once.
    fn is_injected(&self, bundle: &str) -> bool {
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        words(bundle) == words(&(self.pki.read("public.pem") + &self.pki.weirs_ca()))
    }
}

/// A process that waits. Dropping it kills it.
struct Idler(Child);

impl Idler {
    /// Returns once it has become `sleep`.
    fn start(command: &mut Command) -> Self {
        let mut idler = Self(command.spawn().unwrap());
        wait_until("the workload idles", || {
            assert!(idler.0.try_wait().unwrap().is_none(), "{command:?} failed");
            fs::read(format!("/proc/{}/comm", idler.pid())).unwrap() == b"sleep\n"
        });
        idler
    }

    fn pid(&self) -> u32 {
        self.0.id()
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(format!("/proc/{}/root{path}", self.pid())).unwrap()
    }
}

impl Drop for Idler {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A file, as the container's own user reads it.
#[track_caller]
fn read(container: &Container, path: &str) -> String {
    succeed(container.command("/usr/bin/cat").arg(path))
}

/// Where Weir's copies are mounted for a process.
fn copies(pid: u32) -> Vec<String> {
    let mounts = fs::read_to_string(format!("/proc/{pid}/mounts")).unwrap();
    let mounts = mounts.lines().filter(|line| line.starts_with("weir-trust"));
    mounts
        .map(|line| line.split(' ').nth(1).unwrap().into())
        .collect()
}

/// How many threads Weir has for injecting trust.
fn trust_threads(weir: &Weir) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", weir.pid())).unwrap();
    let names = (threads.flatten()).flat_map(|it| fs::read(it.path().join("comm")));
    names.filter(|name| name == b"weir-trust\n").count()
}

fn link(root: &Path, path: &str, target: &str) {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

const DEBIAN: &str = "/etc/ssl/certs/ca-certificates.crt";
