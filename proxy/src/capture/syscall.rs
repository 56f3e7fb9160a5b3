//! The system calls that neither aya nor nix offers. The structs are members of `union bpf_attr`.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aya::Pod;
use aya::maps::{HashMap, IterableMap, MapData};
use aya_obj::generated::bpf_insn;
use nix::libc;

/// A value of `enum bpf_attach_type`.
#[derive(Clone, Copy)]
pub(super) enum Hook {
    Socket = 2,
    Connect4 = 10,
    Connect6 = 11,
}

/// Looks `key` up and removes it, in one call.
pub(super) fn take<K: Pod, V: Pod>(map: &HashMap<MapData, K, V>, key: &K) -> Option<V> {
    #[repr(C)]
    struct Element {
        map: RawFd,
        padding: u32,
        key: u64,
        value: u64,
    }

    let mut value = MaybeUninit::<V>::uninit();
    let mut element = Element {
        map: map.map().fd().as_fd().as_raw_fd(),
        padding: 0,
        key: std::ptr::from_ref(key) as u64,
        value: value.as_mut_ptr() as u64,
    };
    // SAFETY: aya has checked the sizes of `K` and `V` against the map, and success fills `value`.
    unsafe {
        bpf(MAP_LOOKUP_AND_DELETE_ELEM, &mut element).ok()?;
        Some(value.assume_init())
    }
}

/// The memory that holds what was written to a Unix socket and its peer has not read. It is never
/// less than those bytes, and is 0 when there are none.
pub(crate) fn unread_by_peer(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut held: libc::c_int = 0;
    // SAFETY: the request, which sockets call SIOCOUTQ, writes one `int`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut held) };
    nix::errno::Errno::result(result)?;
    // The kernel keeps one unit of a buffer's charge while it wakes the writer for freeing it.
    Ok(if held > 1 { held as usize } else { 0 })
}

/// The ids of the programs that run at `hook` for a cgroup, those of its ancestors included.
pub(super) fn effective_programs(cgroup: BorrowedFd<'_>, hook: Hook) -> io::Result<Vec<u32>> {
    programs(cgroup, hook as u32, QUERY_EFFECTIVE)
}

/// The ids of the `sk_lookup` programs of a network namespace.
pub(super) fn lookup_programs(namespace: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
    programs(namespace, SK_LOOKUP_HOOK, 0)
}

fn programs(target: BorrowedFd<'_>, hook: u32, flags: u32) -> io::Result<Vec<u32>> {
    #[repr(C)]
    #[derive(Default)]
    struct Query {
        target: RawFd,
        hook: u32,
        flags: u32,
        attach_flags: u32,
        ids: u64,
        count: u32,
        /// Newer kernels write to later fields, whatever size they are given.
        rest: [u32; 25],
    }

    // A cgroup holds at most 64 programs of its own.
    let mut ids = vec![0_u32; 1024];
    let mut query = Query {
        target: target.as_raw_fd(),
        hook,
        flags,
        ids: ids.as_mut_ptr() as u64,
        count: ids.len() as u32,
        ..Query::default()
    };
    // SAFETY: `ids` has room for `count` of them.
    unsafe { bpf(PROG_QUERY, &mut query)? };
    ids.truncate(query.count as usize);
    Ok(ids)
}

/// Has the kernel verify an `sk_lookup` program.
pub(super) fn load_lookup_program(
    name: &str,
    instructions: &[bpf_insn],
    license: &CStr,
) -> io::Result<OwnedFd> {
    #[repr(C)]
    #[derive(Default)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        license: u64,
        log_and_flags: [u32; 6],
        name: [u8; 16],
        interface: u32,
        hook: u32,
    }

    let mut load = Load {
        kind: SK_LOOKUP_PROGRAM,
        count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        hook: SK_LOOKUP_HOOK,
        ..Load::default()
    };
    for (to, from) in load.name[..15].iter_mut().zip(name.bytes()) {
        *to = from;
    }
    // SAFETY: both pointers outlive the call, which returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(PROG_LOAD, &mut load)?)) }
}

