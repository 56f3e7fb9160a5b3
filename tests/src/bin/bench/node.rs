//! One Weir with a node's worth of workloads: how long each takes to attach, and what it costs.

use std::fs;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use weir_tests::{Cgroup, Namespace, Pki, Process, Weir, is_proxied, succeed, wait_until};

use crate::{median, rounded};

const NAME: &str = "250 workloads";

pub(crate) fn measure(filter: &str) {
    let is_picked = |mode: &Mode| format!("{NAME}: {}", mode.name()).contains(filter);
    let modes = [Mode::Outbound, Mode::Inbound, Mode::Trust];
    let modes: Vec<_> = modes.into_iter().filter(is_picked).collect();
    if modes.is_empty() {
        return;
    }
    println!(
        "| {NAME} | Attach, median ms | Worst | All at start, ms each | Weir, KiB each | \
         Kernel, KiB each | Descriptors each | CPU, %: asleep, awake | Left: descriptors, threads, KiB each |"
    );
    println!("{}|", "|---".repeat(9));
    let node = Node::create();
    for mode in modes {
        println!("| {} | {} |", mode.name(), node.row(mode).join(" | "));
    }
    println!();
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Outbound,
    Inbound,
    Trust,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::Outbound => "outbound",
            Self::Inbound => "with --inbound",
            Self::Trust => "with --inject-trust",
        }
    }
}

struct Node {
    /// The first loads the programs, and is not counted.
    workloads: Vec<Workload>,
    host: Namespace,
    pki: Pki,
    _parent: Cgroup,
}

impl Node {
    fn create() -> Self {
        let (parent, pki) = (Cgroup::create(), Pki::create());
        // A small image: a shell, its libraries and this machine's root certificates.
        let image = pki.path("image");
        let script = format!(
            "mkdir -p $0/old $0/proc; programs='/usr/bin/bash /usr/bin/umount'
            cp -L --parents $programs $(ldd $programs | grep -o '/[^ ]*[.]so[^ ]*' | sort -u) {SYSTEM_ROOTS} $0"
        );
        succeed(Command::new("sh").args(["-ec", &script, &image]));
        let start = |index: usize| Workload::start(parent.child(&index.to_string()), &image);
        Self {
            workloads: (0..=COUNT).map(start).collect(),
            host: Namespace::create(),
            pki,
            _parent: parent,
        }
    }

    fn row(&self, mode: Mode) -> Vec<String> {
        let (first, counted) = self.workloads.split_at(1);
        let mut weir = self.weir(mode, first);
        Self::prove(mode, &weir, first);
        let before = Usage::settled(&weir);

        let ports: &[u16] = if mode == Mode::Inbound { &[PORT] } else { &[] };
        let attach = |workload: &Workload| {
            let body = json!({"cgroups": [workload.cgroup.path()], "inbound": ports}).to_string();
            let start = Instant::now();
            let (status, answer) = weir.post("/v1/attach", &body);
            assert_eq!(status, 200, "{answer}");
            start.elapsed().as_secs_f64() * 1e3
        };
        let times: Vec<_> = counted.iter().map(attach).collect();
        Self::prove(mode, &weir, counted);
        let attached = Usage::settled(&weir);

        let asleep = busy_share(&weir, || {});
        let awake = busy_share(&weir, || counted.iter().for_each(Workload::wake));

        let cgroups: Vec<_> = counted.iter().map(|it| it.cgroup.path()).collect();
        let (status, answer) = weir.post("/v1/detach", &json!({"cgroups": cgroups}).to_string());
        assert_eq!(status, 200, "{answer}");
        let left = Usage::settled(&weir);
        assert!(weir.stop().success());
        let uncovered = weir.log().into_iter().find(|it| it["type"] == "uncovered");
        assert_eq!(uncovered, None);

        let start = Instant::now();
        let mut weir = self.weir(mode, counted);
        let at_start = start.elapsed().as_secs_f64() * 1e3;
        Self::prove(mode, &weir, counted);
        assert!(weir.stop().success());

        let each = |total: f64| rounded(total / COUNT as f64);
        vec![
            rounded(median(times.clone())),
            rounded(times.into_iter().fold(0.0, f64::max)),
            each(at_start),
            each(attached.resident - before.resident),
            each(attached.kernel - before.kernel),
            each(attached.descriptors - before.descriptors),
            format!("{}, {}", rounded(asleep * 100.0), rounded(awake * 100.0)),
            format!(
                "{}, {}, {}",
                left.descriptors - before.descriptors,
                left.threads - before.threads,
                each(left.resident + left.kernel - before.resident - before.kernel),
            ),
        ]
    }

    fn weir(&self, mode: Mode, workloads: &[Workload]) -> Weir {
        let target = |it: &Workload| format!("--cgroup={}", it.cgroup.as_str());
        let mut arguments: Vec<_> = workloads.iter().map(target).collect();
        match mode {
            Mode::Outbound => {}
            Mode::Inbound => arguments.push(format!("--inbound={PORT}")),
            Mode::Trust => {
                arguments.extend(self.pki.options("intercept: [api.test], trust: inject"));
            }
        }
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        Weir::run(&self.host, &arguments)
    }

