//! `cargo xtask bench`: Weir beside other proxies, in interleaved rounds, as Markdown tables.

mod certificates;
mod node;
mod proxies;
mod rows;

use std::fs;

use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use weir_tests::{Course, Protocol, succeed};

use self::certificates::Certificates;
use self::proxies::{Layer, Proxy};
use self::rows::{CLEARTEXT, SCALES, TLS, Target};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// How many times each figure is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Measure Weir alone, as for a profile
    #[arg(long)]
    alone: bool,
    /// Only the rows whose name contains this, such as "cleartext", "HTTPS", "streams" or "HTTP/2: bulk"
    #[arg(default_value = "")]
    filter: String,
}

const PROXY_CORE: &str = "0";
const LOAD_CORE: &str = "1";

fn main() {
    let options = Options::parse();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on open files");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raise the limit on open files");
    for protocol in Protocol::value_variants() {
        compare(&options, *protocol);
    }
    scale(&options);
    node::measure(&options.filter);
    if "at rest".contains(&options.filter) {
        rest(&options);
    }
}

fn compare(options: &Options, protocol: Protocol) {
    let is_tls = protocol != Protocol::Cleartext;
    let is_picked = |name| format!("{}: {name}", protocol.name()).contains(&options.filter);
    let rows = if is_tls { TLS } else { CLEARTEXT };
    let rows: Vec<_> = rows.iter().filter(|row| is_picked(row.0)).collect();
    if rows.is_empty() {
        return;
    }
    let proxies = if options.alone {
        vec![Proxy::Weir]
    } else {
        Proxy::available(protocol)
    };
    let names: Vec<_> = proxies.iter().map(|proxy| proxy.name()).collect();
    println!(
        "| Workload, {} | Measure | {} | Weir ÷ best | Target |",
        protocol.name(),
        names.join(" | ")
    );
    println!("{}|", "|---".repeat(proxies.len() + 4));
    for (name, layer, workload, measures) in rows {
        // Memory hardly varies, and thousands of handshakes take long.
        let rounds = if is_tls && workload.starts_with("open") {
            1
        } else {
            options.rounds
        };
        let mut figures = vec![Vec::new(); proxies.len()];
        for round in 0..usize::from(rounds) {
            // Each round begins with another proxy, so that none always follows the same one.
            for index in (0..proxies.len()).map(|turn| (turn + round) % proxies.len()) {
                figures[index].push(measure(proxies[index], protocol, *layer, workload));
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
    println!();
}

fn scale(options: &Options) {
    let scales: Vec<_> = SCALES
        .iter()
        .filter(|scale| scale.0.contains(&options.filter))
        .collect();
    if scales.is_empty() {
        return;
    }
    println!("| Weir at ten times the size of | Usual | Ten times | Ratio |\n|---|---|---|---|");
    for (name, key, workloads) in scales {
        let rounds = (0..options.rounds).map(|_| {
            workloads
                .map(|workload| measure(Proxy::Weir, Protocol::Cleartext, Layer::Http, workload))
        });
        let (usual, large): (Vec<_>, Vec<_>) = rounds.map(Into::into).unzip();
        let (usual, large) = (median_of(&usual, key), median_of(&large, key));
        println!(
            "| {name} | {} | {} | {:.1} |",
            rounded(usual),
            rounded(large),
            large / usual
        );
    }
    println!();
}

fn rest(options: &Options) {
    let start = |_| {
        let course = Course::create();
        let (weir, ready) = course.weir(PROXY_CORE, &[]);
        (
            weir.process().resident() as f64 / f64::from(1 << 20),
            ready.as_secs_f64() * 1e3,
        )
    };
    let (memory, ready) = (0..options.rounds).map(start).unzip();
    println!(
        "Weir at rest: {} MiB resident, ready in {} ms.",
        rounded(median(memory)),
        rounded(median(ready))
    );
}

/// One workload through a fresh proxy in a fresh network.
fn measure(proxy: Proxy, protocol: Protocol, layer: Layer, workload: &str) -> Value {
    let course = Course::create();
    let certificates = protocol.alpn().map(|_| Certificates::create(&course));
    let authority = certificates.as_ref().map(|made| made.authority.as_path());
    let (running, address) = proxy.start(&course, protocol, layer, authority);
    let mut load = course.load(LOAD_CORE, &running);
    load.args([
        format!("--listen={}", Course::server(0)),
        format!("--connect={address}"),
        format!("--protocol={}", protocol.name()),
    ]);
    if let Some(Certificates {
        authority,
        identity,
    }) = certificates
    {
        load.arg("--identity").arg(identity);
        load.arg("--trust").arg(proxy.authority(&course, authority));
    }
    let figures = succeed(load.args(workload.split(' ')));
    if proxy == Proxy::Weir {
        check_log(
            &fs::read_to_string(course.log()).expect("read Weir's log"),
            protocol,
            workload,
        );
    }
    serde_json::from_str(&figures).expect("`load` prints JSON")
}

/// A figure counts only if Weir did all its work for it.
fn check_log(log: &str, protocol: Protocol, workload: &str) {
    // Weir still runs, and may be in the middle of a line.
    let lines = log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    for line in lines {
        let has = |sign| line.contains(sign);
        let is_wrong = has(r#""type":"dropped""#)
            || has(r#""type":"uncovered""#)
            || has(r#""uninspected""#)
            || (has(r#""protocol":"http""#) && !workload.starts_with("download"))
            || (has(r#""type":"connection""#) && has(INTERCEPTED) != protocol.alpn().is_some());
        assert!(!is_wrong, "Weir's log of `{workload}` has {line}");
    }
    let work = match workload.split(' ').next() {
        Some("calls") => r#""tool":"search""#,
        Some("bulk") => r#""outcome":"tunnel""#,
        Some("download") => r#""path":"/file""#,
        _ if workload.contains("--tool-call") => r#""write_file""#,
        _ => r#""model":"bench-model""#,
    };
    for sign in protocol
        .alpn()
        .map(|_| INTERCEPTED)
        .into_iter()
        .chain([work])
    {
        assert!(
            log.contains(sign),
            "Weir's log of `{workload}` lacks {sign}"
        );
    }
}

const INTERCEPTED: &str = r#""intercepted":true"#;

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