/// Attaches an `sk_lookup` program to a network namespace, until the result is closed.
pub(super) fn link_to_namespace(
    program: BorrowedFd<'_>,
    namespace: BorrowedFd<'_>,
) -> io::Result<OwnedFd> {
    let hook = SK_LOOKUP_HOOK.cast_signed();
    let mut link = [program.as_raw_fd(), namespace.as_raw_fd(), hook, 0];
    // SAFETY: the command takes two descriptors, a hook and flags, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut link)?)) }
}

/// Keeps `link` for as long as `path`, in bpffs, exists.
pub(super) fn pin(link: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    at_path(OBJ_PIN, path, link.as_raw_fd()).map(drop)
}

/// What is pinned at `path`.
pub(super) fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    // SAFETY: the command returns a new descriptor.
    at_path(OBJ_GET, path, 0).map(|object| unsafe { OwnedFd::from_raw_fd(object) })
}

fn at_path(command: libc::c_long, path: &Path, object: RawFd) -> io::Result<RawFd> {
    #[repr(C)]
    struct Pin {
        path: u64,
        object: RawFd,
        flags: u32,
    }

    let text = CString::new(path.as_os_str().as_bytes())?;
    let (path, flags) = (text.as_ptr() as u64, 0);
    // SAFETY: both commands take this struct, and `text` outlives the call.
    unsafe {
        bpf(
            command,
            &mut Pin {
                path,
                object,
                flags,
            },
        )
    }
}

/// A descriptor of the link with this id. aya does not lend its own.
pub(super) fn open_link(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the command takes an id, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(LINK_GET_FD_BY_ID, &mut [id])?)) }
}

/// Detaches a link's program now, whoever else holds the link. It may be detached already.
pub(super) fn detach_link(link: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the command takes a descriptor, and no pointer.
    unsafe { bpf(LINK_DETACH, &mut [link.as_raw_fd()]).map(drop) }
}

/// Lists `map` among those of `program`, which does not use it.
pub(super) fn bind_map(program: BorrowedFd<'_>, map: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the command takes two descriptors and flags, and no pointer.
    unsafe {
        bpf(
            PROG_BIND_MAP,
            &mut [program.as_raw_fd(), map.as_raw_fd(), 0],
        )
        .map(drop)
    }
}

/// The number by which the programs know the network namespace of `socket`.
pub(super) fn namespace_cookie(socket: BorrowedFd<'_>) -> io::Result<u64> {
    let (mut cookie, mut size) = (0_u64, size_of::<u64>() as libc::socklen_t);
    let (socket, value) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: `value` has room for `size` bytes.
    match unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            value,
            &raw mut size,
        )
    } {
        0 => Ok(cookie),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs `program` on each message that is queued for `socket`. aya's method needs the whole object.
pub(super) fn attach_filter(socket: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    let (socket, program) = (socket.as_raw_fd(), program.as_raw_fd());
    let (value, size) = (
        (&raw const program).cast(),
        size_of::<RawFd>() as libc::socklen_t,
    );
    // SAFETY: `value` points to `size` bytes.
    match unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, SO_ATTACH_BPF, value, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// # Safety
///
/// `attributes` is what `command` expects, and the pointers in it are valid.
unsafe fn bpf<T>(command: libc::c_long, attributes: &mut T) -> io::Result<RawFd> {
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        result @ 0.. => Ok(result as RawFd),
        _ => Err(io::Error::last_os_error()),
    }
}

const PROG_LOAD: libc::c_long = 5;
const OBJ_PIN: libc::c_long = 6;
const OBJ_GET: libc::c_long = 7;
const PROG_QUERY: libc::c_long = 16;
const MAP_LOOKUP_AND_DELETE_ELEM: libc::c_long = 21;
const LINK_CREATE: libc::c_long = 28;
const LINK_GET_FD_BY_ID: libc::c_long = 30;
const LINK_DETACH: libc::c_long = 34;
const PROG_BIND_MAP: libc::c_long = 35;
const SK_LOOKUP_PROGRAM: u32 = 30;
const SK_LOOKUP_HOOK: u32 = 36;
const SO_ATTACH_BPF: libc::c_int = 50;
const SO_NETNS_COOKIE: libc::c_int = 71;
const QUERY_EFFECTIVE: u32 = 1;
