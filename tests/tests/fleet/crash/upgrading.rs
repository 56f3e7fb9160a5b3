//! The pins, when a live Weir is taken over.

use super::{CLOSED, INBOUND, Node, PORT, Way, crash};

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
