//! The next start, and the pins that it finds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use socket2::SockRef;
use weir_tests::{PATIENCE, assert_connected, succeed, wait_until};

use super::{CLOSED, INBOUND, Node, PORT, Way, assert_fails, crash, ready};

#[test]
fn a_client_in_a_tight_loop_never_goes_direct_through_crashes_and_restarts() {
    let node = Node::create();
    let mut weir = node.run(&[CLOSED]);
    let (captured, refused) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let sees = |count: &AtomicUsize| {
        let before = count.load(Ordering::Relaxed);
        wait_until("the client tries again", || {
            count.load(Ordering::Relaxed) > before
        });
    };
    node.server.set_nonblocking(true).unwrap();
    let destination = node.server.local_addr().unwrap();

    let (_weir, direct) = thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            let rounds = [
                (Signal::SIGKILL, true),
                (Signal::SIGTERM, true),
                (Signal::SIGKILL, false),
            ];
            for (signal, is_closed) in rounds {
                weir.signal(signal);
                weir.wait();
                sees(&refused);
                weir = node.run(if is_closed { &[CLOSED] } else { &[] });
                sees(&captured);
                assert_eq!(node.sets().len(), usize::from(is_closed));
            }
            weir
        });
        let (start, mut direct) = (Instant::now(), 0);
        while !restarts.is_finished() && start.elapsed() < PATIENCE * 3 {
            if let Ok(client) = node.scene.agent.connect(destination) {
                // A reset leaves no port in TIME_WAIT.
                SockRef::from(&client)
                    .set_linger(Some(Duration::ZERO))
                    .unwrap();
                match client.local_addr().unwrap().ip().is_loopback() {
                    true => drop(captured.fetch_add(1, Ordering::Relaxed)),
                    false => direct += 1,
                }
            } else {
                refused.fetch_add(1, Ordering::Relaxed);
            }
            while node.server.accept().is_ok() {}
        }
        (restarts.join().unwrap(), direct)
    });
    assert_eq!(direct, 0);
}

#[test]
fn a_start_without_the_flag_fails_open_again() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    crash(node.run(&[CLOSED, INBOUND]));
    let mut weir = node.run(&[INBOUND]);
    assert_eq!(
        (node.way(), node.way_in(&app)),
        (Way::Captured, Way::Captured)
    );
    assert!(weir.stop().success());
    assert_eq!((node.way(), node.way_in(&app)), (Way::Direct, Way::Direct));
}

#[test]
fn what_crashes_in_the_middle_of_pinning_leave_is_replaced_by_one_set() {
    let node = Node::create();
    crash(node.run(&[CLOSED]));
    let first = node.sets().remove(0);
    // Pins that are out of sight stay, as they would if their successor died before removing them.
    node.among_pins(&format!("mv {first} hidden"));
    let weir = node.run(&[CLOSED]);
    weir.diagnostic("their pins are not in this /sys/fs/bpf");
    crash(weir);
    node.among_pins("rm $(ls -d *-*/[0-9]* | head -n 2)");
    let (workload, _) = first.rsplit_once('-').unwrap();
    node.among_pins(&format!("mv hidden {first} && mkdir {workload}-2000000000"));
    assert_eq!((node.sets().len(), node.way()), (3, Way::Refused));

    let _weir = node.run(&[CLOSED]);
    assert_eq!((node.sets().len(), node.way()), (1, Way::Captured));
}

#[test]
fn the_next_weir_need_not_wait_for_a_drain() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    let mut old = node.run(&[CLOSED, INBOUND]);
    let (client, server) = node.scene.connect(&node.server);
    assert_connected(&client, &server);
    old.signal(Signal::SIGTERM);
    old.event("detached");

    let _new = node.run(&[CLOSED, INBOUND]);
    assert_eq!(
        (node.way(), node.way_in(&app)),
        (Way::Captured, Way::Captured)
    );
    assert_connected(&client, &server);
    drop((client, server));
    assert!(old.wait().success());
    assert_eq!((node.sets().len(), node.way()), (1, Way::Captured));
}

