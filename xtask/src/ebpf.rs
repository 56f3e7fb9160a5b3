//! Builds the eBPF objects, which are committed so that building Weir needs only stable Rust.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::command::{as_root, succeed, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Change nothing, and fail if the committed objects differ from what their source builds
    #[arg(long)]
    check: bool,
    /// Run rustfmt and clippy on the eBPF crate; with --check, do both
    #[arg(long)]
    lint: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let toolchain = Toolchain::set_up()?;
    if options.lint {
        succeed(toolchain.cargo().args(["fmt", "--check"]))?;
        succeed(toolchain.for_bpf("clippy")?.args(["--", "-D", "warnings"]))?;
        if !options.check {
            return Ok(());
        }
    }

    for (path, contents) in toolchain.build()? {
        if fs::read(workspace().join(path)).is_ok_and(|committed| committed == contents) {
            continue;
        }
        ensure!(
            !options.check,
            "{path} is not what its source builds\n  help: run `cargo xtask build-ebpf`, and commit the result"
        );
        fs::write(workspace().join(path), contents)
            .with_context(|| format!("cannot write {path}"))?;
        eprintln!("wrote {path}");
    }
    Ok(())
}

/// Rebuilds the objects if their source has changed. If it has not, this needs no toolchain.
pub(crate) fn refresh() -> Result<()> {
    if fs::read(workspace().join(FINGERPRINT)).ok() == Some(fingerprint()?) {
        return Ok(());
    }
    eprintln!("the eBPF source has changed: rebuilding its object");
    run(&Options {
        check: false,
        lint: false,
    })
}

/// The one version of each tool that gives the committed bytes.
struct Toolchain {
    /// The directory of `cargo` and `rustc`.
    rust: PathBuf,
    /// The source of `core`.
    library: PathBuf,
    llvm: PathBuf,
    path: OsString,
}

impl Toolchain {
    /// Finds each tool, and installs those that are missing.
    fn set_up() -> Result<Self> {
        let sysroot = rust()?;
        let (rust, llvm, tools) = (sysroot.join("bin"), llvm()?, cache().join("bin"));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let first = [rust.clone(), llvm.clone(), tools];
        let toolchain = Self {
            library: library(&sysroot)?,
            path: env::join_paths(first.into_iter().chain(env::split_paths(&inherited)))?,
            rust,
            llvm,
        };

        let version = output(
            Command::new("bpf-linker")
                .arg("--version")
                .env("PATH", &toolchain.path),
        );
        if version.is_none_or(|version| version != format!("bpf-linker {LINKER}")) {
            let mut install = toolchain.cargo();
            install.args([
                "install",
                "--locked",
                "--no-default-features",
                &format!("bpf-linker@{LINKER}"),
            ]);
            succeed(
                install
                    .arg(format!("--features=llvm-{LLVM}"))
                    .arg("--root")
                    .arg(cache()),
            )?;
        }
        Ok(toolchain)
    }

    /// Each committed file, and what it should hold.
    fn build(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        succeed(&mut self.for_bpf("build")?)?;
        let mut files = vec![(FINGERPRINT, fingerprint()?)];
        for (built, committed) in OBJECTS {
            let built = cache().join(TARGET).join("release").join(built);
            let stripped = built.with_extension("o");
            // The names of constants hold a hash that depends on where the source is.
            let mut strip = Command::new(self.llvm.join("llvm-objcopy"));
            strip.args(["--strip-debug", "--wildcard", "--strip-symbol=anon.*"]);
            succeed(strip.arg(&built).arg(&stripped))?;
            files.push((committed, fs::read(stripped)?));
        }
        Ok(files)
    }

    fn for_bpf(&self, subcommand: &str) -> Result<Command> {
        // The registry's directories must exist before they can be renamed.
        succeed(self.cargo().args(["fetch", "--quiet", "--locked"]))?;
        let home = env::var_os("CARGO_HOME").map(PathBuf::from);
        let home = home
            .or_else(|| Some(env::home_dir()?.join(".cargo")))
            .unwrap_or_default();
        let registries = fs::read_dir(home.join("registry/src"))
            .into_iter()
            .flatten()
            .flatten();
        let mut registries: Vec<_> = registries.map(|entry| (entry.path(), "/crates")).collect();
        registries.sort();

        // BTF records source paths. Of the prefixes that match, the last applies.
        let renames = [
            (workspace().to_owned(), "/weir"),
            (self.library.clone(), "/rust"),
        ];
        let renames = renames.into_iter().chain(registries);
        let mut flags = vec!["-Clink-arg=--btf".to_owned()];
        flags.extend(
            renames.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
        );

        let mut cargo = self.cargo();
        cargo
            .args([subcommand, "--locked", "--release", "--bins", "--examples"])
            .args(["-Zbuild-std=core", "--target", TARGET, "--target-dir"])
            .arg(cache())
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CARGO_INCREMENTAL", "0")
            // What the programs use of the kernel is the same on every little-endian machine.
            .env("AYA_BPF_TARGET_ARCH", "x86_64")
            // `core` is not shipped for this target, and building it is an unstable feature.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library);
        Ok(cargo)
    }

