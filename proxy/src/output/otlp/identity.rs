//! A span's ids, and whether its trace is sampled.
//!
//! Ids are keyed hashes of exchange numbers, so a call knows its turn's without a table, however
//! long it outlasts the turn, and whatever the session is called by then.

use std::hash::Hash;

use crate::session::{Call, Caller, Digest, Lineage};

pub(super) struct Identity {
    pub(super) trace: [u8; 16],
    pub(super) span: SpanId,
    pub(super) parent: Option<SpanId>,
    /// Whoever began the trace, if Weir did not.
    caller: Option<Caller>,
}

pub(super) type SpanId = [u8; 8];

impl Identity {
    pub(super) fn of(call: &Call) -> Self {
        let root = match call.placement.lineage {
            Lineage::Unknown => return Self::root(call.exchange, None),
            Lineage::Turn(turn, caller) if turn == call.exchange => {
                return Self::root(turn, caller);
            }
            Lineage::Turn(turn, caller) => Self::root(turn, caller),
            Lineage::Conversation => Self::of_conversation(call),
        };
        Self {
            span: id("span", call.exchange),
            parent: Some(root.span),
            ..root
        }
    }

    /// Of the span that stands for the call's whole session.
    pub(super) fn of_conversation(call: &Call) -> Self {
        Self::root((&call.peers.workload.id, call.session()), None)
    }

    pub(super) fn has_remote_parent(&self) -> bool {
        self.caller
            .is_some_and(|caller| self.parent == Some(caller.span))
    }

    fn root(name: impl Hash + Copy, caller: Option<Caller>) -> Self {
        let own = || {
            let mut trace = [0; 16];
            trace[..8].copy_from_slice(&id("high", name));
            trace[8..].copy_from_slice(&id("low", name));
            trace
        };
        Self {
            trace: caller.map_or_else(own, |caller| caller.trace),
            span: id("span", name),
            parent: caller.map(|caller| caller.span),
            caller,
        }
    }
}

/// Decides by the trace alone, so a turn and its calls stay together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sampler {
    pub(super) ratio: f64,
    pub(super) follows_caller: bool,
}

impl Sampler {
    pub(super) fn takes(self, identity: &Identity) -> bool {
        /// W3C Trace Context has the randomness in an id's last seven bytes.
        const RANGE: u128 = 1 << 56;
        match identity.caller {
            Some(caller) if self.follows_caller => caller.is_sampled,
            _ => {
                let threshold = ((1.0 - self.ratio) * RANGE as f64) as u128;
                u128::from_be_bytes(identity.trace) % RANGE >= threshold
            }
        }
    }
}

/// Zero is no id.
fn id(purpose: &str, name: impl Hash) -> SpanId {
    Digest::of((purpose, name)).0.max(1).to_be_bytes()
}
