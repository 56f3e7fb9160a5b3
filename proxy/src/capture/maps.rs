//! The proxy's side of the maps. `proxy-ebpf/src/maps.rs` says what each is for.

use std::cell::RefCell;
use std::io;
use std::mem::offset_of;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use aya::Ebpf;
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData, MapError, SkStorage};
use aya::programs::ProgramFd;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use weir_common::{Address, Flow, Listener, MAX_FLOWS, MAX_WORKLOADS, Origin, Prefix, Share, Site};

use super::inbound;
use super::owner::Identity;
use super::programs::{Failure, describe};
use super::syscall::{self, Hook};
use crate::config::{CaptureConfig, Exclusion};

pub(super) struct Maps {
    #[expect(
        deprecated,
        reason = "its successor needs Linux 6.2 and serves other program types"
    )]
    slots: RefCell<aya::maps::CgroupStorage<MapData, u32>>,
    listeners: RefCell<HashMap<MapData, Site, Listener>>,
    ours: RefCell<SkStorage<MapData, u32>>,
    routes: RefCell<LpmTrie<MapData, Prefix, u8>>,
    current: RefCell<HashMap<MapData, u64, u8>>,
    /// The socket filter that removes entries from `current`.
    pub(super) route_filter: ProgramFd,
    excluded: RefCell<LpmTrie<MapData, Prefix, u8>>,
    enforces: RefCell<Array<MapData, u32>>,
    /// No program that is loaded later can use a map whose descriptor has been closed.
    _loopback: HashMap<MapData, u32, u8>,
    noticed: RefCell<HashMap<MapData, [u64; 3], u64>>,
    flows: HashMap<MapData, Flow, Origin>,
    pub(super) shares: Shares,
    pub(super) inbound: inbound::Program,
}

impl Maps {
    /// Takes the maps from a loaded object, and fills in the one that only a start can change.
    pub(super) fn new(
        object: &mut Ebpf,
        config: &CaptureConfig,
        identity: &Rc<Identity>,
    ) -> Result<Self, Failure> {
        let mut loopback: HashMap<_, u32, u8> = take(object, "LOOPBACK")?;
        for &port in &config.loopback {
            loopback.insert(u32::from(port), 1, 0)?;
        }

        let Some(Map::Array(shares)) = object.map("SHARES") else {
            return Err("the object has no array SHARES".into());
        };
        let route_filter = object.program("weir_routes");
        let route_filter = route_filter.ok_or("the object has no program weir_routes")?;
        Ok(Self {
            shares: Shares::map(shares)?,
            route_filter: route_filter.fd()?.try_clone()?,
            current: RefCell::new(take(object, "CURRENT")?),
            slots: RefCell::new(take(object, "WORKLOAD")?),
            listeners: RefCell::new(take(object, "LISTENERS")?),
            ours: RefCell::new(take(object, "OURS")?),
            routes: RefCell::new(take(object, "ROUTES")?),
            excluded: RefCell::new(take(object, "EXCLUDED")?),
            enforces: RefCell::new(take(object, "ENFORCES")?),
            _loopback: loopback,
            noticed: RefCell::new(take(object, "NOTICED")?),
            flows: take(object, "FLOWS")?,
            inbound: inbound::Program::new(object, identity)?,
        })
    }

    /// Replaces the exclusions. One that is in both lists is never absent meanwhile.
    pub(super) fn set_excluded(&self, old: &[Exclusion], new: &[Exclusion]) -> io::Result<()> {
        let key = |exclusion: &Exclusion| {
            let port = exclusion.port.unwrap_or(0).into();
            match exclusion.network {
                Some(network) => prefix(port, network),
                None => Key::new(Prefix::SCOPE_BITS, Prefix::new(port, Address::default())),
            }
        };
        let mut excluded = self.excluded.borrow_mut();
        for gone in old.iter().filter(|exclusion| !new.contains(exclusion)) {
            // It fails only if there is none.
            let _ = excluded.remove(&key(gone));
        }
        (new.iter()).try_for_each(|exclusion| excluded.insert(&key(exclusion), 1, 0).map_err(to_io))
    }

    pub(super) fn set_enforces(&self, enforces: bool) -> io::Result<()> {
        let mut map = self.enforces.borrow_mut();
        map.set(0, u32::from(enforces), 0).map_err(to_io)
    }

    /// Tells the programs on a cgroup which workload it is. With 0 they do nothing.
    pub(super) fn set_slot(&self, cgroup: u64, slot: u32) -> io::Result<()> {
        for hook in [Hook::Socket, Hook::Connect4, Hook::Connect6] {
            let key = aya::maps::CgroupStorageKey::new(cgroup, hook as u32);
            self.slots
                .borrow_mut()
                .insert(key, slot, 0)
                .map_err(to_io)?;
        }
        Ok(())
    }

    pub(super) fn mark_as_ours(&self, socket: &socket2::Socket) -> io::Result<()> {
        self.ours.borrow_mut().insert(socket, 1, 0).map_err(to_io)
    }

    pub(super) fn set_listener(&self, site: Site, listener: Listener) -> io::Result<()> {
        let mut listeners = self.listeners.borrow_mut();
        listeners.insert(site, listener, 0).map_err(to_io)
    }

    pub(super) fn remove_listener(&self, site: Site, subscription: u64) {
        // Each fails only if there is none.
        let _ = self.listeners.borrow_mut().remove(&site);
        let _ = self.current.borrow_mut().remove(&subscription);
    }