    /// A figure counts only if each of `workloads` is covered.
    fn prove(mode: Mode, weir: &Weir, workloads: &[Workload]) {
        for workload in workloads {
            workload.connect();
            match mode {
                Mode::Outbound => {}
                Mode::Inbound => assert!(workload.is_steered(), "a caller went direct"),
                Mode::Trust => assert!(workload.has_another_root(), "trust is not injected"),
            }
            let name = workload
                .cgroup
                .path()
                .file_name()
                .and_then(|it| it.to_str());
            weir.event_where("connection", |event| {
                event["workload"]["name"].as_str() == name && event["direction"] == "outbound"
            });
        }
    }
}

/// How much of a core Weir takes with no traffic, while `step` is done twice a second.
fn busy_share(weir: &Weir, step: impl Fn()) -> f64 {
    let (cpu, start) = (Process(weir.pid()).cpu(), Instant::now());
    while start.elapsed() < IDLE {
        step();
        sleep(Duration::from_millis(500));
    }
    (Process(weir.pid()).cpu() - cpu).div_duration_f64(start.elapsed())
}

/// A process with a cgroup, a network namespace and a mount namespace of its own.
struct Workload {
    process: Child,
    /// At its inbound port.
    app: TcpListener,
    /// What it connects to.
    server: TcpListener,
    namespace: Namespace,
    cgroup: Cgroup,
}

impl Workload {
    fn start(cgroup: Cgroup, image: &str) -> Self {
        let namespace = Namespace::create();
        namespace.ip(&format!("address add {ADDRESS} dev lo"));
        let app = namespace.run(|| TcpListener::bind((ADDRESS, PORT)));
        let script = r#"mount --bind $0 $0; cd $0; mount --rbind /proc proc; pivot_root . old
            /usr/bin/umount -nl old; exec /usr/bin/bash --norc -c "$1""#;
        let mut command = cgroup.command(&namespace, "unshare");
        command.args(["--mount", "sh", "-ec", script, image]);
        command.arg(format!(
            "while read port; do [ -z \"$port\" ] || true <>/dev/tcp/{ADDRESS}/$port; done"
        ));
        let process = command.stdin(Stdio::piped()).spawn().expect("start it");
        let name = format!("/proc/{}/comm", process.id());
        wait_until("the workload idles", || {
            fs::read(&name).is_ok_and(|name| name == b"bash\n")
        });
        Self {
            process,
            app: app.expect("listen"),
            server: namespace.listen(ADDRESS),
            namespace,
            cgroup,
        }
    }

    fn connect(&self) {
        let port = self.server.local_addr().expect("it is bound").port();
        let mut orders = self.process.stdin.as_ref().expect("it is piped");
        writeln!(orders, "{port}").expect("tell it to connect");
        self.server.accept().expect("accept");
    }

    /// Has it run for a moment, as a process with a timer does.
    fn wake(&self) {
        writeln!(self.process.stdin.as_ref().expect("it is piped")).expect("wake it");
    }

    fn is_steered(&self) -> bool {
        let caller = self.namespace.run(|| TcpStream::connect((ADDRESS, PORT)));
        let caller = caller.expect("call");
        is_proxied(&caller, &self.app.accept().expect("accept").0)
    }

    fn has_another_root(&self) -> bool {
        let inside = format!("/proc/{}/root{SYSTEM_ROOTS}", self.process.id());
        let length = |path: &str| fs::metadata(path).expect("it is there").len();
        length(&inside) > length(SYSTEM_ROOTS)
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Memory is in KiB.
struct Usage {
    resident: f64,
    /// The whole machine's, since not all that a link or a map costs is charged to anyone.
    kernel: f64,
    descriptors: f64,
    threads: f64,
}

impl Usage {
    fn settled(weir: &Weir) -> Self {
        sleep(SETTLE);
        let memory = fs::read_to_string("/proc/meminfo").expect("read the machine's memory");
        let kibibytes = |line: &str| {
            let (name, value) = line.strip_suffix(" kB")?.split_once(':')?;
            KERNEL
                .contains(&name)
                .then(|| value.trim().parse::<f64>().ok())?
        };
        let threads = fs::read_dir(format!("/proc/{}/task", weir.pid()));
        Self {
            resident: Process(weir.pid()).resident() as f64 / 1024.0,
            kernel: memory.lines().filter_map(kibibytes).sum(),
            descriptors: weir.descriptors() as f64,
            threads: threads.expect("Weir is running").count() as f64,
        }
    }
}

const COUNT: usize = 250;
const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const PORT: u16 = 8080;
const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Where maps, programs, links, sockets, threads' stacks and the copies of bundles are.
const KERNEL: [&str; 5] = ["Slab", "Percpu", "VmallocUsed", "PageTables", "Shmem"];

/// Time for Weir and the kernel to give back what they have freed.
const SETTLE: Duration = Duration::from_secs(5);

/// Long enough for the slowest of Weir's rounds.
const IDLE: Duration = Duration::from_secs(10);
