//! `cargo xtask bench`: Weir beside other proxies, in interleaved rounds, as Markdown tables.

mod proxies;

use std::fs;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use weir_tests::{Course, succeed};

use self::proxies::Layer::{self, Http, Tcp};
use self::proxies::Proxy;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// How many times each figure is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Measure Weir alone, as for a profile
    #[arg(long)]
    alone: bool,
    /// Only the rows whose name contains this
    #[arg(default_value = "")]
    filter: String,
}

/// A workload's name, how the other proxies take it, its arguments to `load`, and its measures.
type Row = (&'static str, Layer, &'static str, &'static [Measure]);

/// Its name, its key among `load`'s figures, and the most that Weir may have.
type Measure = (&'static str, &'static str, Target);

enum Target {
    /// Times the better of nginx and HAProxy.
    Ratio(f64),
    Kibibytes(f64),
    /// The row is there to explain another.
    None,
}

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("MCP call, 32 connections", Http, "calls 32 40000", &[("CPU a request, µs", "cpu", Target::Ratio(1.2))]),
    ("MCP call, 1 connection", Http, "calls 1 10000", &[("p50, µs", "p50", Target::Ratio(1.2))]),
    ("MCP call, a new connection each", Http, "calls 32 10000 --reconnect", &[("CPU a request, µs", "cpu", Target::Ratio(1.75))]),
    ("the same, the others as TCP relays, which cannot pool", Tcp, "calls 32 10000 --reconnect", &[("CPU a request, µs", "cpu", Target::None)]),
    ("500 streams at 50 frames/s", Http, "streams 500 --frames=100 --every=20000",
        &[("CPU a frame, µs", "cpu", Target::Ratio(1.2)), ("p99 delay, µs", "p99", Target::Ratio(1.3))]),
    ("16 streams, 64 frames a write", Http, "streams 16 --frames=96000 --burst=64", &[("CPU a frame, µs", "cpu", Target::Ratio(3.0))]),
    ("5,000 open streams", Http, "open 5000 --frames=1", &[("memory each, KiB", "memory", Target::Kibibytes(30.0))]),
    ("2,000 open streams, after a 64 KiB prompt and 200 frames", Http, "open 2000 --prompt=65536 --frames=200 --burst=20",
        &[("memory each, KiB", "memory", Target::Kibibytes(40.0))]),
    ("opaque bulk", Tcp, "bulk 2048", &[("CPU a MiB, µs", "cpu", Target::Ratio(1.25))]),
];

/// What grows, the measure's key, and the workloads at the usual size and at ten times that.
#[rustfmt::skip]
const SCALES: &[(&str, &str, [&str; 2])] = &[
    ("a frame, from 280 B: CPU, µs", "cpu",
        ["streams 16 --frames=32000 --burst=64", "streams 16 --frames=6400 --burst=64 --padding=2540"]),
    ("a frame in 1 KiB pieces, from 100 KiB: CPU, µs", "cpu",
        ["streams 1 --frames=100 --piece=1024 --padding=104600", "streams 1 --frames=10 --piece=1024 --padding=1048300"]),
    ("a prompt, from 64 KiB: CPU, µs", "cpu",
        ["streams 4 --repeat=1000 --frames=1 --prompt=65536", "streams 4 --repeat=100 --frames=1 --prompt=655360"]),
    ("streams at 5 frames/s, from 500: CPU a frame, µs", "cpu",
        ["streams 500 --frames=15 --every=200000", "streams 5000 --frames=15 --every=200000"]),
    ("open streams, from 500: memory each, KiB", "memory", ["open 500 --frames=1", "open 5000 --frames=1"]),
];

const PROXY_CORE: &str = "0";
const LOAD_CORE: &str = "1";

fn main() {
    let options = Options::parse();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on open files");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raise the limit on open files");
    compare(&options);
    scale(&options);
    if "at rest".contains(&options.filter) {
        rest(&options);
    }
}

