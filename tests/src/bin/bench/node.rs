//! One Weir with a node's worth of workloads: how long each takes to attach, and what it costs.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use weir_tests::{Agent, Cgroup, Namespace, PATIENCE, Pki, Process, Weir, is_proxied, wait_until};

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
         Kernel, KiB each | Descriptors each | Idle CPU, % | Left: descriptors, threads, KiB each |"
    );
    println!("{}|", "|---".repeat(9));
    for mode in modes {
        println!(
            "| {} | {} |",
            mode.name(),
            Node::new(mode).row().join(" | ")
        );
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
    mode: Mode,
    /// The first loads the programs, and is not counted.
    workloads: Vec<Workload>,
    host: Namespace,
    pki: Pki,
    _parent: Cgroup,
}

impl Node {
    fn new(mode: Mode) -> Self {
        let (parent, pki) = (Cgroup::create(), Pki::create());
        let start = |index: usize| Workload::start(parent.child(&index.to_string()), &pki);
        Self {
            mode,
            workloads: (0..=COUNT).map(start).collect(),
            host: Namespace::create(),
            pki,
            _parent: parent,
        }
    }

    fn row(&self) -> Vec<String> {
        let (first, counted) = self.workloads.split_first().expect("there are some");
        let mut weir = self.weir(std::slice::from_ref(first));
        self.prove(first);
        let before = Usage::settled(&weir);

        let ports: &[u16] = if self.mode == Mode::Inbound {
            &[PORT]
        } else {
            &[]
        };
        let attach = |workload: &Workload| {
            let body = json!({"cgroups": [workload.cgroup.path()], "inbound": ports}).to_string();
            let start = Instant::now();
            let (status, answer) = weir.post("/v1/attach", &body);
            assert_eq!(status, 200, "{answer}");
            start.elapsed().as_secs_f64() * 1e3
        };
        let times: Vec<_> = counted.iter().map(attach).collect();
        counted.iter().for_each(|workload| self.prove(workload));
        let attached = Usage::settled(&weir);

        let cpu = Process(weir.pid()).cpu();
        sleep(IDLE);
        let idle = (Process(weir.pid()).cpu() - cpu).div_duration_f64(IDLE);

        let cgroups: Vec<_> = counted.iter().map(|it| it.cgroup.path()).collect();
        let (status, answer) = weir.post("/v1/detach", &json!({"cgroups": cgroups}).to_string());
        assert_eq!(status, 200, "{answer}");
        let left = Usage::settled(&weir);
        assert!(weir.stop().success());
        let uncovered = weir.log().into_iter().find(|it| it["type"] == "uncovered");
        assert_eq!(uncovered, None);

        let start = Instant::now();
        let mut weir = self.weir(counted);
        let at_start = start.elapsed().as_secs_f64() * 1e3;
        counted.iter().for_each(|workload| self.prove(workload));
        assert!(weir.stop().success());

        let each = |total: f64| rounded(total / COUNT as f64);
        vec![
            rounded(median(times.clone())),
            rounded(times.into_iter().fold(0.0, f64::max)),
            each(at_start),
            each(attached.resident - before.resident),
            each(attached.kernel - before.kernel),
            each(attached.descriptors - before.descriptors),
            rounded(idle * 100.0),
            format!(
                "{}, {}, {}",
                left.descriptors - before.descriptors,
                left.threads - before.threads,
                each(left.resident + left.kernel - before.resident - before.kernel),
            ),
        ]
    }

    fn weir(&self, workloads: &[Workload]) -> Weir {
        let target = |it: &Workload| format!("--cgroup={}", it.cgroup.as_str());
        let mut arguments: Vec<_> = workloads.iter().map(target).collect();
        match self.mode {
            Mode::Outbound => {}
            Mode::Inbound => arguments.push(format!("--inbound={PORT}")),
            Mode::Trust => {
                arguments.extend(self.pki.options("intercept: [api.test], trust: inject"));
            }
        }
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        Weir::run(&self.host, &arguments)
    }

    /// A figure counts only if the workload is covered.
    fn prove(&self, workload: &Workload) {
        let server = workload.namespace.listen(ADDRESS);
        let agent = Agent::start(&workload.cgroup, &workload.namespace);
        let client = agent.connect(server.local_addr().expect("it is bound"));
        assert_proxied(client.expect("connect"), server.accept().expect("accept").0);
        match self.mode {
            Mode::Outbound => {}
            Mode::Inbound => {
                let address = SocketAddr::new(ADDRESS, PORT);
                let caller = workload.namespace.run(|| TcpStream::connect(address));
                let accepted = workload.app.accept().expect("accept").0;
                assert_proxied(caller.expect("call"), accepted);
            }
            Mode::Trust => {
                let path = format!("/proc/{}/root{SYSTEM_ROOTS}", workload.process.id());
                let length = |path: &Path| fs::metadata(path).expect("it is there").len();
                assert!(length(path.as_ref()) > length(SYSTEM_ROOTS.as_ref()));
            }
        }
    }
}

/// A process with a cgroup, a network namespace and a mount namespace of its own.
struct Workload {
    process: Child,
    app: std::net::TcpListener,
    namespace: Namespace,
    cgroup: Cgroup,
}

impl Workload {
    fn start(cgroup: Cgroup, pki: &Pki) -> Self {
        let namespace = Namespace::create();
        namespace.ip(&format!("address add {ADDRESS} dev lo"));
        let app = namespace.run(|| std::net::TcpListener::bind((ADDRESS, PORT)));
        // Its root is small, like an image's, with this machine's programs and root certificates.
        let script = format!(
            "mkdir -p $0; mount -t tmpfs root $0; cd $0; mkdir -p usr old etc/ssl/certs
            ln -s usr/bin usr/lib usr/lib64 .; mount -r --bind /usr usr
            cp {SYSTEM_ROOTS} .{SYSTEM_ROOTS}; pivot_root . old; mkdir proc; mount --rbind old/proc proc
            umount -l old; exec env -i /usr/bin/sleep 3600"
        );
        let mut command = cgroup.command(&namespace, "unshare");
        command.args(["--mount", "sh", "-ec", &script, &pki.path("root")]);
        let process = command.stdin(Stdio::null()).spawn().expect("start it");
        let name = format!("/proc/{}/comm", process.id());
        wait_until("the workload idles", || {
            fs::read(&name).is_ok_and(|name| name == b"sleep\n")
        });
        Self {
            process,
            app: app.expect("listen"),
            namespace,
            cgroup,
        }
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn assert_proxied(mut client: TcpStream, mut server: TcpStream) {
    server.set_read_timeout(Some(PATIENCE)).expect("set it");
    client.write_all(&[0]).expect("send");
    server.read_exact(&mut [0]).expect("receive");
    assert!(is_proxied(&client, &server), "a connection went direct");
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
const IDLE: Duration = Duration::from_secs(5);
