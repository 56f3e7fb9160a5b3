//! The `sk_lookup` program, and the proxy's side of its maps.
//!
//! The kernel does not tell that program which namespace it runs in, so each gets a copy of its own
//! that does know. All copies share their other maps with the cgroup programs, which aya's loader
//! can arrange only through a mounted bpffs.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, SockHash};
use aya::programs::loaded_programs;
use aya_obj::Object;
use socket2::Socket;
use weir_common::{Bound, Dial, Door};

use crate::capture::maps::{IF_ABSENT, IF_PRESENT, take, to_io};
use crate::capture::namespace::Namespace;
use crate::capture::owner::Identity;
use crate::capture::programs::{Failure, OBJECT};
use crate::capture::syscall;
use crate::sync::lock;

pub(in crate::capture) struct Program {
    doors: RefCell<SockHash<MapData, Door>>,
    bound: RefCell<HashMap<MapData, Door, Bound>>,
    guarded: RefCell<HashMap<MapData, Door, u8>>,
    pub(in crate::capture) dials: Arc<Dials>,
    identity: Rc<Identity>,
}

impl Program {
    pub(in crate::capture) fn new(
        object: &mut Ebpf,
        identity: &Rc<Identity>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            doors: RefCell::new(take(object, "DOORS")?),
            bound: RefCell::new(take(object, "BOUND")?),
            guarded: RefCell::new(take(object, "GUARDED")?),
            identity: Rc::clone(identity),
            dials: Arc::new(Dials(Mutex::new(take(object, "DIALS")?))),
        })
    }

    /// Attaches a copy to the namespace that has `cookie`. It stays until the result is closed.
    pub(super) fn attach(&self, namespace: &Namespace, cookie: u64) -> Result<OwnedFd, Failure> {
        let copy = self.load(cookie)?;
        self.identity.sign(copy.as_fd())?;
        let link = syscall::link_to_namespace(copy.as_fd(), namespace.as_fd())?;
        // Each would steer the other's dial, for ever, unless they list those in one map. Of two that
        // start together, one sees the other.
        let attached = syscall::lookup_programs(namespace.as_fd())?;
        let ours = self.dials.lock().map().info()?.id();
        let is_shared = attached.len() > 1
            && loaded_programs().flatten().any(|program| {
                attached.contains(&program.id())
                    && program.name_as_str() == Some(NAME)
                    && matches!(program.map_ids(), Ok(Some(maps)) if !maps.contains(&ours))
                    && !self.identity.outlives(&program)
            });
        if is_shared {
            return Err(
                "another Weir has --inbound there, and a namespace can have only one".into(),
            );
        }
        Ok(link)
    }

    pub(super) fn open(&self, door: Door, listener: &Socket) -> io::Result<()> {
        let mut doors = self.doors.borrow_mut();
        doors.insert(door, listener.as_raw_fd(), 0).map_err(to_io)
    }

    pub(super) fn close(&self, door: Door) {
        // Each fails only if there is none.
        let _ = self.doors.borrow_mut().remove(&door);
        let _ = self.bound.borrow_mut().remove(&door);
    }

    /// Has the callers of a port refused whenever they cannot be steered, in either family.
    pub(super) fn guard(&self, cookie: u64, port: u16) -> io::Result<()> {
        let mut guarded = self.guarded.borrow_mut();
        let mut guard = |is_v4| guarded.insert(Door::new(cookie, port.into(), is_v4), 1, 0);
        guard(true).and(guard(false)).map_err(to_io)
    }

    pub(super) fn unguard(&self, cookie: u64, port: u16) {
        for is_v4 in [true, false] {
            // It fails only if there is none.
            let _ = (self.guarded.borrow_mut()).remove(&Door::new(cookie, port.into(), is_v4));
        }
    }

    /// Whether the workload has called `listen` on the door's port since it was last surveyed.
    pub(super) fn is_stale(&self, door: Door) -> bool {
        self.bound.borrow().get(&door, 0).is_err()
    }

    /// Call it before reading the listeners, so that a `listen` meanwhile makes the door stale.
    pub(super) fn begin_survey(&self, door: Door) {
        // Without an entry every caller is steered, so a failure is safe.
        let _ = (self.bound.borrow_mut()).insert(door, Bound::EVERYWHERE, IF_ABSENT);
    }

    pub(super) fn end_survey(&self, door: Door, bound: Bound) {
        // It fails if the door is stale again.
        let _ = self.bound.borrow_mut().insert(door, bound, IF_PRESENT);
    }

    fn load(&self, cookie: u64) -> Result<OwnedFd, Failure> {
        let mut namespace = Array::<_, u64>::create(1, 0)?;
        namespace.set(0, cookie, 0)?;

        let mut object = Object::parse(OBJECT)?;
        let sections = object.functions.keys().map(|key| key.0).collect();
        let definitions = std::mem::take(&mut object.maps);
        let descriptor = |map: &MapData| map.fd().as_fd().as_raw_fd();
        let maps = definitions.iter().map(|(name, definition)| {
            let descriptor = match name.as_str() {
                "NAMESPACE" => descriptor(namespace.map()),
                "DOORS" => descriptor(self.doors.borrow().map()),
                "BOUND" => descriptor(self.bound.borrow().map()),
                "GUARDED" => descriptor(self.guarded.borrow().map()),
                "DIALS" => descriptor(self.dials.lock().map()),
                // Only other programs use it.
                _ => -1,
            };
            (name.as_str(), descriptor, definition)
        });
        object.relocate_maps(maps, &sections)?;
        object.relocate_calls(&sections)?;
        let function = (object.programs.get(NAME))
            .and_then(|program| object.functions.get(&program.function_key()))
            .ok_or("the object lacks a program")?;
        syscall::load_lookup_program(NAME, &function.instructions, &object.license)
            .map_err(|error| format!("cannot load {NAME}: {error}").into())
    }
}

/// Weir's own connections to inbound ports, which are not steered.
pub(in crate::capture) struct Dials(Mutex<HashMap<MapData, Dial, u8>>);

impl Dials {
    /// The map, for a successor to [`adopt`](Self::adopt).
    pub(in crate::capture) fn lend(&self) -> io::Result<OwnedFd> {
        self.lock().map().fd().as_fd().try_clone_to_owned()
    }

    /// Uses another Weir's map from now on, so that neither steers the other's dials. Of their two
    /// programs the earlier has each caller, for as long as it wants that port.
    pub(in crate::capture) fn adopt(&self, map: OwnedFd) -> Result<(), Failure> {
        *self.lock() = Map::HashMap(MapData::from_fd(map)?).try_into()?;
        Ok(())
    }

    /// Lets `dial` through until the result is dropped. Fails if another connection has its ends.
    pub(super) fn exempt(self: &Arc<Self>, dial: Dial) -> io::Result<Exemption> {
        self.lock().insert(dial, 1, IF_ABSENT).map_err(to_io)?;
        let dials = Arc::clone(self);
        Ok(Exemption { dials, dial })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<MapData, Dial, u8>> {
        lock(&self.0)
    }
}

pub(super) struct Exemption {
    dials: Arc<Dials>,
    dial: Dial,
}

impl Drop for Exemption {
    fn drop(&mut self) {
        // It fails only if there is none.
        let _ = self.dials.lock().remove(&self.dial);
    }
}

const NAME: &str = "weir_inbound";
