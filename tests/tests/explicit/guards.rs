//! Who may use a forward listener, where they may go, and mistakes in the flags.

use std::net::Ipv4Addr;

use weir_tests::Cgroup;

use super::*;

#[test]
fn no_spelling_reaches_weirs_own_listeners() {
    let pod = Pod::create();
    let here = &pod.network.client;
    let weir = pod.weir(&format!(
        "--forward {PROXY} --forward [::1]:3129 --reverse [::]:8080=127.0.0.1:9 --reverse 0.0.0.0:8081=127.0.0.1:9"
    ));
    here.add_address("192.0.2.77/24", "eth0");
    let own = "127.0.0.1:3128 localhost:3128 self.test:3128 0.0.0.0:3128 0:3128 2130706433:3128 \
        0x7f.1:3128 [::ffff:127.0.0.1]:3128 [::ffff:0.0.0.0]:3128 [::1]:3129 [::]:3129 127.9.9.9:8080 \
        [::1]:8080 192.0.2.2:8080 [2001:db8::2]:8080 [::ffff:192.0.2.2]:8081 192.0.2.77:8081";
    for (number, target) in own.split(' ').enumerate() {
        assert_eq!(tunnel(here, PROXY, target).1, "403", "{target}");
        let mut client = connect(here, PROXY);
        write!(client, "GET http://{target}/ HTTP/1.1\r\n\r\n").unwrap();
        assert!(read_head(&mut client).starts_with("HTTP/1.1 403"));
        weir.events("response", 2 * number + 2);
    }
    // The same ports elsewhere are dialled, and nothing listens there.
    for target in ["127.0.0.2:3128", "192.0.2.1:8080", "[::1]:8081"] {
        assert_eq!(tunnel(here, PROXY, target).1, "502", "{target}");
    }
    assert_eq!(tunnel(here, PROXY, "unknown.test:80").1, "502");
}

#[test]
fn captures_listeners_are_weirs_own_too() {
    let (host, cgroup) = (Namespace::create(), Cgroup::create());
    let _agent = weir_tests::Agent::start(&cgroup, &host);
    let _weir = Weir::run(&host, &["--cgroup", cgroup.as_str(), "--forward", PROXY]);
    let sockets = succeed(host.command("ss").arg("-Hltn"));
    let addresses = sockets
        .lines()
        .map(|line| line.split_whitespace().nth(3).unwrap());
    let statuses: Vec<_> = addresses.map(|own| tunnel(&host, PROXY, own).1).collect();
    assert_eq!(statuses, ["403"; 3]);
}

#[test]
fn listed_clients_are_served_as_workloads_of_their_own_and_kept_from_loopback() {
    let pod = Pod::create();
    let Network { client, server } = &pod.network;
    let (private, public) = (
        client.listen(Ipv4Addr::LOCALHOST.into()),
        server.listen(Network::SERVER_V4),
    );
    let weir = pod.weir(&format!(
        "--forward [::]:3128 --forward-allow 192.0.2.1 --forward-allow 127.0.0.0/8 --reverse 127.0.0.1:8080={}",
        address(&public)
    ));
    assert_resets(server, "[2001:db8::2]:3128");
    let refused = weir.event("connection");
    assert_eq!(refused["outcome"], "refused");
    assert!(
        refused["reason"]
            .as_str()
            .unwrap()
            .contains("--forward-allow")
    );

    // It reaches the listener as an IPv4-mapped address.
    let remote = |target| tunnel(server, "192.0.2.2:3128", &address(target)).1;
    assert_eq!([remote(&public), remote(&private)], ["200", "403"]);
    assert_eq!(weir.event("response")["workload"]["id"], "192.0.2.1");
    assert_eq!(tunnel(client, PROXY, &address(&private)).1, "200");

    // A backend on that machine is the same workload as its client.
    let mut caller = connect(client, "127.0.0.1:8080");
    write!(caller, "GET / HTTP/1.1\r\n\r\n").unwrap();
    let inbound = weir.event_where("request", |event| event["direction"] == "inbound");
    assert_eq!(inbound["workload"]["id"], "192.0.2.1");
}

#[test]
fn a_mistake_is_told_with_its_fix() {
    let pod = Pod::create();
    for (arguments, status, fix) in [
        ("--forward 0.0.0.0:3128", 2, "--forward-allow"),
        ("--forward 127.0.0.1:3128 --inbound 80", 2, "--reverse"),
        ("--forward :3128", 2, "127.0.0.1:3128"),
        ("--reverse 0.0.0.0:8080=self.test:8080", 2, "own listeners"),
        (
            "--reverse [::1]:8080=0.0.0.0:3128 --forward 127.0.0.1:3128",
            2,
            "own listeners",
        ),
        ("--forward 127.0.0.1:80", 1, "1024"),
        (
            "--forward 127.0.0.1:3128 --forward 127.0.0.1:3128",
            1,
            "another port",
        ),
        (
            "--forward 127.0.0.1:3128 --intercept api.test",
            1,
            "--state-dir",
        ),
        (
            "--forward 127.0.0.1:3128 --intercept api.test --inject-trust",
            2,
            "weir ca",
        ),
        ("--forward 127.0.0.1:3128 --pid 1", 1, "without privileges"),
    ] {
        let mut weir = Weir::spawn(&mut pod.command(arguments));
        assert_eq!(weir.wait().code(), Some(status), "{arguments}");
        weir.diagnostic(fix);
    }
}
