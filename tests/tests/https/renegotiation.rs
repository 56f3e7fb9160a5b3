//! TLS 1.2's second handshake, which Weir refuses. OpenSSL plays the peers that ask for one.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;

use weir_tests::{Cgroup, Network, Weir, put, wait_until};

use crate::{Idler, Stage};

#[test]
fn a_peer_that_renegotiates_is_refused_at_once_and_the_fix_is_given() {
    let (stage, network, cgroup) = (Stage::create(), Network::create(), Cgroup::create());
    let (pki, address) = (&stage.pki, SocketAddr::new(Network::SERVER_V4, 443));
    let mut server = network.server.command("openssl");
    server.args("s_server -accept 443 -tls1_2 -www -quiet".split(' '));
    server.args(["-cert", &pki.path("server.pem")]);
    server.args(["-key", &pki.path("server.key")]);
    let _server = Idler(server.stdout(Stdio::null()).spawn().unwrap());
    wait_until("the server listens", || {
        network.client.run(|| TcpStream::connect(address).is_ok())
    });

    let mut command = Weir::command(&network.client);
    command.args(["run", "--log-format=json", "--cgroup", cgroup.as_str()]);
    let weir = Weir::spawn(command.args(pki.options("intercept: [api.test]")));
    weir.event("ready");
    put(pki.path("").as_ref(), "weir.pem", pki.weirs_ca());

    let requests = [
        ("upstream", "GET /renegcert HTTP/1.1\r\n\r\n"),
        ("the client", "R\n"),
    ];
    for (count, (asker, typed)) in (1..).zip(requests) {
        let mut client = cgroup.command(&network.client, "openssl");
        client.args("s_client -tls1_2 -verify_return_error -servername api.test".split(' '));
        client.args(["-CAfile", &pki.path("weir.pem"), &address.to_string()]);
        client.stdin(Stdio::piped()).stdout(Stdio::null());
        let client = Idler(client.stderr(Stdio::null()).spawn().unwrap());
        let mut keyboard = client.0.stdin.as_ref().unwrap();
        keyboard.write_all(typed.as_bytes()).unwrap();

        let event = weir.events("connection", count).pop().unwrap();
        let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
        let reason = format!("{asker} asked to renegotiate");
        assert!(text("reason").contains(&reason), "{event}");
        assert!(text("help").contains("tls.bypass"), "{event}");
    }
}
