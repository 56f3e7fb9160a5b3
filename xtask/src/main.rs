//! Builds, runs and tests Weir. Cargo always runs as the user; only what it built runs as root.

mod command;
mod demo;
mod ebpf;
mod measure;
mod run;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, runs and tests Weir")]
enum Task {
    /// Build Weir and run `weir run` as root
    Run(run::Options),
    /// Show the events of a small agent, in network namespaces of its own
    Demo(demo::Options),
    /// Install what the tests need, and run them
    Test(test::Options),
    /// Boot the oldest supported kernel, and test Weir there and on Kubernetes
    TestVm(vm::Options),
    /// Set up the eBPF toolchain, and rebuild the committed objects
    BuildEbpf(ebpf::Options),
    /// Run the MCP conformance suite, direct and through Weir, and compare
    Conformance,
    /// Measure Weir beside nginx and HAProxy
    Bench(measure::Options),
    /// Abuse Weir for some minutes, and check that it leaks nothing
    Soak,
}

fn main() -> ExitCode {
    let done = match Task::parse() {
        Task::Run(options) => run::run(&options),
        Task::Demo(options) => demo::run(&options),
        Task::Test(options) => test::run(&options),
        Task::TestVm(options) => vm::run(&options),
        Task::BuildEbpf(options) => ebpf::run(&options),
        Task::Conformance => test::conformance(),
        Task::Bench(options) => measure::run("bench", &options.arguments),
        Task::Soak => measure::run("soak", &[]),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
