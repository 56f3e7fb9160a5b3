//! The workloads that are attached, by their slots in the kernel's maps.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;
use weir_common::MAX_FLOWS;

use super::Task;
use super::attachment::Attachment;
use super::departure::Departures;
use super::maps::Maps;

pub(super) struct Workloads {
    pub(super) by_slot: RefCell<BTreeMap<u32, Entry>>,
    pub(super) departures: Departures,
    pub(super) largest_share: Cell<usize>,
    pub(super) emptied: Notify,
}

pub(super) struct Entry {
    pub(super) attachment: Rc<Attachment>,
    pub(super) _watch: Task,
}

impl Workloads {
    pub(super) fn new(largest_share: usize) -> Self {
        Self {
            by_slot: RefCell::default(),
            departures: Departures::default(),
            largest_share: Cell::new(largest_share),
            emptied: Notify::new(),
        }
    }

    pub(super) fn attachment(&self, slot: u32) -> Option<Rc<Attachment>> {
        Some(Rc::clone(&self.by_slot.borrow().get(&slot)?.attachment))
    }

    pub(super) fn attachments(&self) -> Vec<Rc<Attachment>> {
        let by_slot = self.by_slot.borrow();
        by_slot
            .values()
            .map(|it| Rc::clone(&it.attachment))
            .collect()
    }

    pub(super) fn remove(&self, slot: u32, maps: &Maps) {
        if let Some(Entry { attachment, .. }) = self.by_slot.borrow_mut().remove(&slot) {
            (self.departures).add(&attachment.target.workload, attachment.followers.take());
            maps.forget_notices(slot);
        }
        self.share_out(maps);
        self.emptied.notify_one();
    }

    /// Divides the map of flows evenly, so that no workload can fill it for the others.
    pub(super) fn share_out(&self, maps: &Maps) {
        let by_slot = self.by_slot.borrow();
        for &slot in by_slot.keys() {
            let share = self.largest_share.get().min(MAX_FLOWS / by_slot.len());
            maps.shares.set_limit(slot, share);
        }
    }
}
