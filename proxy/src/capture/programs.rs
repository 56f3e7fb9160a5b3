//! Loads the embedded eBPF object, and attaches its programs.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;

use aya::maps::{MapData, RingBuf};
use aya::programs::links::FdLink;
use aya::programs::{CgroupAttachMode, CgroupSkbAttachType, Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use aya_log::{EbpfLogger, Level};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use weir_common::Notice;

use super::cgroup::Cgroup;
use super::maps::{self, Maps};
use super::owner::Identity;
use super::{Fails, Settings, readiness};
use crate::config::CaptureConfig;
use crate::error::Error;

/// The programs, verified and ready to attach.
pub(super) struct Programs {
    object: Ebpf,
    pub(super) identity: Rc<Identity>,
}

impl Programs {
    pub(super) fn new(
        verified: Verified,
        settings: &Settings<'_>,
    ) -> Result<(Self, Maps, Feeds), Error> {
        Self::try_new(verified.0, settings).map_err(|error| explain(&*error))
    }

    fn try_new(mut object: Ebpf, settings: &Settings<'_>) -> Result<(Self, Maps, Feeds), Failure> {
        let Settings {
            config,
            state_directory,
            ..
        } = *settings;
        let notices: RingBuf<_> = maps::take(&mut object, "NOTICES")?;
        let log = EbpfLogger::init(&mut object)?;
        let feeds = Feeds {
            notices: Notices(readiness::register(notices, Interest::READABLE)?),
            log: KernelLog(readiness::register(log, Interest::READABLE)?),
        };
        let identity = Rc::new(Identity::publish(&mut object, state_directory)?);
        let maps = Maps::new(&mut object, config, &identity)?;
        maps.set_excluded(&[], &config.exclude)?;
        maps.set_enforces(settings.enforces || settings.fails != Fails::Open)?;
        let programs = Self { object, identity };
        Ok((programs, maps, feeds))
    }

    /// Attaches the programs that only follow up on a redirect.
    pub(super) fn attach_followers(&mut self, cgroup: &Cgroup) -> Result<Links, Failure> {
        self.attach(
            ["weir_sock_ops", "weir_peername4", "weir_peername6"],
            cgroup,
        )
    }

    /// Attaches the programs that redirect. They do nothing until the cgroup has a slot.
    pub(super) fn attach_redirectors(&mut self, cgroup: &Cgroup) -> Result<Links, Failure> {
        self.attach([CONNECT4, "weir_connect6", "weir_socket"], cgroup)
    }

    /// Attaches the program that refuses QUIC. It sees every packet, so it is there only if wanted.
    pub(super) fn attach_quic(&mut self, cgroup: &Cgroup) -> Result<Links, Failure> {
        if let Some(Program::CgroupSkb(program)) = self.object.program_mut(QUIC)
            && program.fd().is_err()
        {
            program.load()?;
        }
        self.attach([QUIC], cgroup)
    }

    fn attach<const N: usize>(
        &mut self,
        names: [&str; N],
        cgroup: &Cgroup,
    ) -> Result<Links, Failure> {
        // Despite its name, this mode makes a link that coexists with others' programs.
        let (cgroup, mode) = (cgroup.as_fd(), CgroupAttachMode::Single);
        let links = names.map(|name| -> Result<FdLink, Failure> {
            Ok(match self.object.program_mut(name) {
                Some(Program::CgroupSockAddr(program)) => {
                    let id = program.attach(cgroup, mode)?;
                    program.take_link(id)?.try_into()?
                }
                Some(Program::CgroupSock(program)) => {
                    let id = program.attach(cgroup, mode)?;
                    program.take_link(id)?.try_into()?
                }
                Some(Program::CgroupSkb(program)) => {
                    let id = program.attach(cgroup, CgroupSkbAttachType::Egress, mode)?;
                    program.take_link(id)?.try_into()?
                }
                Some(Program::SockOps(program)) => {
                    let id = program.attach(cgroup, mode)?;
                    program.take_link(id)?.try_into()?
                }
                _ => return Err(format!("the object has no program {name}").into()),
            })
        });
        links.into_iter().collect()
    }
}

/// The object, once the kernel has taken it. That is the slow part of loading, and any thread can do it.
pub(crate) struct Verified(Ebpf);

impl Verified {
    pub(crate) fn load(config: &CaptureConfig) -> Result<Self, Error> {
        let loaded = Self::try_load(config).map_err(|error| explain(&*error));
        // aya parses the kernel's BTF, tens of megabytes in small pieces, which the allocator would keep.
        #[cfg(target_env = "gnu")]
        // SAFETY: it only returns free memory to the kernel.
        unsafe {
            nix::libc::malloc_trim(0)
        };
        mimalloc::collect(true);
        loaded
    }

    fn try_load(config: &CaptureConfig) -> Result<Self, Failure> {
        // The verifier removes the statements above this level, so they cost nothing.
        let is_verbose = tracing::enabled!(target: "weir_ebpf", tracing::Level::DEBUG);
        let level = if is_verbose {
            Level::Debug
        } else {
            Level::Warn
        } as u8;
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global(aya_log::LEVEL, &level, true)
            .map_max_entries("LOOPBACK", config.loopback.len().max(1) as u32)
            .load(OBJECT)?;
        for (_, program) in object.programs_mut() {
            match program {
                Program::CgroupSockAddr(program) => program.load()?,
                Program::CgroupSock(program) => program.load()?,
                Program::CgroupSkb(_) | Program::SkLookup(_) => {}
                Program::SockOps(program) => program.load()?,
                Program::SocketFilter(program) => program.load()?,
                _ => return Err(ProgramError::UnexpectedProgramType.into()),
            }
        }

        Ok(Self(object))
    }
}

/// Attached programs. Unless they are pinned, they detach however Weir ends.
pub(super) type Links = Vec<FdLink>;

/// One of aya's many errors.
pub(super) type Failure = Box<dyn std::error::Error>;

/// What the programs send.
pub(super) struct Feeds {
    pub(super) notices: Notices,
    pub(super) log: KernelLog,
}

pub(super) struct Notices(AsyncFd<RingBuf<MapData>>);

impl Notices {
    /// `None` once the runtime shuts down.
    pub(super) async fn next(&mut self) -> Option<Notice> {
        // A workload can keep the ring from ever being empty.
        tokio::task::coop::consume_budget().await;
        loop {
            let mut ready = self.0.readable_mut().await.ok()?;
            if let Some(record) = ready.get_inner_mut().next() {
                let bytes = record.first_chunk::<{ size_of::<Notice>() }>()?;
                // SAFETY: the size is right, and any bytes are a valid `Notice`.
                return Some(unsafe { bytes.as_ptr().cast::<Notice>().read_unaligned() });
            }
            ready.clear_ready();
        }
    }
}

pub(super) struct KernelLog(AsyncFd<EbpfLogger<&'static dyn log::Log>>);

impl KernelLog {
    /// Passes the programs' log statements to `tracing`.
    pub(super) async fn forward(mut self) {
        while let Ok(mut ready) = self.0.readable_mut().await {
            ready.get_inner_mut().flush();
            ready.clear_ready();
        }
    }
}

/// An error with its causes, which aya's messages sometimes leave out.
pub(super) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error)
        .skip(1)
        .fold(error.to_string(), |text, cause| {
            let cause = cause.to_string();
            if text.contains(&cause) {
                text
            } else {
                format!("{text}: {cause}")
            }
        })
}

fn explain(error: &(dyn std::error::Error + 'static)) -> Error {
    let is_forbidden = causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.raw_os_error() == Some(nix::libc::EPERM));
    Error::new(format!("cannot load the eBPF programs: {}", describe(error))).help(if is_forbidden {
        "run Weir as the machine's root, outside any user namespace or seccomp filter that forbids bpf()"
    } else {
        "Weir needs a kernel with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF; if this one has them, report this error"
    })
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("weir.bpf.o");

const QUIC: &str = "weir_quic";

/// The program by which one Weir recognises another. The kernel keeps 15 bytes of a name.
pub(super) const CONNECT4: &str = "weir_connect4";
