//! `weir detach`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::attach::{change, say};
use super::options::{Selection, TARGETS};
use super::proxy::block_on;
use crate::capture::{Host, Leftover, Pins, Selector};
use crate::error::Error;
use crate::output::admin::Targets;
use crate::output::admin::client::{Address, encode};

/// Let go of workloads, whether a running Weir has them or --fail-closed has left them pinned
///
/// Their new connections go direct, and open ones finish through Weir, which keeps running.
#[derive(Args)]
#[command(group = ArgGroup::new(TARGETS).multiple(true).required(true), after_help = EXAMPLES)]
#[command(mut_arg("container", |it| it.help("A container, by id, id prefix or name")))]
#[command(mut_arg("cgroup", |it| it.help("A cgroup v2 directory")))]
#[command(mut_arg("pid", |it| it.help("The cgroup that a process is in")))]
pub(super) struct Detach {
    /// A workload, by the id or the name that its events have
    #[arg(group = TARGETS)]
    workload: Vec<String>,

    /// Every workload of this --state-dir, which leaves none of its pins
    #[arg(long, group = TARGETS, conflicts_with_all = ["workload", "container", "cgroup", "pid"])]
    all: bool,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    address: Address,
}

impl Detach {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        let pins = Pins::of(&self.address.state_dir)?;
        if self.all {
            return detach_all(&self.address, &pins);
        }
        let mut targets = Targets {
            workloads: self.workload,
            ..self.selection.into_targets()?
        };
        // Whoever may not read the pins may still ask a running Weir.
        let mut leftovers = pins.leftovers().unwrap_or_default();
        let named = take_pinned(&mut targets, &leftovers)?;
        leftovers.retain(|leftover| named.contains(&leftover.cgroup()));
        // That Weir may refuse, and then nothing has changed.
        ask(&self.address, &targets)?;
        remove(&leftovers)
    }
}

fn detach_all(address: &Address, pins: &Pins) -> Result<ExitCode, Error> {
    let leftovers = pins.leftovers()?;
    remove(&leftovers)?;
    let list = || -> Result<_, Error> {
        let mut workloads = block_on(captured(address))?;
        // A Weir that is draining still lists those that it has left pinned.
        workloads.retain(|id| leftovers.iter().all(|leftover| leftover.id() != *id));
        Ok(Targets {
            workloads,
            ..Targets::default()
        })
    };
    if address.is_served() {
        let mut targets = list()?;
        // One that has just ended fails the request for all.
        while let Err(error) = ask(address, &targets) {
            let asked = std::mem::replace(&mut targets, list()?).workloads;
            if asked == targets.workloads {
                return Err(error);
            }
        }
    }
    if pins.exist()? {
        return Err(
            Error::new("a running Weir still has pins of this --state-dir")
                .help("give the --admin that it has, or stop it and run this again"),
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// The ids of the running Weir's cgroups.
async fn captured(address: &Address) -> Result<Vec<String>, Error> {
    let (mut ids, mut query) = (Vec::new(), String::new());
    loop {
        let Listed { workloads, next } = address.json(&format!("/v1/workloads{query}")).await?;
        let captured = workloads.into_iter().filter(|it| it.cgroup.is_some());
        ids.extend(captured.map(|it| it.id));
        match next {
            Some(next) => query = format!("?after={}", encode(&next)),
            None => return Ok(ids),
        }
    }
}

/// Takes out of `targets` those that name a leftover, and gives their cgroups.
fn take_pinned(targets: &mut Targets, leftovers: &[Leftover]) -> Result<Vec<u64>, Error> {
    let mut named = Vec::new();
    if leftovers.is_empty() {
        return Ok(named);
    }
    let host = Host::prepare()?;
    let mut take = |selector| {
        let paths = Selector::locate(&[selector], &host).unwrap_or_default();
        let cgroup = paths
            .first()
            .and_then(|path| Some(path.metadata().ok()?.ino()));
        let cgroup = cgroup.filter(|&id| leftovers.iter().any(|it| it.cgroup() == id));
        named.extend(cgroup);
        cgroup.is_some()
    };
    (targets.containers).retain(|name| !take(Selector::Container(name.clone())));
    (targets.cgroups).retain(|path| !take(Selector::Cgroup(path.clone())));
    (targets.pids).retain(|&pid| !take(Selector::Pid(pid)));
    for name in std::mem::take(&mut targets.workloads) {
        match called(&name, leftovers)? {
            Some(cgroup) => named.push(cgroup),
            None => targets.workloads.push(name),
        }
    }
    Ok(named)
}

/// The cgroup of the leftover with this id, or else with this name.
fn called(name: &str, leftovers: &[Leftover]) -> Result<Option<u64>, Error> {
    if let Some(leftover) = leftovers.iter().find(|it| it.id() == name) {
        return Ok(Some(leftover.cgroup()));
    }
    let named = leftovers.iter().filter(|it| it.name() == name);
    let ids: BTreeMap<_, _> = named.map(|it| (it.cgroup(), it.id())).collect();
    if ids.len() > 1 {
        let ids = Vec::from_iter(ids.into_values()).join(", ");
        return Err(
            Error::new(format!("several pinned workloads are called `{name}`"))
                .help(format!("give one of their ids: {ids}")),
        );
    }
    Ok(ids.into_keys().next())
}

/// Has the running Weir detach `targets`, if there are any.
fn ask(address: &Address, targets: &Targets) -> Result<(), Error> {
    let Targets {
        containers,
        cgroups,
        pids,
        workloads,
        ..
    } = targets;
    if containers.len() + cgroups.len() + pids.len() + workloads.len() > 0 {
        change(address, "/v1/detach", targets, DETACHED)?;
    }
    Ok(())
}

fn remove(leftovers: &[Leftover]) -> Result<ExitCode, Error> {
    leftovers.iter().try_for_each(Leftover::remove)?;
    // Several Weirs may have pinned one workload.
    let names = leftovers.iter().map(|it| (it.id(), it.name()));
    for (id, name) in BTreeMap::from_iter(names) {
        say(name, &id, DETACHED);
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Deserialize)]
struct Listed {
    workloads: Vec<Workload>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Workload {
    id: String,
    /// Absent if it has only used a listener.
    cgroup: Option<IgnoredAny>,
}

const DETACHED: &str = "detached";

const EXAMPLES: &str = "\
Examples:
  sudo weir detach --container my-agent
  sudo weir detach agent.service
  sudo weir detach --all";
