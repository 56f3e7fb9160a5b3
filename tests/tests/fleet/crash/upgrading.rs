//! The pins, when a live Weir is taken over, and when either Weir is killed meanwhile.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use weir_tests::{Weir, assert_connected, wait_until};

use super::{CLOSED, INBOUND, Node, PORT, Way, crash};
use crate::upgrade::peer::Peer;

#[test]
fn the_pins_pass_to_the_new_weir_even_of_a_workload_that_it_does_not_name() {
    let node = Node::create();
    let (neighbour, cgroup) = node.neighbour();
    let app = Node::serve(&node.scene.agent, PORT);
    let ways = || [node.way(), node.way_of(&neighbour), node.way_in(&app)];
    let mut old = node.run(&[CLOSED, INBOUND, "--cgroup", cgroup.as_str()]);
    let olds = node.sets();

    let new = node.run(&[CLOSED, INBOUND]);
    assert_eq!(ways(), [const { Way::Captured }; 3]);
    let news = node.sets();
    assert!(news.len() == 2 && news.iter().all(|set| !olds.contains(set)));
    assert!(old.wait().success());
    assert_eq!(ways(), [const { Way::Captured }; 3]);
    crash(new);
    assert_eq!(ways(), [const { Way::Refused }; 3]);
}

#[test]
fn if_the_old_weir_is_killed_at_any_step_the_new_one_has_all_once_it_is_ready() {
    for (flags, step) in cases() {
        let node = Node::create();
        let app = Node::serve(&node.scene.agent, PORT);
        let old = node.run(flags);
        let (new, ends) = begin(&node, &old, flags, step);
        crash(old);
        drop(ends);
        new.event("ready");
        assert_has_all(&node, &new, &app, flags);
    }
}

#[test]
fn if_the_new_weir_is_killed_at_any_step_the_next_one_takes_over() {
    for (flags, step) in cases() {
        let node = Node::create();
        let app = Node::serve(&node.scene.agent, PORT);
        let mut old = node.run(flags);
        // It keeps the old one from exiting.
        let (client, server) = node.scene.connect(&node.server);
        let (new, ends) = begin(&node, &old, flags, step);
        crash(new);
        drop(ends);
        if step == Step::Agreed {
            wait_until("no Weir has the socket", || !old.admin_socket().exists());
            let way = || match flags.contains(&CLOSED) {
                true => Way::Refused,
                false => Way::Direct,
            };
            assert_eq!((node.way(), node.way_in(&app)), (way(), way()));
        } else {
            old.diagnostic("has not taken over");
            assert_has_all(&node, &old, &app, flags);
        }

        let next = node.run(flags);
        assert_has_all(&node, &next, &app, flags);
        assert_connected(&client, &server);
        drop((client, server));
        assert!(old.wait().success());
        assert_has_all(&node, &next, &app, flags);
    }
}

/// The last message that has been sent, and has not arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Offer,
    Ready,
    Agreed,
}

fn cases() -> impl Iterator<Item = (&'static [&'static str], Step)> {
    let steps = |flags| [Step::Offer, Step::Ready, Step::Agreed].map(|step| (flags, step));
    let cases = [&[INBOUND][..], &[INBOUND, CLOSED]]
        .into_iter()
        .flat_map(steps);
    cases.inspect(|case| println!("{case:?}"))
}

/// Starts a new Weir, and carries the messages between the two as far as `step`.
fn begin(node: &Node, old: &Weir, flags: &[&str], step: Step) -> (Weir, [Peer; 2]) {
    let (path, aside) = (old.admin_socket(), old.admin_socket().with_extension("old"));
    fs::rename(path, &aside).unwrap();
    let listener = UnixListener::bind(path).unwrap();
    let mut command = node.command("run", &["--cgroup", node.scene.cgroup.as_str()]);
    let weir = Weir::spawn(command.args(flags));
    let mut new = Peer::accept(&listener);
    fs::rename(aside, path).unwrap();
    let mut old = Peer::connect(path);

    old.send(&(new.head() + &new.line()), &[]);
    let offer = old.head() + &old.line();
    let descriptors = std::mem::take(&mut old.descriptors);
    if step != Step::Offer {
        new.send(&offer, &descriptors);
        let ready = new.line();
        if step == Step::Agreed {
            old.send(&ready, &[]);
            assert_eq!(old.line(), "{}\n");
        }
    }
    (weir, [old, new])
}

/// Asserts that `weir` alone has the agent, the pins and the admin socket.
#[track_caller]
fn assert_has_all(node: &Node, weir: &Weir, app: &TcpListener, flags: &[&str]) {
    let count = || {
        let log = weir.log().into_iter();
        log.filter(|event| event["type"] == "connection").count()
    };
    let before = count();
    let ways = (node.way(), node.way_in(app));
    assert_eq!(ways, (Way::Captured, Way::Captured));
    weir.events("connection", before + 3);
    assert_eq!(weir.get("/v1/workloads").0, 200);
    if flags.contains(&CLOSED) {
        assert_eq!(node.sets().len(), 1);
    }
}
