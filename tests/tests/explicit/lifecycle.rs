//! Backends that are down, stopping, and `weir exec`.

use std::net::Ipv4Addr;

use nix::sys::signal::Signal;
use weir_tests::wait_until;

use super::*;

#[test]
fn a_backend_that_is_down_or_unknown_resets_its_caller() {
    let pod = Pod::create();
    let here = &pod.network.client;
    let app = here.listen(Ipv4Addr::LOCALHOST.into());
    let port = app.local_addr().unwrap().port();
    let weir = pod.weir(&format!(
        "--reverse 127.0.0.1:8080=127.0.0.1:9 --reverse 127.0.0.1:8081=late.test:{port}"
    ));
    for (listener, cause) in [
        ("127.0.0.1:8080", "refused"),
        ("127.0.0.1:8081", "does not resolve"),
    ] {
        assert_resets(here, listener);
        let failed = weir.event_where("connection", |event| event["destination"] == listener);
        assert_eq!(failed["outcome"], "failed");
        assert!(
            failed["reason"].as_str().unwrap().contains(cause),
            "{failed}"
        );
    }
    std::fs::write(pod.pki.path("hosts"), "127.0.0.1 late.test\n").unwrap();
    let mut caller = connect(here, "127.0.0.1:8081");
    pass(&mut app.accept().unwrap().0, &mut caller, "hello");
}

#[test]
fn a_turn_that_is_draining_can_still_call_out() {
    let pod = Pod::create();
    let Network { client, server } = &pod.network;
    let (app, tool) = (
        client.listen(Ipv4Addr::LOCALHOST.into()),
        server.listen(Network::SERVER_V4),
    );
    let config = pod.pki.path("weir.yaml");
    std::fs::write(&config, "timeouts: {drain: 10m}").unwrap();
    let mut weir = pod.weir(&format!(
        "--reverse 127.0.0.1:8080={} --forward {PROXY} --threads 2 --config {config}",
        address(&app)
    ));
    let mut caller = connect(client, "127.0.0.1:8080");
    let mut agent = app.accept().unwrap().0;
    pass(&mut caller, &mut agent, "GET / HTTP/1.1\r\n\r\n");
    weir.signal(Signal::SIGHUP);
    weir.signal(Signal::SIGTERM);
    wait_until("the reverse listener closes", || {
        !succeed(client.command("ss").arg("-Hltn")).contains(":8080 ")
    });

    let mut call = connect(client, PROXY);
    write!(call, "GET http://{}/ HTTP/1.1\r\n\r\n", address(&tool)).unwrap();
    let mut served = tool.accept().unwrap().0;
    read_head(&mut served);
    pass(&mut served, &mut call, DONE);
    pass(&mut agent, &mut caller, DONE);
    assert!(weir.wait().success());
    let responses = weir.events("response", 2);
    assert!(responses.iter().all(|event| event["end"] == "complete"));
    assert_eq!(weir.events("connection", 2).len(), 2);
}

#[test]
fn under_exec_the_listeners_traffic_is_the_commands() {
    let host = Namespace::create();
    let mut command = Weir::command(&host);
    command.args([
        "exec",
        "--log-format=json",
        "--log-file=/dev/stdout",
        "--forward",
        PROXY,
        "--",
    ]);
    command.args([
        "curl",
        "-q",
        "-so/dev/null",
        "-m60",
        "--noproxy",
        "",
        "-x",
        PROXY,
        "http://127.0.0.1:9/",
    ]);
    let mut weir = Weir::spawn(&mut command);
    assert!(weir.wait().success());
    assert_eq!(
        weir.event("response")["workload"],
        weir.event("attached")["workload"]
    );
}

const DONE: &str = "HTTP/1.1 204 No Content\r\n\r\n";
