//! How pins are made, found and removed.

use serde_json::{Value, json};
use weir_tests::{Weir, succeed, wait_until};

use super::{CLOSED, INBOUND, Node, PORT, Way, assert_fails, crash, ready};

#[test]
fn a_bpffs_is_mounted_once_with_a_warning_that_it_is_not_the_hosts() {
    let node = Node::create();
    let weir = node.run(&[CLOSED]);
    weir.diagnostic("ends with this mount namespace");
    crash(weir);
    let mut weir = node.run(&[CLOSED]);
    weir.stop();
    assert_eq!(weir.diagnostics(), "");
    assert_eq!(
        node.shell("grep -c ' /sys/fs/bpf ' /proc/self/mounts"),
        "1\n"
    );
}

#[test]
fn a_place_that_cannot_hold_pins_is_an_error_and_nothing_is_attached() {
    for (script, problem, fix) in [
        (
            "mount -t bpf -o ro bpf /sys/fs/bpf",
            "cannot pin",
            "writable",
        ),
        (
            "mount -t bpf bpf /sys/fs/bpf; mkdir /sys/fs/bpf/weir; chown 65534 /sys/fs/bpf/weir",
            "not a directory of root's",
            "root's or absent",
        ),
    ] {
        let node = Node::create();
        node.shell(script);
        let mut command = node.command("run", &[CLOSED, "--cgroup", node.scene.cgroup.as_str()]);
        assert_fails(&mut command, &[problem, fix]);
        assert_eq!(node.way(), Way::Direct);
    }
}

#[test]
fn a_bpffs_that_cannot_be_mounted_is_an_error() {
    let node = Node::create();
    let mut command = node.bpffs.command(&node.scene.host, "sh");
    // Only the cgroups are left in /sys/fs.
    let script = r#"mount -t tmpfs none /run; mkdir /run/cgroup; mount --rbind /sys/fs/cgroup /run/cgroup
        mount -t tmpfs none /sys/fs; mkdir /sys/fs/cgroup; mount --rbind /run/cgroup /sys/fs/cgroup
        umount --lazy /run; exec "$@""#;
    command.args(["-ec", script, "sh"]).arg(Weir::binary());
    command.args(["run", CLOSED, "--cgroup", node.scene.cgroup.as_str()]);
    assert_fails(&mut command, &["cannot mount bpffs", "mount -t bpf"]);
}

#[test]
fn detach_unpins_while_weir_runs() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    let _weir = node.run(&[CLOSED, INBOUND]);
    for how in [&["--cgroup", node.scene.cgroup.as_str()][..], &["--all"]] {
        succeed(&mut node.command("attach", &[INBOUND, "--cgroup", node.scene.cgroup.as_str()]));
        assert_eq!((node.sets().len(), node.way_in(&app)), (1, Way::Captured));
        assert!(succeed(&mut node.command("detach", how)).contains("is detached"));
        assert_eq!((node.way(), node.way_in(&app)), (Way::Direct, Way::Direct));
        assert_eq!(node.sets(), [""; 0]);
    }
}

#[test]
fn detach_unpins_with_no_weir_however_the_workload_is_named() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    let (cgroup, pid) = (node.scene.cgroup.as_str(), node.scene.agent.pid());
    for turn in 0..5 {
        let weir = node.run(&[CLOSED, INBOUND]);
        let workload = weir.event("attached")["workload"].take();
        let [id, name] = ["id", "name"].map(|key| workload[key].as_str().unwrap());
        crash(weir);
        let ways = [
            id,
            name,
            &format!("--cgroup={cgroup}"),
            &format!("--pid={pid}"),
            "--all",
        ];
        let said = succeed(&mut node.command("detach", &[ways[turn]]));
        assert_eq!(said, format!("{name} ({id}) is detached\n"));
        assert_eq!((node.way(), node.way_in(&app)), (Way::Direct, Way::Direct));
        assert_eq!(node.sets(), [""; 0]);
    }
    assert_eq!(succeed(&mut node.command("detach", &["--all"])), "");
}