#[test]
fn a_workload_that_the_next_start_does_not_name_is_adopted_as_it_was() {
    let node = Node::create();
    let (agent, cgroup) = node.neighbour();
    let (own_app, app) = (
        Node::serve(&node.scene.agent, PORT),
        Node::serve(&agent, 9000),
    );
    let weir = node.run(&[CLOSED, INBOUND]);
    let pid = agent.pid().to_string();
    succeed(&mut node.command("attach", &["--pid", &pid, "--inbound=9000"]));
    let workload = weir.events("attached", 2).remove(1)["workload"].take();
    crash(weir);
    assert_eq!(
        (node.way_of(&agent), node.way_in(&app)),
        (Way::Refused, Way::Refused)
    );

    let weir = node.run(&[CLOSED, INBOUND]);
    weir.event_where("attached", |it| it["workload"] == workload);
    assert_eq!(
        (node.way_of(&agent), node.way_in(&app)),
        (Way::Captured, Way::Captured)
    );
    assert_eq!(
        (node.sets().len(), node.way_in(&own_app)),
        (2, Way::Captured)
    );

    // It was named by a pid, so it ends with its last process.
    cgroup.kill();
    weir.event_where("detached", |it| it["workload"] == workload);
    assert_eq!(node.sets().len(), 1);
    crash(weir);
    assert_eq!(node.way_in(&own_app), Way::Refused);
}

#[test]
fn a_weir_that_waits_for_attaches_outlasts_what_it_has_adopted() {
    let node = Node::create();
    let (agent, cgroup) = node.neighbour();
    let pid = agent.pid().to_string();
    crash(ready(&mut node.command("run", &[CLOSED, "--pid", &pid])));
    let socket = format!("{}/admin.sock", node.state());
    let weir = ready(&mut node.command("run", &["--admin", &socket]));
    cgroup.kill();
    weir.event("detached");
    succeed(&mut node.command("attach", &["--cgroup", node.scene.cgroup.as_str()]));
    assert_eq!(node.way(), Way::Captured);
}

#[test]
fn a_start_that_fails_leaves_the_workload_refused() {
    let node = Node::create();
    crash(node.run(&[CLOSED]));
    // A process in Weir's own namespace cannot have inbound ports.
    let cgroup = weir_tests::Cgroup::create();
    let _agent = weir_tests::Agent::start(&cgroup, &node.scene.host);
    let targets = [
        "--cgroup",
        node.scene.cgroup.as_str(),
        "--cgroup",
        cgroup.as_str(),
    ];
    assert_fails(
        node.command("run", &targets).arg(INBOUND),
        &["the host's network"],
    );
    assert_eq!((node.sets().len(), node.way()), (1, Way::Refused));
}

#[test]
fn the_pins_of_another_state_directory_are_neither_taken_nor_removed() {
    let node = Node::create();
    crash(node.run(&[CLOSED]));
    let (before, other) = (node.sets(), format!("{}-other", node.state()));
    let mut command = node.command_with(&other, "run", &["--cgroup", node.scene.cgroup.as_str()]);
    let fix = format!("weir detach --all --state-dir {}", node.state());
    assert_fails(&mut command, &["another --state-dir", "has ended", &fix]);

    let (_agent, cgroup) = node.neighbour();
    let weir = ready(&mut node.command_with(&other, "run", &["--cgroup", cgroup.as_str()]));
    assert_eq!(weir.events("attached", 1).len(), 1);
    succeed(&mut node.command_with(&other, "detach", &["--all"]));
    assert_eq!((node.sets(), node.way()), (before, Way::Refused));
}

#[test]
fn a_live_weir_keeps_its_pins_when_another_starts_beside_it() {
    let node = Node::create();
    let first = node.run(&[CLOSED]);
    let (_agent, cgroup) = node.neighbour();
    let second = ready(&mut node.command("run", &["--cgroup", cgroup.as_str()]));
    assert_eq!(second.events("attached", 1).len(), 1);
    crash(first);
    assert_eq!(node.way(), Way::Refused);
}