    fn cargo(&self) -> Command {
        let mut cargo = Command::new(self.rust.join("cargo"));
        cargo.current_dir(workspace().join("proxy-ebpf"));
        cargo
            .env("PATH", &self.path)
            .env("RUSTC", self.rust.join("rustc"))
            .env_remove("CARGO");
        cargo
    }
}

/// The sysroot of the right Rust.
fn rust() -> Result<PathBuf> {
    let version = output(Command::new("rustc").arg("--version")).unwrap_or_default();
    let mut rustc = Command::new("rustc");
    if version.split(' ').nth(1) != Some(RUST) {
        let mut install = Command::new("rustup");
        install.args([
            "toolchain",
            "install",
            RUST,
            "--profile=minimal",
            "--no-self-update",
        ]);
        succeed(install.arg("--component=clippy,rustfmt,rust-src"))?;
        rustc = Command::new("rustup");
        rustc.args(["run", RUST, "rustc"]);
    }
    let sysroot = output(rustc.arg("--print=sysroot"));
    Ok(sysroot
        .with_context(|| format!("cannot find Rust {RUST}"))?
        .into())
}

fn library(sysroot: &Path) -> Result<PathBuf> {
    let prefix = cache().join(format!("rust-src-{RUST}"));
    let find = || {
        let libraries = [sysroot, &prefix].map(|root| root.join("lib/rustlib/src/rust/library"));
        libraries
            .into_iter()
            .find(|library| library.join("core").is_dir())
    };
    if find().is_none() {
        let mut rustup = Command::new("rustup");
        rustup.args(["component", "add", "rust-src", "--toolchain"]);
        if output(rustup.arg(sysroot.file_name().unwrap_or_default())).is_none() {
            eprintln!("rustup cannot add rust-src: taking it from conda-forge");
            let mut micromamba = Command::new("micromamba");
            micromamba.args([
                "create",
                "--yes",
                "--quiet",
                "--channel=conda-forge",
                "--prefix",
            ]);
            succeed(micromamba.arg(&prefix).arg(format!("rust-src={RUST}")))
                .context("cannot get the source of `core`, from `rustup component add rust-src` or from conda-forge")?;
        }
    }
    find().context("cannot find the source of `core`\n  help: run `rustup component add rust-src`")
}

/// The directory of LLVM's programs.
fn llvm() -> Result<PathBuf> {
    let find = || {
        let names = [format!("llvm-config-{LLVM}"), "llvm-config".to_owned()];
        names.iter().find_map(|name| {
            let ask = |question| output(Command::new(name).arg(question));
            let has_headers = Path::new(&ask("--includedir")?).join("llvm-c").exists();
            let is_right = ask("--version")?.split('.').next() == Some(LLVM);
            ask("--bindir").filter(|_| is_right && has_headers)
        })
    };
    if find().is_none() && output(Command::new("apt-get").arg("--version")).is_some() {
        // What failed is on the terminal, and the error below says what to do about it.
        let _ = succeed(as_root("apt-get", &[]).args(["update", "--quiet"]));
        let mut install = as_root("apt-get", &[]);
        install.args(["install", "--yes", "--quiet", "--no-install-recommends"]);
        let _ = succeed(install.arg(format!("llvm-{LLVM}-dev")));
    }
    match find() {
        Some(directory) => Ok(directory.into()),
        None => bail!(
            "cannot find LLVM {LLVM}\n  help: install it with its headers (see https://apt.llvm.org), and put its llvm-config on PATH"
        ),
    }
}

/// A hash of the source, FNV-1a. It tells of an edit; `--check` is what proves an object.
fn fingerprint() -> Result<Vec<u8>> {
    let mut paths: Vec<_> = SOURCES
        .iter()
        .map(|source| workspace().join(source))
        .collect();
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            let entries = fs::read_dir(&path)?.flatten().map(|entry| entry.path());
            // Editors leave files of their own beside the source.
            paths.extend(
                entries.filter(|path| {
                    path.is_dir() || path.extension().is_some_and(|end| end == "rs")
                }),
            );
            paths.sort();
            continue;
        }
        for byte in fs::read(&path).with_context(|| format!("cannot read {}", path.display()))? {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(format!("{hash:016x}\n").into_bytes())
}

/// What `command` prints, if it can be run and succeeds.
fn output(command: &mut Command) -> Option<String> {
    let output = command.stderr(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    output.status.success().then_some(text)
}

fn cache() -> PathBuf {
    workspace().join("target/ebpf")
}

const RUST: &str = "1.95.0";
const LLVM: &str = "22";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";

/// What cargo builds, and where it is committed.
const OBJECTS: [(&str, &str); 2] = [
    ("weir-ebpf", "proxy/src/capture/weir.bpf.o"),
    ("examples/translate", "tests/tests/capture/translate.bpf.o"),
];
const FINGERPRINT: &str = "proxy-ebpf/source.hash";
const SOURCES: [&str; 5] = [
    "proxy-common/src",
    "proxy-ebpf/Cargo.lock",
    "proxy-ebpf/Cargo.toml",
    "proxy-ebpf/examples",
    "proxy-ebpf/src",
];