#[test]
fn detach_removes_only_what_it_names_and_nothing_if_a_name_is_wrong() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    let (agent, cgroup) = node.neighbour();
    crash(node.run(&[CLOSED, INBOUND, "--cgroup", cgroup.as_str()]));
    let mut command = node.command("detach", &["--cgroup", cgroup.as_str(), "nobody"]);
    assert_fails(&mut command, &["none is running"]);
    assert_eq!(node.way_of(&agent), Way::Refused);

    succeed(&mut node.command("detach", &["--cgroup", cgroup.as_str()]));
    assert_eq!(node.way_of(&agent), Way::Direct);
    assert_eq!(
        (node.way(), node.way_in(&app)),
        (Way::Refused, Way::Refused)
    );
}

#[test]
fn detach_all_reaches_beyond_the_first_page_of_workloads() {
    let node = Node::create();
    let parent = weir_tests::Cgroup::create();
    let cgroups = Vec::from_iter((0..101).map(|number| parent.child(&number.to_string())));
    let flags = Vec::from_iter(cgroups.iter().flat_map(|it| ["--cgroup", it.as_str()]));
    let weir = node.run(&flags);
    let said = succeed(&mut node.command("detach", &["--all"]));
    assert_eq!(said.lines().count(), 102);
    assert_eq!(weir.get("/v1/workloads").1["workloads"], json!([]));
}

/// Every later release must read this, and may add to it.
#[test]
fn a_set_is_as_documented_and_what_a_later_release_adds_goes_with_it() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    let weir = node.run(&[CLOSED, INBOUND]);
    let workload = weir.event("attached")["workload"].take();
    crash(weir);
    let set = node.sets().remove(0);
    assert_eq!(set.split('-').nth(1), workload["id"].as_str());
    let entries = node.among_pins(&format!("ls {set} | sed -E 's/[0-9]+$/N/' | sort -u"));
    assert_eq!(entries, "N\ninbound-N\nworkload\n");
    let record = node.among_pins(&format!("readlink {set}/workload"));
    let mut record: Value = serde_json::from_str(&record).unwrap();
    let expected = json!({
        "state_dir": node.state(), "name": workload["name"], "inbound": [8080],
        "until_empty": false, "pod": false,
    });
    assert_eq!(record, expected);

    record["later"] = json!({"a": [1]});
    node.among_pins(&format!(
        "mkdir later; cd {set}; ln -sfn '{record}' workload; mkdir -p maps/more; ln -s / note"
    ));
    let socket = format!("{}/admin.sock", node.state());
    let weir = ready(&mut node.command("run", &["--admin", &socket]));
    let ways = (node.way(), node.way_in(&app));
    assert_eq!(ways, (Way::Captured, Way::Captured));
    assert_eq!(weir.event("attached")["workload"], workload);
    assert_eq!(node.sets(), ["later"]);
}

#[test]
fn pins_of_vanished_cgroups_go_at_the_start_and_while_weir_runs() {
    let node = Node::create();
    let [early, live, late] = [(); 3].map(|()| node.neighbour());
    crash(node.run(&[CLOSED, "--cgroup", early.1.as_str()]));
    drop(early);
    let _weir = node.run(&[CLOSED, "--cgroup", live.1.as_str()]);
    assert_eq!(node.sets().len(), 2);

    crash(ready(
        &mut node.command("run", &[CLOSED, "--cgroup", late.1.as_str()]),
    ));
    assert_eq!(node.sets().len(), 3);
    drop((live, late));
    wait_until("their pins are gone", || node.sets().len() == 1);
    assert_eq!(node.way(), Way::Captured);
}

#[test]
fn exec_pins_for_as_long_as_its_command_runs() {
    let node = Node::create();
    let arguments = [CLOSED, "--cgroup", node.scene.cgroup.as_str()];
    let mut command = node.command("exec", &arguments);
    let listing = succeed(command.args(["--", "ls", "/sys/fs/bpf/weir"]));
    assert_eq!(listing.lines().count(), 2);
    assert_eq!((node.sets().len(), node.way()), (0, Way::Direct));
}

#[test]
fn doctor_tells_of_pins_that_have_no_weir() {
    let node = Node::create();
    let report = || succeed(&mut node.command_with("/nowhere", "doctor", &[]));
    let weir = node.run(&[CLOSED]);
    let name = weir.event("attached")["workload"]["name"].take();
    assert!(report().contains("ok    pins"));
    crash(weir);
    let (report, fix) = (report(), format!("--all --state-dir {}", node.state()));
    for text in ["warn  pins", name.as_str().unwrap(), &fix] {
        assert!(report.contains(text), "{report}");
    }
}
