//! The process that works inside a workload's mount namespace: Weir's own executable, run again.
//!
//! It enters no other namespace, so the workload can neither see nor signal it.

mod copy;
mod find;
mod hashed;
mod namespace;
mod process;
mod root;
mod shelf;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use copy::{Contents, Node};
use memchr::memmem;
use namespace::Namespace;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use root::Root;
use rustix::fs::OFlags;

use super::job::{Job, Order, Report, Users};

/// The argument that makes Weir a helper. It is no part of the command line's interface.
pub(crate) const SUBCOMMAND: &str = "--internal-trust-helper";

/// Does the job on standard input, and reports on standard output.
pub(crate) fn main() -> ExitCode {
    report(&match work() {
        Ok(()) => Report::Done,
        Err(error) => Report::Failed(error.to_string()),
    });
    ExitCode::SUCCESS
}

fn work() -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    let host = process::host_roots();
    let namespace = Namespace::enter(&job.namespace)?;
    let Some(Order {
        certificate,
        users,
        search,
        store,
    }) = job.order
    else {
        return namespace.unmount_copies(None);
    };

    let homes = match users {
        Users::Command(program, root) => vec![(Root::open(&namespace, &root)?, vec![program])],
        Users::Processes(pids) => process::by_root(&namespace, &pids, &host),
    };
    if homes.is_empty() {
        report(&Report::Unready);
        return Ok(());
    }
    let label = namespace::label(&certificate);
    let mut mounts = namespace.mounts()?;
    if !namespace::has_only(&mounts, &label) {
        report(&Report::Fresh);
        namespace.unmount_copies(Some(&label))?;
        mounts = namespace.mounts()?;
    }

    let mut visit = Visit {
        namespace: &namespace,
        certificate: &certificate,
        label,
        store: store.and_then(|path| namespace.open_proc(&path, OFlags::RDONLY).ok()),
        seen: HashSet::new(),
    };
    // The likeliest come first: the program may be starting, and a later step may hang.
    for (root, programs) in &homes {
        visit.cover(root, find::system(root));
        for program in programs {
            visit.cover(root, find::named(program));
            visit.cover(root, find::python(root, program, &mounts));
        }
    }
    let deadline = Instant::now() + search;
    for (root, programs) in &homes {
        visit.cover(root, find::search(root, programs, &mounts, deadline));
    }
    Ok(())
}

struct Visit<'a> {
    namespace: &'a Namespace,
    certificate: &'a str,
    label: String,
    store: Option<File>,
    /// Real paths, from the namespace's root.
    seen: HashSet<PathBuf>,
}

impl Visit<'_> {
    /// Covers each of `paths` that exists.
    fn cover(&mut self, root: &Root<'_>, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            let Ok(original) = root.resolve(&path) else {
                continue;
            };
            let real = self.namespace.path_of(&original).unwrap_or(path);
            if self.seen.len() >= MAX_PATHS || !self.seen.insert(real.clone()) {
                continue;
            }
            let name = root.inside(&real).to_string_lossy().into_owned();
            let covered = self.cover_one(&original, name.clone());
            report(&covered.unwrap_or_else(|error| Report::Skipped(name, error.to_string())));
        }
    }

    fn cover_one(&self, original: &File, name: String) -> io::Result<Report> {
        let mounts = self.namespace.mounts()?;
        let mount = namespace::mount_of(original, &mounts)?;
        if !root::holds_files(mount) {
            return Err(io::Error::other(format!("it is on {:?}", mount.kind)));
        }
        let mut node = Node::read(self.namespace, original)?;
        let is_changed = match &mut node.contents {
            Contents::File(bundle) => append(bundle, self.certificate)?,
            // Any user could name `/tmp`, and so make it read-only for the others.
            Contents::Directory(_) if node.access.lets_all_write() => {
                return Err(io::Error::other("every user can write to it"));
            }
            Contents::Directory(_) => hashed::add(&mut node, self.certificate)?,
            Contents::Link(_) => false,
        };
        if !is_changed {
            return Ok(Report::Present(name));
        }
        if mount.is_shared {
            return Ok(Report::Shared(name));
        }
        if mounts
            .iter()
            .filter(|mount| namespace::is_copy(mount))
            .count()
            >= MAX_COPIES
            || self.namespace.size_of_copies(&mounts) + node.size() > MAX_TOTAL
        {
            return Err(io::Error::other("the workload has too many bundles"));
        }
        (self.namespace).mount_over(original, &node, &self.label, self.store.as_ref())?;
        Ok(Report::Injected(name))
    }
}

/// Adds `certificate` to `bundle`, and says whether it was missing.
fn append(bundle: &mut Vec<u8>, certificate: &str) -> io::Result<bool> {
    let has = |text: &str| memmem::find(bundle, text.as_bytes()).is_some();
    let has_certificates =
        has("-----BEGIN CERTIFICATE-----") || has("-----BEGIN TRUSTED CERTIFICATE-----");
    if !has_certificates || has("PRIVATE KEY-----") {
        return Err(io::Error::other("it is no certificate bundle"));
    }
    if has(certificate.trim()) {
        return Ok(false);
    }
    write!(bundle, "\n{}\n", certificate.trim())?;
    Ok(true)
}

/// At once, so that what was done is known even if the next step hangs.
fn report(report: &Report) {
    let mut output = io::stdout().lock();
    if serde_json::to_writer(&mut output, report).is_err() || writeln!(output).is_err() {
        // Weir is gone, and would not undo any more.
        std::process::exit(1);
    }
}

/// How many files one visit looks into.
const MAX_PATHS: usize = 256;

/// For one namespace. A bundle of the public roots takes about 300 KiB.
const MAX_COPIES: usize = 64;
const MAX_TOTAL: u64 = 24 << 20;