fn compare(options: &Options) {
    let proxies = if options.alone {
        vec![Proxy::Weir]
    } else {
        Proxy::available()
    };
    let names: Vec<_> = proxies.iter().map(|proxy| proxy.name()).collect();
    println!(
        "| Workload | Measure | {} | Weir ÷ best | Target |",
        names.join(" | ")
    );
    println!("{}|", "|---".repeat(proxies.len() + 4));
    for (name, layer, workload, measures) in
        ROWS.iter().filter(|row| row.0.contains(&options.filter))
    {
        let mut figures = vec![Vec::new(); proxies.len()];
        for round in 0..usize::from(options.rounds) {
            // Each round begins with another proxy, so that none always follows the same one.
            for index in (0..proxies.len()).map(|turn| (turn + round) % proxies.len()) {
                figures[index].push(measure(proxies[index], *layer, workload));
            }
        }
        for (measure, key, target) in *measures {
            let medians: Vec<_> = figures
                .iter()
                .map(|rounds| median_of(rounds, key))
                .collect();
            let is_rival =
                |(proxy, _): &(&Proxy, &f64)| matches!(proxy, Proxy::Nginx | Proxy::Haproxy);
            let rivals = proxies.iter().zip(&medians).filter(is_rival);
            let ratio = medians[0] / rivals.map(|(_, median)| *median).fold(f64::NAN, f64::min);
            let judge = |is_met| if is_met { "met" } else { "missed" };
            let judged = match *target {
                _ if ratio.is_nan() => "|".to_owned(),
                Target::Ratio(most) => format!("{ratio:.2} | ≤ {most}×: {}", judge(ratio <= most)),
                Target::Kibibytes(most) => {
                    format!("{ratio:.2} | ≤ {most} KiB: {}", judge(medians[0] <= most))
                }
                Target::None => format!("{ratio:.2} |"),
            };
            let cells: Vec<_> = medians.iter().copied().map(rounded).collect();
            println!("| {name} | {measure} | {} | {judged} |", cells.join(" | "));
        }
    }
}

fn scale(options: &Options) {
    println!("\n| Weir at ten times the size of | Usual | Ten times | Ratio |\n|---|---|---|---|");
    for (name, key, workloads) in SCALES
        .iter()
        .filter(|scale| scale.0.contains(&options.filter))
    {
        let rounds = (0..options.rounds)
            .map(|_| workloads.map(|workload| measure(Proxy::Weir, Http, workload)));
        let (usual, large): (Vec<_>, Vec<_>) = rounds.map(Into::into).unzip();
        let (usual, large) = (median_of(&usual, key), median_of(&large, key));
        println!(
            "| {name} | {} | {} | {:.1} |",
            rounded(usual),
            rounded(large),
            large / usual
        );
    }
}

fn rest(options: &Options) {
    let start = |_| {
        let course = Course::create();
        let (weir, ready) = course.weir(PROXY_CORE);
        (
            weir.process().resident() as f64 / f64::from(1 << 20),
            ready.as_secs_f64() * 1e3,
        )
    };
    let (memory, ready) = (0..options.rounds).map(start).unzip();
    println!(
        "\nWeir at rest: {} MiB resident, ready in {} ms.",
        rounded(median(memory)),
        rounded(median(ready))
    );
}

/// One workload through a fresh proxy in a fresh network.
fn measure(proxy: Proxy, layer: Layer, workload: &str) -> Value {
    let course = Course::create();

    let (running, address) = proxy.start(&course, layer);
    let mut load = course.load(LOAD_CORE, &running);
    load.args([
        format!("--listen={}", Course::server(0)),
        format!("--connect={address}"),
    ]);
    let figures = succeed(load.args(workload.split(' ')));
    if proxy == Proxy::Weir {
        check_log(
            &fs::read_to_string(course.log()).expect("read Weir's log"),
            workload,
        );
    }
    serde_json::from_str(&figures).expect("`load` prints JSON")
}

/// A figure counts only if Weir did all its work for it.
fn check_log(log: &str, workload: &str) {
    for sign in [
        r#""type":"dropped""#,
        r#""type":"uncovered""#,
        r#""uninspected""#,
        r#""protocol":"http""#,
    ] {
        assert!(!log.contains(sign), "Weir's log of `{workload}` has {sign}");
    }
    let sign = match workload.split(' ').next() {
        Some("calls") => r#""tool":"search""#,
        Some("bulk") => r#""outcome":"tunnel""#,
        _ => r#""model":"bench-model""#,
    };
    assert!(
        log.contains(sign),
        "Weir's log of `{workload}` lacks {sign}"
    );
}

fn median_of(rounds: &[Value], key: &str) -> f64 {
    median(
        rounds
            .iter()
            .map(|figures| figures[key].as_f64().expect("it was measured"))
            .collect(),
    )
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
