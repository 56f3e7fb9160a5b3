mod delivery;
mod json_form;
mod released;
mod text_form;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Feed;
use crate::capture::unread_by_peer;
use crate::limits::{Limits, Timeouts};
use crate::session::{
    Call, Direction, Mcp, Outcome, Peers, Placement, Protocol, Scalar, Shape, Workload,
};

/// 2026-09-21T14:13:20.123456Z
fn time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(1_790_000_000_123_456)
}

pub(super) fn feed() -> Arc<Feed> {
    Feed::new(&Limits::default(), &Timeouts::default(), unread_by_peer)
}

pub(super) fn peers() -> Peers {
    Peers {
        workload: Arc::new(Workload {
            id: "w1".into(),
            name: "agent".into(),
            container: Some("c0ffee".into()),
            ..Workload::default()
        }),
        direction: Direction::Outbound,
        source: "10.0.100.2:40000".parse().unwrap(),
        destination: "[2001:db8::1]:80".parse().unwrap(),
        pid: Some(42),
        process: Some("python3".into()),
        container: None,
    }
}

/// A connection from the container `app` of the pod `shop/agent`.
pub(super) fn peers_in_pod() -> Peers {
    let pod = crate::session::Pod::new("shop", "agent", "/pod".into());
    Peers {
        workload: Arc::new(Workload {
            id: "w1".into(),
            name: "shop/agent".into(),
            pod: Some(Arc::new(pod)),
            ..Workload::default()
        }),
        container: Some(Arc::new(crate::session::Container {
            id: "c0ffee".into(),
            name: "app".to_owned().into(),
        })),
        ..peers()
    }
}

pub(super) fn call(protocol: Option<Protocol>) -> Call {
    Call {
        exchange: 7,
        peers: Arc::new(peers()),
        method: http::Method::POST,
        host: Some("tools".into()),
        path: "/mcp".into(),
        protocol,
        placement: Placement::default(),
    }
}

pub(super) fn tool_call() -> Mcp {
    Mcp {
        method: Some("tools/call".into()),
        id: Some(Scalar::Number(3.into())),
        tool: Some("add".into()),
        ..Mcp::default()
    }
}

pub(super) fn success() -> Outcome {
    Outcome {
        status: Some(200),
        mode: Some(Shape::Streamed),
        duration: Duration::from_micros(1_234_567),
        ..Outcome::default()
    }
}