    /// Forgets when a workload's notices were sent, which would hold back those of the slot's next.
    pub(super) fn forget_notices(&self, slot: u32) {
        let mut noticed = self.noticed.borrow_mut();
        // The kernel starts over when the key that it stands on is evicted, so this needs a bound.
        let keys = noticed.keys().take(MAX_FLOWS).map_while(Result::ok);
        let is_its = |[_, workload, _]: &[u64; 3]| *workload as u32 & !super::SHUT == slot;
        for key in Vec::from_iter(keys.filter(is_its)) {
            // It fails only if there is none.
            let _ = noticed.remove(&key);
        }
    }

    /// Runs `copy`, and then calls the routes current, unless one has changed meanwhile.
    pub(super) fn refresh_routes(
        &self,
        subscription: u64,
        copy: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let set = |is_current: bool, flags| {
            // Without an entry the kernel refuses nothing, so a failure is safe.
            let _ = (self.current.borrow_mut()).insert(subscription, u8::from(is_current), flags);
        };
        set(false, IF_ABSENT);
        copy()?;
        set(true, IF_PRESENT);
        Ok(())
    }

    pub(super) fn add_route(&self, listener: u32, network: (IpAddr, u8)) -> io::Result<()> {
        let key = prefix(listener, network);
        self.routes.borrow_mut().insert(&key, 1, 0).map_err(to_io)
    }

    pub(super) fn remove_route(&self, listener: u32, network: (IpAddr, u8)) {
        // It fails only if there is none.
        let _ = self.routes.borrow_mut().remove(&prefix(listener, network));
    }

    /// Removes a flow, and gives its place in the workload's share back.
    pub(super) fn take_flow(&self, slot: u32, flow: &Flow) -> Option<Origin> {
        let origin = syscall::take(&self.flows, flow)?;
        self.shares
            .counters(slot)
            .pending
            .fetch_sub(1, Ordering::Relaxed);
        Some(origin)
    }

    /// The flows of one listener.
    pub(super) fn flows(&self, listener: u32) -> Vec<Flow> {
        // The kernel starts over when the key that it stands on is removed, so this needs a bound.
        let keys = self.flows.keys().take(MAX_FLOWS).map_while(Result::ok);
        keys.filter(|flow| flow.listener == listener).collect()
    }
}

/// Each workload's [`Share`], in memory that the kernel's programs use too.
pub(super) struct Shares(NonNull<[Counters; MAX_WORKLOADS]>);

/// The fields of a [`Share`].
#[repr(C)]
struct Counters {
    pending: AtomicU32,
    limit: AtomicU32,
    missed: AtomicU64,
}

const _: () = {
    assert!(size_of::<Counters>() == size_of::<Share>());
    assert!(offset_of!(Counters, pending) == offset_of!(Share, pending));
    assert!(offset_of!(Counters, missed) == offset_of!(Share, missed));
};

impl Shares {
    fn map(array: &MapData) -> io::Result<Self> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice, aliases nothing.
        let memory = unsafe {
            mmap(
                None,
                SIZE,
                access,
                MapFlags::MAP_SHARED,
                array.fd().as_fd(),
                0,
            )
        };
        Ok(Self(memory?.cast()))
    }

    /// Readies a slot for a new workload.
    pub(super) fn reset(&self, slot: u32, limit: usize) {
        self.counters(slot).pending.store(0, Ordering::Relaxed);
        self.counters(slot).missed.store(0, Ordering::Relaxed);
        self.set_limit(slot, limit);
    }

    pub(super) fn set_limit(&self, slot: u32, limit: usize) {
        self.counters(slot)
            .limit
            .store(limit as u32, Ordering::Relaxed);
    }

    /// How many of the workload's connections are redirected and not yet accepted.
    pub(super) fn pending(&self, slot: u32) -> u32 {
        self.counters(slot).pending.load(Ordering::Relaxed)
    }

    /// How many of its connections could not be redirected.
    pub(super) fn missed(&self, slot: u32) -> u64 {
        self.counters(slot).missed.load(Ordering::Relaxed)
    }

    fn counters(&self, slot: u32) -> &Counters {
        // SAFETY: the mapping lives as long as `self`, and the kernel changes it only atomically.
        &(unsafe { self.0.as_ref() })[slot as usize]
    }
}

impl Drop for Shares {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.0.cast(), SIZE.get()) };
    }
}

/// Takes the map `name` out of `object`, as the type that the caller expects.
pub(super) fn take<M>(object: &mut Ebpf, name: &str) -> Result<M, Failure>
where
    M: TryFrom<Map, Error = MapError>,
{
    let map = object.take_map(name);
    Ok(map
        .ok_or_else(|| format!("the object has no map {name}"))?
        .try_into()?)
}

fn prefix(scope: u32, (address, length): (IpAddr, u8)) -> Key<Prefix> {
    let width = if address.is_ipv4() { 32 } else { 128 };
    let bits = Prefix::BITS - width + u32::from(length);
    Key::new(bits, Prefix::new(scope, address.into()))
}

pub(super) fn to_io(error: MapError) -> io::Error {
    io::Error::other(describe(&error))
}

/// `BPF_NOEXIST` and `BPF_EXIST`.
pub(super) const IF_ABSENT: u64 = 1;
pub(super) const IF_PRESENT: u64 = 2;

const SIZE: NonZeroUsize = NonZeroUsize::new(size_of::<[Share; MAX_WORKLOADS]>()).unwrap();
