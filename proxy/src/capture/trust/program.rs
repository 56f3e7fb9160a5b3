//! What a process, or a command that is about to be one, shows of where its bundles are.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

/// Its paths are as it sees them. They are `OsString`s because JSON takes no other bytes.
#[derive(Serialize, Deserialize, Clone)]
pub(super) struct Program {
    pub(super) executable: Option<OsString>,
    /// From its own name on.
    pub(super) arguments: Vec<OsString>,
    pub(super) directory: OsString,
    pub(super) environment: Vec<(OsString, OsString)>,
}

impl Program {
    pub(super) fn of_command(command: &Command) -> Self {
        let arguments = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let changes = command.get_envs();
        let changes = changes.filter_map(|(name, value)| Some((name.into(), value?.into())));
        Self {
            executable: None,
            arguments: arguments.map(OsStr::to_owned).collect(),
            directory: env::current_dir().unwrap_or_default().into(),
            environment: changes.chain(env::vars_os()).collect(),
        }
    }

    /// `path`, taken from its working directory.
    pub(super) fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        Path::new("/").join(&self.directory).join(path)
    }

    /// The paths that the variable `name` lists.
    pub(super) fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let variable = self.environment.iter().find(|(known, _)| known == name);
        let paths = variable.map(|(_, value)| env::split_paths(value));
        (paths.into_iter().flatten())
            .filter(|path| !path.as_os_str().is_empty())
            .take(MAX_PATHS)
            .map(|path| self.absolute(path))
    }
}

/// Whether `executable` is a container runtime's. runc runs a nameless copy of itself.
pub(in crate::capture) fn is_runtime(executable: &Path) -> bool {
    let name = executable.file_name().unwrap_or_default().as_bytes();
    let name = name.strip_prefix(b"memfd:").unwrap_or(name);
    let word = name.split(|byte| !byte.is_ascii_alphanumeric()).next();
    matches!(word, Some(b"runc" | b"crun" | b"youki"))
        || executable.to_string_lossy().contains("_cloned:")
        || matches!(executable.to_str(), Some("/" | "/ (deleted)"))
}

/// Whether `executable` uses no bundle: it is a runtime's, CRI-O's monitor, or a pod's sandbox.
pub(super) fn is_idle(executable: &Path) -> bool {
    is_runtime(executable) || executable.ends_with("conmon") || executable.ends_with("pause")
}

const MAX_PATHS: usize = 64;
