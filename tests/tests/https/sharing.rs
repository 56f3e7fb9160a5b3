//! What workloads have in common, and what none of them can do to another.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::Signal;
use weir_tests::{Cgroup, Weir, succeed, wait_until};

use crate::{Idler, Stage, copies, trust_threads};

#[test]
fn namespaces_share_a_copy_only_if_theirs_would_be_the_same() {
    let stage = Stage::create();
    let public = stage.pki.read("public.pem");
    let weir = stage.weir("--admin", &stage.pki.path("weir.sock"));
    let [first, same, private, longer] = [
        ("first", public.clone(), 0o644),
        ("same", public.clone(), 0o644),
        ("private", public.clone(), 0o600),
        ("longer", public + "\n", 0o644),
    ]
    .map(|(name, contents, mode)| {
        let path = stage.pki.path(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        let tenant = Tenant::attach(&stage, &weir, &path);
        assert!(stage.is_injected(&tenant.read()), "{name}");
        assert_eq!(fs::metadata(&tenant.bundle).unwrap().mode() & 0o777, mode);
        tenant
    });
    assert_eq!(first.written(), same.written());
    assert_ne!(first.written(), private.written());
    assert_ne!(first.written(), longer.written());
    assert_eq!(trust_threads(&weir), 1);
}

#[test]
fn a_shared_copy_cannot_be_changed_locked_or_removed_for_another() {
    let stage = Stage::create();
    let bundle = stage.pki.path("public.pem");
    let mut weir = stage.weir("--admin", &stage.pki.path("weir.sock"));
    let [one, other] = [(); 2].map(|()| Tenant::attach(&stage, &weir, &bundle));
    assert_eq!(one.written(), other.written());

    // What the script of a privileged container might do before `update-ca-certificates`.
    let mut script = Command::new("nsenter");
    script.arg(format!("--mount=/proc/{}/ns/mnt", one.process.pid()));
    let steps = r#"mount -n -o remount,rw "$0"; mount -n -o remount,bind,rw "$0"; echo x >>"$0""#;
    let output = script.args(["sh", "-c", steps, &bundle]).output().unwrap();
    let complaints = String::from_utf8(output.stderr).unwrap();
    assert!(
        complaints.ends_with("Read-only file system\n"),
        "{complaints}"
    );
    assert!(stage.is_injected(&other.read()));

    let locks = [&one, &other].map(|tenant| {
        let file = fs::File::open(&tenant.bundle).unwrap();
        Flock::lock(file, FlockArg::LockExclusiveNonblock).unwrap()
    });
    drop(locks);

    succeed(
        weir.client("detach")
            .args(["--cgroup", one.cgroup.as_str()]),
    );
    wait_until("the CA is out", || copies(one.process.pid()).is_empty());
    weir.signal(Signal::SIGKILL);
    weir.wait();
    assert!(stage.is_injected(&other.read()));
}

#[test]
fn copies_outlast_a_full_store_which_holds_none_of_the_hosts_mounts() {
    let stage = Stage::create();
    let weir = stage.weir("--admin", &stage.pki.path("weir.sock"));
    let large = stage.pki.read("public.pem") + &" ".repeat(3 << 20);
    // A namespace may have 24 MiB, and the store 32.
    let tenants = [0..6, 6..12].map(|indices| {
        let paths = Vec::from_iter(indices.map(|index| {
            let path = stage.pki.path(&format!("{index}.pem"));
            fs::write(&path, large.clone() + &" ".repeat(index)).unwrap();
            path
        }));
        (Tenant::attach(&stage, &weir, &paths.join(":")), paths)
    });
    for (Tenant { process, .. }, paths) in &tenants {
        assert!(paths.iter().all(|it| stage.is_injected(&process.read(it))));
    }

    let theirs = |(tenant, _): &(Tenant, _)| format!("/proc/{}/ns/mnt", tenant.process.pid());
    let theirs = Vec::from_iter(tenants.iter().flat_map(|it| fs::read_link(theirs(it))));
    let is_store = |path: &_| {
        fs::read_link(path).is_ok_and(|target| {
            target.to_string_lossy().starts_with("mnt:") && !theirs.contains(&target)
        })
    };
    let descriptors = fs::read_dir(format!("/proc/{}/fd", weir.pid())).unwrap();
    let store = descriptors.flatten().map(|it| it.path()).find(is_store);
    let script = "import ctypes, os, sys; proc = os.open('/proc/self', os.O_PATH); \
        assert ctypes.CDLL(None).setns(os.open(sys.argv[1], os.O_RDONLY), 0) == 0; \
        os.write(1, os.read(os.open('mounts', os.O_RDONLY, dir_fd=proc), 1 << 20))";
    let mut python = Command::new("python3");
    let mounts = succeed(python.args(["-c", script]).arg(store.unwrap()));
    assert!(mounts.lines().all(|it| it.contains(" tmpfs ")), "{mounts}");
    let large = mounts.lines().filter(|line| line.contains(" /31"));
    assert!((1..=10).contains(&large.count()), "{mounts}");
}

#[test]
fn the_ca_stays_in_a_namespace_until_the_last_of_its_workloads_is_detached() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    let (bundle, later) = (stage.pki.path("public.pem"), stage.pki.path("later.pem"));
    fs::copy(&bundle, &later).unwrap();
    let weir = stage.weir("--admin", &stage.pki.path("weir.sock"));
    let first = Tenant::attach(&stage, &weir, &bundle);
    let join = |bundle: &str| {
        let mut command = cgroup.command(&stage.host, "nsenter");
        command.arg(format!("--mount=/proc/{}/ns/mnt", first.process.pid()));
        Idler::start(command.args(["sleep", "600"]).env("SSL_CERT_FILE", bundle))
    };
    let second = join(&bundle);
    succeed(weir.client("attach").args(["--cgroup", cgroup.as_str()]));
    succeed(
        weir.client("detach")
            .args(["--cgroup", first.cgroup.as_str()]),
    );

    // Helpers take turns, so any undoing is over once a later visit is.
    let _third = join(&later);
    wait_until("it is visited", || stage.is_injected(&second.read(&later)));
    assert!(stage.is_injected(&second.read(&bundle)));
    succeed(weir.client("detach").args(["--cgroup", cgroup.as_str()]));
    wait_until("the CA is out", || copies(second.pid()).is_empty());
}

/// A workload that has a mount namespace of its own, and names a bundle.
struct Tenant {
    process: Idler,
    /// As the test reaches it.
    bundle: String,
    cgroup: Cgroup,
}

impl Tenant {
    fn attach(stage: &Stage, weir: &Weir, bundle: &str) -> Self {
        let cgroup = Cgroup::create();
        let process = stage.unshared(&cgroup, &format!("export SSL_CERT_FILE={bundle}"));
        succeed(weir.client("attach").args(["--cgroup", cgroup.as_str()]));
        Self {
            bundle: format!("/proc/{}/root{bundle}", process.pid()),
            process,
            cgroup,
        }
    }

    fn read(&self) -> String {
        fs::read_to_string(&self.bundle).unwrap()
    }

    /// When its copy was made. Each attach takes longer than a tick of that clock.
    fn written(&self) -> std::time::SystemTime {
        fs::metadata(&self.bundle).unwrap().modified().unwrap()
    }
}
