//! Workloads, where there is no cgroup to go by: each is a machine, known by its address.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::listeners;
use crate::net::{Directory, Finding};
use crate::resolve::Resolver;
use crate::session::Workload;

/// Where a forward listener's client or a reverse listener's backend runs.
pub(super) struct Machine {
    pub(super) workload: Arc<Workload>,
    /// It is Weir's own.
    is_local: bool,
    resolver: Resolver,
}

impl Machine {
    fn new(workload: Arc<Workload>, is_local: bool) -> Arc<Self> {
        Arc::new(Self {
            workload,
            is_local,
            resolver: Resolver::default(),
        })
    }

    /// Why this machine may not have Weir dial `destination`, if it may not.
    fn objection(&self, destination: SocketAddr) -> Option<&'static str> {
        let is_link_local = match destination.ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        if listeners::is_own(destination) {
            Some("it is one of Weir's own listeners")
        } else if !self.is_local && (destination.ip().is_loopback() || is_link_local) {
            // What listens there trusts its clients for being on Weir's machine.
            Some("a client on another machine may not reach loopback or link-local addresses")
        } else {
            None
        }
    }
}

impl Directory for Machine {
    fn find<'a>(&'a self, host: &'a str, port: u16) -> Finding<'a> {
        Box::pin(async move {
            let addresses = self.resolver.resolve(host, port).await?;
            let objection = addresses.iter().find_map(|&to| self.objection(to));
            match objection {
                Some(why) => Err(io::Error::new(io::ErrorKind::PermissionDenied, why)),
                None => Ok(addresses),
            }
        })
    }
}

/// Weir's own machine, and a bounded number of others.
pub(super) struct Machines {
    pub(super) local: Arc<Machine>,
    /// With the turn in which each was last asked for. Its connections hold it too.
    remote: HashMap<IpAddr, (Arc<Machine>, u64)>,
    turn: u64,
}

impl Machines {
    pub(super) fn new(local: Arc<Workload>) -> Self {
        Self {
            local: Machine::new(local, true),
            remote: HashMap::new(),
            turn: 0,
        }
    }

    /// Another machine than Weir's. `None` if there is no room, since all that are known are in use.
    pub(super) fn remote(&mut self, address: IpAddr) -> Option<Arc<Machine>> {
        if self.remote.len() >= MOST && !self.remote.contains_key(&address) {
            let known = self.remote.iter();
            let idle = known.filter(|(_, (machine, _))| Arc::strong_count(machine) == 1);
            let oldest = *idle.min_by_key(|(_, (_, turn))| turn)?.0;
            self.remote.remove(&oldest);
        }
        let new = || (Machine::new(workload(address.to_string()), false), 0);
        let (machine, turn) = self.remote.entry(address).or_insert_with(new);
        self.turn += 1;
        *turn = self.turn;
        Some(machine.clone())
    }
}

pub(super) fn workload(name: impl Into<String>) -> Arc<Workload> {
    let name = name.into();
    Arc::new(Workload {
        id: name.clone(),
        name,
        ..Workload::default()
    })
}

const MOST: usize = 1024;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn address(number: usize) -> IpAddr {
        Ipv4Addr::from_bits(0xC612_0000 + number as u32).into()
    }

    #[test]
    fn only_a_machine_with_no_connection_makes_room_for_another() {
        let mut machines = Machines::new(workload("local"));
        let mut used: Vec<_> = (0..MOST).map(|n| machines.remote(address(n))).collect();
        assert!(machines.remote(address(MOST)).is_none());
        assert!(machines.remote(address(0)).is_some());
        (used[0], used[7]) = (None, None);
        assert!(machines.remote(address(MOST)).is_some());
        assert_eq!(machines.remote.len(), MOST);
        assert!(!machines.remote.contains_key(&address(7)));
    }

    #[test]
    fn what_only_this_machine_can_reach_is_kept_from_others() {
        let mut machines = Machines::new(workload("local"));
        let remote = machines.remote(address(0)).unwrap();
        for near in ["127.9.9.9:1", "[::1]:1", "169.254.7.7:1", "[fe80::7]:1"] {
            assert!(remote.objection(near.parse().unwrap()).is_some(), "{near}");
            assert!(machines.local.objection(near.parse().unwrap()).is_none());
        }
        assert!(remote.objection((address(1), 1).into()).is_none());
    }
}
