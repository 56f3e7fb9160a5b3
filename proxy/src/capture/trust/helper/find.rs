//! Where a workload's bundles may be. A path from here need not exist, and is not to be trusted.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::FileType;

use super::hashed::is_hashed;
use super::root::{Root, holds_files};
use crate::capture::host::Mount;
use crate::capture::trust::program::Program;

/// The distributions' bundles, and their hashed directories where those are all that OpenSSL has.
pub(super) fn system(root: &Root<'_>) -> Vec<PathBuf> {
    // An OpenSSL whose `cert.pem` is missing has only the directory. On Debian, that is every one
    // that is built for `/etc/ssl`, such as Node's.
    let directories = OPENSSL.map(Path::new).into_iter();
    let directories = directories
        .filter(|home| root.resolve(&home.join("cert.pem")).is_err())
        .map(|home| home.join("certs"))
        .filter(|directory| root.list(directory).any(|(name, _)| is_hashed(&name)));
    SYSTEM
        .map(PathBuf::from)
        .into_iter()
        .chain(directories)
        .collect()
}

/// The bundles that a program's environment names.
pub(super) fn named(program: &Program) -> impl Iterator<Item = PathBuf> {
    VARIABLES.into_iter().flat_map(|name| program.paths(name))
}

/// The bundles of each Python that a program is, names, or would find.
pub(super) fn python(root: &Root<'_>, program: &Program, mounts: &[Mount]) -> Vec<PathBuf> {
    let files = files(root, program, mounts);
    let directories = files.iter().filter_map(|file| file.parent());
    let directories = unique(
        directories
            .map(Path::to_owned)
            .chain([program.absolute("")]),
    );

    let commands = directories.iter().cloned().chain(program.paths("PATH"));
    let projects = directories.iter().flat_map(|path| path.ancestors());
    let prefixes = (commands.filter_map(|path| Some(path.parent()?.to_owned())))
        .chain(PREFIXES.into_iter().flat_map(|name| program.paths(name)))
        .chain(projects.flat_map(|path| [path.join(".venv"), path.join("venv")]))
        .chain(program.paths("HOME").map(|home| home.join(".local")))
        .chain(["/usr/local", "/usr", "/root/.local"].map(PathBuf::from));
    let prefixes = unique(prefixes).into_iter();

    let sites = program.paths("PYTHONPATH").chain(directories);
    (sites.flat_map(|site| in_site(&site)))
        .chain(prefixes.flat_map(|prefix| in_prefix(root, &prefix)))
        .collect()
}

/// Python's bundles anywhere, the nearest to the top, a working directory or a volume first: the
/// program that needs one may be started later.
pub(super) fn search(
    root: &Root<'_>,
    programs: &[Program],
    mounts: &[Mount],
    deadline: Instant,
) -> Vec<PathBuf> {
    let avoided = mounts
        .iter()
        .filter(|mount| !holds_files(mount) || is_remote(mount));
    let mut seen: HashSet<_> = avoided.map(|mount| root.inside(&mount.point)).collect();
    seen.remove(Path::new("/"));
    let starts = programs.iter().map(|program| program.absolute(""));
    let volumes = mounts.iter().map(|mount| root.inside(&mount.point));
    let volumes = volumes.filter(|path| !path.ancestors().any(is_barren));
    let mut queue: VecDeque<_> = starts.chain(["/".into()]).chain(volumes).collect();
    queue.retain(|path| seen.insert(path.clone()));

    let mut found = Vec::new();
    while let Some(directory) = queue.pop_front().filter(|_| Instant::now() < deadline) {
        let entries: Vec<_> = root.list(&directory).collect();
        let has = |wanted| entries.iter().any(|(name, _)| name == wanted);
        if has("pyvenv.cfg") || has("conda-meta") {
            found.extend(in_prefix(root, &directory));
        }
        // An installer copies from its cache, and would make the CA part of what it installs.
        if has("certifi") && !directory.iter().any(|part| part == ".cache") {
            found.extend(in_site(&directory));
        }
        for (name, kind) in &entries {
            if !matches!(kind, FileType::Directory | FileType::Unknown) {
                continue;
            }
            let path = directory.join(name);
            if SITES.iter().any(|site| name == site) {
                found.extend(in_site(&path));
            } else if !is_barren(&path)
                && seen.len() < SEARCH_DIRECTORIES
                && seen.insert(path.clone())
            {
                queue.push_back(path);
            }
        }
    }
    let mut found = unique(found.into_iter().flat_map(|path| root.real(&path)));
    found.sort_by_key(|path| path.ends_with(PIP));
    found.truncate(SEARCH_RESULTS);
    found
}

