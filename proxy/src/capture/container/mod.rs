//! Finds running containers by reading what their runtimes leave on disk, so no daemon is needed.

mod caller;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub(super) use caller::of_caller;

use super::cgroup;
use super::host::Host;
use crate::error::Error;
use crate::output::Escaped;

/// A container that has a process.
#[derive(Debug)]
pub(super) struct Container {
    pub(super) id: String,
    pub(super) cgroup: PathBuf,
    /// The one to show comes first.
    names: Vec<String>,
}

impl Container {
    /// What a person calls it.
    pub(super) fn name(&self) -> String {
        self.names
            .first()
            .map_or(self.short_id(), String::as_str)
            .to_owned()
    }

    fn short_id(&self) -> &str {
        if is_generated(&self.id) {
            &self.id[..12]
        } else {
            &self.id
        }
    }
}

/// All the containers that are running.
pub(super) struct Containers(Vec<Container>);

impl Containers {
    /// `root` is where the runtimes' `/run`, `/var` and `/etc` are.
    pub(super) fn running(root: &Path, host: &Host) -> Self {
        let all = cgroup::subtree(&host.hierarchy.point).unwrap_or_default();
        Self::among(all, root, host)
    }

    /// Enough of them to tell which is [`at`](Self::at) each of `cgroups`, with no walk of all others.
    pub(super) fn around<'a>(cgroups: impl Iterator<Item = &'a Path>, host: &Host) -> Self {
        let lineages = cgroups.flat_map(Path::ancestors).map(Path::to_owned);
        Self::among(lineages.collect::<BTreeSet<_>>(), Path::new("/"), host)
    }

    /// Parents come first in `paths`, so a container cannot pass off a cgroup inside it as its own.
    fn among(paths: impl IntoIterator<Item = PathBuf>, root: &Path, host: &Host) -> Self {
        let mut cgroups = BTreeMap::new();
        for path in paths {
            if let Some(id) = path.file_name().and_then(|name| id_in(name.to_str()?))
                && cgroup::is_populated(&path)
            {
                cgroups.entry(id.to_owned()).or_insert(path);
            }
        }

        let mut found: BTreeMap<PathBuf, Container> = BTreeMap::new();
        let mut names = records::names(root);
        let recorded = records::running(root, host).into_iter();
        let recorded = recorded.filter(|container| cgroup::is_populated(&container.cgroup));
        let by_cgroup = cgroups.iter().map(|(id, cgroup)| Container {
            id: id.clone(),
            cgroup: cgroup.clone(),
            names: Vec::new(),
        });
        for mut container in recorded.chain(by_cgroup) {
            // A runtime may keep the processes one level below the container's own cgroup.
            if let Some(outer) = cgroups
                .get(&container.id)
                .filter(|outer| container.cgroup.starts_with(outer))
            {
                container.cgroup.clone_from(outer);
            }
            container
                .names
                .splice(..0, names.remove(&container.id).unwrap_or_default());
            found.entry(container.cgroup.clone()).or_insert(container);
        }
        Self(found.into_values().collect())
    }

    /// The container whose cgroup this is.
    pub(super) fn at(&self, cgroup: &Path) -> Option<&Container> {
        self.0.iter().find(|container| container.cgroup == cgroup)
    }

    /// As in Docker, a whole id comes before a name, and a name before the start of an id.
    pub(super) fn find(&self, wanted: &str) -> Result<&Container, Error> {
        // Kubernetes reports `containerd://ID`, and `docker inspect` reports `/NAME`.
        let bare = wanted
            .rsplit_once("://")
            .map_or(wanted, |(_, id)| id)
            .trim_start_matches('/');
        let tests: [&dyn Fn(&Container) -> bool; 3] = [
            &|container| container.id == bare,
            &|container| container.names.iter().any(|name| name == bare),
            &|container| !bare.is_empty() && container.id.starts_with(bare),
        ];
        for test in tests {
            let matching: Vec<_> = self.0.iter().filter(|container| test(container)).collect();
            match matching[..] {
                [] => {}
                [only] => return Ok(only),
                _ => {
                    let problem =
                        format!("`{wanted}` is ambiguous: it matches {}", list(&matching));
                    return Err(Error::new(problem).help("give a whole id, or pass --pid"));
                }
            }
        }
        let error = Error::new(format!("cannot find a running container `{wanted}`"));
        Err(error.help(if self.0.is_empty() {
            "Weir sees none at all: start it first, or pass --pid or --cgroup".to_owned()
        } else {
            let all: Vec<_> = self.0.iter().collect();
            format!("choose from {}; or pass --pid or --cgroup", list(&all))
        }))
    }
}

fn list(containers: &[&Container]) -> String {
    let describe = |container: &&Container| match container.names.first() {
        Some(name) => format!("{} ({})", Escaped(name), Escaped(container.short_id())),
        None => Escaped(container.short_id()).to_string(),
    };
    let shown: Vec<_> = containers.iter().take(MAX_LISTED).map(describe).collect();
    match containers.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The id in a cgroup's name: `ID`, `crio-ID`, `docker-ID.scope`, or `SLICE:cri-containerd:ID`.
fn id_in(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let id = name.rsplit(['-', ':']).next()?;
    // Podman's and CRI-O's monitor has a cgroup named after the container that it watches.
    (is_generated(id) && !name.contains("conmon")).then_some(id)
}

fn is_generated(id: &str) -> bool {
    id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

const MAX_LISTED: usize = 10;
