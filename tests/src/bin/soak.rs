//! `cargo xtask soak`: abuse that is bounded, after which Weir must be as it was before.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use weir_tests::{Course, Running, succeed, wait_until};

/// Enough that 100,000 connections in TIME_WAIT leave the clients' namespace some ports.
const SERVERS: u16 = 8;

fn main() {
    let course = Course::create();
    let (weir, _) = course.weir(ANY_CORE, &[]);
    let soak = Soak { course, weir };

    println!("| After | Seconds | Peak memory, MiB | Memory, MiB | Descriptors | Map entries |");
    println!("|---|---|---|---|---|---|");
    let baseline = soak.phase("a warm-up", || soak.run("calls 32 3200"), None);
    let phase = |name, workload| soak.phase(name, || soak.run(workload), Some(baseline));
    phase("1,000 stalled readers", "stall 1000 45");
    // 38.5 million frames of about 280 bytes.
    phase("a 10 GiB stream", "streams 1 --frames=38500000 --burst=64");
    phase("a 2 GiB upload", "streams 1 --frames=1 --prompt=2147483648");
    phase("100,000 short connections", "calls 32 100000 --reconnect");
    soak.phase(
        "200 peers killed at random",
        || soak.kill_peers(200),
        Some(baseline),
    );
    soak.audit();
}

struct Soak {
    course: Course,
    weir: Running,
}

#[derive(Clone, Copy)]
struct Holdings {
    memory: u64,
    descriptors: usize,
    entries: usize,
}

impl Soak {
    fn phase(
        &self,
        name: &str,
        work: impl FnOnce() + Send,
        baseline: Option<Holdings>,
    ) -> Holdings {
        let (start, mut peak) = (Instant::now(), 0);
        std::thread::scope(|scope| {
            let work = scope.spawn(work);
            while !work.is_finished() {
                peak = peak.max(self.weir.process().resident());
                sleep(Duration::from_millis(100));
            }
        });
        let seconds = start.elapsed().as_secs();
        sleep(Duration::from_secs(3));
        if let Some(baseline) = baseline {
            wait_until(
                &format!("Weir is back at its baseline after {name}"),
                || {
                    let now = self.holdings();
                    now.descriptors <= baseline.descriptors + SPARE_PIPE
                        && now.entries <= baseline.entries
                        && now.memory <= baseline.memory + ALLOCATOR_SLACK
                },
            );
        }
        let now = self.holdings();
        let [peak, memory] = [peak, now.memory].map(|bytes| bytes as f64 / f64::from(1 << 20));
        println!(
            "| {name} | {seconds} | {peak:.1} | {memory:.1} | {} | {} |",
            now.descriptors, now.entries
        );
        now
    }

    fn load(&self, roles: &[&str], workload: &str) -> Command {
        let mut load = self.course.load(ANY_CORE, &self.weir);
        for role in roles {
            load.args((0..SERVERS).map(|index| format!("--{role}={}", Course::server(index))));
        }
        load.args(workload.split_terminator(' '));
        load
    }

    fn run(&self, workload: &str) {
        succeed(&mut self.load(&["listen", "connect"], workload));
    }

    fn kill_peers(&self, kills: usize) {
        let start = |index| match index {
            0 => Running::start(&mut self.load(&["listen"], "")),
            _ => Running::start(self.load(&["connect"], "mixed 120").stdout(Stdio::null())),
        };
        let mut peers: Vec<_> = (0..4).map(start).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..kills {
            sleep(Duration::from_millis(random.u64(..300)));
            let index = random.usize(..peers.len());
            let mut victim = peers.remove(index);
            assert!(
                matches!(victim.0.try_wait(), Ok(None)),
                "a peer saw wrong bytes"
            );
            drop(victim);
            peers.insert(index, start(index));
        }
    }

    fn holdings(&self) -> Holdings {
        let process = self.weir.process();
        let descriptors =
            fs::read_dir(format!("/proc/{}/fdinfo", process.0)).expect("Weir is running");
        let descriptors: Vec<_> = descriptors
            .flatten()
            .flat_map(|entry| fs::read_to_string(entry.path()))
            .collect();
        let field = |info: &str, name: &str| {
            Some(
                info.lines()
                    .find_map(|line| line.strip_prefix(name))?
                    .trim()
                    .to_owned(),
            )
        };
        // Plain and LRU hash maps: the others have a fixed size, or live and die with a socket.
        let hashes = descriptors
            .iter()
            .filter(|info| matches!(field(info, "map_type:").as_deref(), Some("1" | "9")));
        let ids: HashSet<_> = hashes.filter_map(|info| field(info, "map_id:")).collect();
        assert!(!ids.is_empty(), "Weir has maps");
        let entries = ids.iter().map(|id| {
            let dump = succeed(Command::new("bpftool").args(["--json", "map", "dump", "id", id]));
            serde_json::from_str::<Vec<Value>>(&dump)
                .expect("bpftool prints a list")
                .len()
        });
        Holdings {
            memory: process.resident(),
            descriptors: descriptors.len(),
            entries: entries.sum(),
        }
    }

    /// Checks that each `request` has exactly one `response`.
    fn audit(&self) {
        let (mut open, mut ends, mut connections) = (HashSet::new(), BTreeMap::new(), 0);
        for line in BufReader::new(File::open(self.course.log()).expect("open the log")).lines() {
            let event: Value =
                serde_json::from_str(&line.expect("read the log")).expect("an event");
            let exchange = event["exchange"].as_u64();
            match event["type"].as_str() {
                Some("request") => assert!(open.insert(exchange), "a second request: {event}"),
                Some("response") => {
                    assert!(open.remove(&exchange), "a response too many: {event}");
                    *ends.entry(event["end"].to_string()).or_insert(0) += 1;
                }
                Some("connection") => connections += 1,
                Some("dropped" | "uncovered") => panic!("{event}"),
                _ => {}
            }
        }
        assert!(open.is_empty(), "{} requests have no response", open.len());
        assert_eq!(ends.get("\"output_stalled\""), Some(&1000));
        println!("\n{connections} connections. Each request has one response:");
        for (end, count) in ends {
            println!("- {count} {}", end.replace('"', "`"));
        }
    }
}

const ANY_CORE: &str = "0-1023";

/// A thread that has spliced keeps one pipe.
const SPARE_PIPE: usize = 2;

/// Freed memory that the allocator keeps, and code that had not yet been paged in.
const ALLOCATOR_SLACK: u64 = 8 << 20;