/// The files that a program runs or is given, and their interpreters. Each is there as it is named
/// and as it really is, because a virtual environment's interpreter is a link out of it.
fn files(root: &Root<'_>, program: &Program, mounts: &[Mount]) -> Vec<PathBuf> {
    let locate = |name: &OsStr| {
        let on_path = program.paths("PATH").map(|directory| directory.join(name));
        let on_path = on_path.filter(|_| !name.as_bytes().contains(&b'/'));
        let mut candidates = on_path.chain([program.absolute(name)]);
        candidates.find_map(|path| Some([root.real(&path).ok()?, path]))
    };
    let names = program.arguments.iter().take(MAX_ARGUMENTS);
    let names = names.chain(&program.executable);
    let mut files: Vec<_> = names.filter_map(|name| locate(name)).flatten().collect();
    for head in files
        .clone()
        .iter()
        .flat_map(|file| root.head(file, mounts))
    {
        let line = head.strip_prefix(b"#!").unwrap_or_default();
        let line = line.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let words = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        files.extend(
            words
                .filter_map(|word| locate(OsStr::from_bytes(word)))
                .flatten(),
        );
    }
    files
}

/// The bundles of an installation or a virtual environment.
fn in_prefix(root: &Root<'_>, prefix: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for library in ["lib", "lib64"].map(|name| prefix.join(name)) {
        for (name, _) in root.list(&library) {
            if name.as_bytes().starts_with(b"python") || name.as_bytes().starts_with(b"pypy") {
                let sites = SITES.map(|site| library.join(&name).join(site));
                paths.extend(sites.iter().flat_map(|site| in_site(site)));
            }
        }
    }
    // What conda's OpenSSL reads.
    paths.push(prefix.join("ssl/cacert.pem"));
    paths.retain(|path| root.resolve(path).is_ok());
    paths
}

fn in_site(site: &Path) -> [PathBuf; 2] {
    ["certifi/cacert.pem", PIP].map(|bundle| site.join(bundle))
}

fn is_barren(path: &Path) -> bool {
    BARREN.iter().any(|barren| path.ends_with(barren))
}

/// Whether listing its directories may be slow, or never end.
fn is_remote(mount: &Mount) -> bool {
    let kinds = ["fuse", "nfs", "cifs", "smb", "ceph", "9p", "lustre"];
    kinds.iter().any(|kind| mount.kind.starts_with(kind))
}

fn unique(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    paths.filter(|path| seen.insert(path.clone())).collect()
}

const SYSTEM: [&str; 9] = [
    // Debian and Alpine.
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/usr/lib/ssl/cert.pem",
    // RHEL.
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/certs/ca-bundle.trust.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    // SUSE, and Nix.
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/certs/ca-bundle.crt",
];

/// Where builds of OpenSSL look for `cert.pem` and `certs`.
const OPENSSL: [&str; 3] = ["/etc/ssl", "/usr/lib/ssl", "/etc/pki/tls"];

/// Directories come last: a copy of one should hold the copies of the files in it.
const VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "SSL_CERT_DIR",
];

/// Variables that name an installation of Python.
const PREFIXES: [&str; 5] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "UV_PROJECT_ENVIRONMENT",
    "PYTHONHOME",
    "PYTHONUSERBASE",
];

const PIP: &str = "pip/_vendor/certifi/cacert.pem";
const SITES: [&str; 2] = ["site-packages", "dist-packages"];

/// Large trees that hold no Python in use. `pkgs` is conda's cache, and the last are other containers.
const BARREN: [&str; 14] = [
    ".git",
    ".cargo",
    ".rustup",
    "__pycache__",
    "node_modules",
    "include",
    "pkgs",
    "usr/share",
    "lib/kubelet",
    "run/containerd",
    "lib/modules",
    "lib/docker",
    "lib/containerd",
    "containers/storage",
];

const MAX_ARGUMENTS: usize = 8;
const SEARCH_DIRECTORIES: usize = 20_000;

/// Half of what a namespace may have, so that there is room for what later processes name.
const SEARCH_RESULTS: usize = 32;
