//! The maps. Those that grow with use are not preallocated, so their limits cost little.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, HashMap, LpmTrie, LruHashMap, RingBuf, SkStorage, SockHash};
use aya_ebpf::helpers::generated::{bpf_get_netns_cookie, bpf_sk_storage_get};
use aya_ebpf::macros::btf_map;
use weir_common::{
    Bound, Dial, Door, Flow, Listener, MAX_FLOWS, MAX_WORKLOADS, Notice, Origin, Prefix, Share,
    Site,
};

/// The slot of the workload whose cgroup the running program is attached to, or 0 until it has one.
#[btf_map]
#[expect(
    deprecated,
    reason = "its successor needs Linux 6.2 and serves other program types"
)]
static WORKLOAD: aya_ebpf::btf_maps::CgroupStorage<u32> = aya_ebpf::btf_maps::CgroupStorage::new();

#[btf_map]
pub static LISTENERS: HashMap<Site, Listener, 8192, ON_DEMAND> = HashMap::new();

/// Marks the proxy's own listening sockets.
#[btf_map]
pub static OURS: SkStorage<u32> = SkStorage::new();

/// What each listener's namespace has a route to.
#[btf_map]
pub static ROUTES: LpmTrie<Prefix, u8, { 1 << 22 }, ON_DEMAND> = LpmTrie::new();

/// By [`Listener::subscription`]: 1 if no route has changed since the proxy filled in [`ROUTES`].
#[btf_map]
pub static CURRENT: HashMap<u64, u8, 8192, ON_DEMAND> = HashMap::new();

/// Destinations that are left alone.
#[btf_map]
pub static EXCLUDED: LpmTrie<Prefix, u8, { 1 << 22 }, ON_DEMAND> = LpmTrie::new();

/// Ports that are captured even on loopback. The proxy sets its size.
#[btf_map]
pub static LOOPBACK: HashMap<u32, u8, 1> = HashMap::new();

/// 1 while a plugin enforces, since what went direct would pass unjudged.
#[btf_map]
pub static ENFORCES: Array<u32, 1> = Array::new();

#[btf_map]
pub static REDIRECTS: SkStorage<Redirect> = SkStorage::new();

#[btf_map]
pub static FLOWS: HashMap<Flow, Origin, MAX_FLOWS, ON_DEMAND> = HashMap::new();

/// By slot. The proxy maps it into memory, so counting a flow as taken costs no system call.
#[btf_map]
pub static SHARES: Array<Share, MAX_WORKLOADS, { BPF_F_MMAPABLE as usize }> = Array::new();

/// The cookie of the namespace that a copy of `weir_inbound` is attached to. Each has its own map.
#[btf_map]
pub static NAMESPACE: Array<u64, 1> = Array::new();

/// The proxy's listener for each inbound port. One that closes leaves the map by itself.
#[btf_map]
pub static DOORS: SockHash<Door, 16384> = SockHash::new();

/// The inbound ports whose callers are refused if they cannot be steered.
#[btf_map]
pub static GUARDED: HashMap<Door, u8, 16384, ON_DEMAND> = HashMap::new();

/// Where the app listens, unless it has called `listen` since the proxy looked.
#[btf_map]
pub static BOUND: HashMap<Door, Bound, 16384, ON_DEMAND> = HashMap::new();

/// The connections that are not steered.
#[btf_map]
pub static DIALS: HashMap<Dial, u8, { 1 << 17 }, ON_DEMAND> = HashMap::new();

#[btf_map]
pub static NOTICES: RingBuf<Notice, { 1 << 16 }> = RingBuf::new();

/// When a notice was last sent, by namespace, workload and kind.
#[btf_map]
pub static NOTICED: LruHashMap<[u64; 3], u64, 1024> = LruHashMap::new();

/// No program reads it. The proxy binds it to one, for another Weir to find.
#[btf_map]
static OWNER: Array<weir_common::Owner, 1> = Array::new();

/// What `connect` did to a socket.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Redirect {
    pub origin: Origin,
    pub workload: u32,
    /// The listener's id.
    pub listener: u32,
    /// The listener's port.
    pub port: u32,
}

/// The workload and namespace of the socket that the program runs for.
#[inline(always)]
pub fn site(context: &impl EbpfContext) -> Option<Site> {
    // SAFETY: a cgroup program always has its storage, and both kinds of caller have a namespace.
    let (workload, namespace) = unsafe {
        (
            *WORKLOAD.get_ptr_mut(),
            bpf_get_netns_cookie(context.as_ptr()),
        )
    };
    (workload != 0).then_some(Site {
        namespace,
        workload: workload.into(),
    })
}

/// What `map` holds for `socket`. aya's own method serves only the socket of a `connect`.
///
/// # Safety
///
/// `socket` is a socket that the program holds for as long as it uses the result.
#[inline(always)]
pub unsafe fn stored<T>(map: &SkStorage<T>, socket: *mut c_void) -> Option<&T> {
    let map = core::ptr::from_ref(map).cast_mut().cast();
    // SAFETY: the helper returns null or a `T` that lives as long as the socket.
    unsafe {
        bpf_sk_storage_get(map, socket, core::ptr::null_mut(), 0)
            .cast::<T>()
            .as_ref()
    }
}

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
