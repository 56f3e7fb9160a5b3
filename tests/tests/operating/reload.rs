//! The config, changed while Weir runs.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::thread;

use nix::sys::signal::Signal::SIGHUP;
use nix::sys::stat::Mode;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use serde_json::{Value, json};
use socket2::{Domain, Type};
use weir_tests::{Network, PATIENCE, Pki, Scene, Weir, put, wait_until};

#[test]
fn a_config_maps_new_rule_reaches_kept_connections_on_every_thread() {
    let scene = Scene::create();
    let at = |name: &str| scene.directory.path().join(name);
    let swap = |version: &str, config: &str| {
        put(&at(version), "weir.yaml", config);
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    swap("..1", "# Nothing yet.");
    let path = at("weir.yaml");
    symlink("..data/weir.yaml", &path).unwrap();
    let weir = scene.weir(&["--threads=3", "--config", path.to_str().unwrap()]);
    let listener = scene.listen(Network::SERVER_V4);
    let pool = [(); 3].map(|()| scene.connect(&listener));
    let denied = || pool.iter().filter(|pair| is_denied(pair)).count();
    assert_eq!(denied(), 0);

    for (version, config, expected) in [("..2", POLICY, 3), ("..3", "{}", 0)] {
        assert_eq!(
            reloaded(&weir, || swap(version, config))["outcome"],
            "applied"
        );
        assert_eq!(denied(), expected);
    }
}

#[test]
fn a_bad_file_leaves_the_rules_in_force_and_says_why_once() {
    let scene = Scene::create();
    let mut weir = scene.weir_with_config(POLICY);
    let pair = scene.connect(&scene.listen(Network::SERVER_V4));
    let bad = [
        ("\nlimits: {frames: 1}", "line 2: unknown key `frames`"),
        (
            "limits: {body: sk-4fT9x_Qz7}",
            "line 1: `body` takes a size",
        ),
        ("tls: {upstream_ca: [no.pem]}", "cannot read"),
        ("", "is empty"),
    ];
    for (config, problem) in bad {
        let event = save(&scene, &weir, config);
        assert_eq!(event["outcome"], "rejected");
        assert!(
            event["reason"].as_str().unwrap().contains(problem),
            "{event}"
        );
        assert!(event["help"].is_string() && !event.to_string().contains("4fT9x"));
        weir.diagnostic(problem);
        assert!(is_denied(&pair));
    }
    assert_eq!(save(&scene, &weir, "{}")["outcome"], "applied");
    assert!(!is_denied(&pair));
    drop(pair);
    assert!(weir.stop().success());
    assert_eq!(weir.events("reload", 0).len(), bad.len() + 1);
    assert_eq!(
        weir.diagnostics().matches("did you mean `frame`?").count(),
        1
    );
}

#[test]
fn the_kernel_follows_but_for_a_key_that_needs_a_restart() {
    let scene = Scene::create();
    let weir = scene.weir_with_config("{}");
    let listener = scene.listen(Network::SERVER_V4);
    let connect_tied = || {
        let client = scene.agent.socket(Domain::IPV4, Type::STREAM);
        client.bind_device(Some(b"eth0")).unwrap();
        client.connect(&listener.local_addr()?.into())?;
        listener.accept().map(drop)
    };
    assert!(is_permitted(connect_tied()));
    save(&scene, &weir, POLICY);
    assert!(!is_permitted(connect_tied()));

    let local = scene.network.client.listen([127, 0, 0, 1].into());
    let (port, server) = (local.local_addr().unwrap().port(), Network::SERVER_V4);
    let config = format!("capture: {{exclude: [{server}], loopback: [{port}]}}");
    let event = save(&scene, &weir, &config);
    assert_eq!(event["needs_restart"], json!(["capture.loopback"]));
    weir.diagnostic("`capture.loopback` keeps its old value");
    assert!(!scene.is_captured(&listener) && !scene.is_captured(&local));

    assert_eq!(save(&scene, &weir, "{}").get("needs_restart"), None);
    assert!(scene.is_captured(&listener) && is_permitted(connect_tied()));
}

#[test]
fn interception_begins_and_ends_and_sighup_reads_the_roots_again() {
    let (scene, pki) = (Scene::create(), Pki::create());
    let path = scene.file("weir.yaml", "{}");
    let weir = scene.weir(&["--config", &path, "--state-dir", &pki.path("state")]);
    let origin = pki.read("origin.pem");
    assert!(shakes_hands(&scene, &pki, &origin) && passes_quic(&scene));

    scene.file("roots.pem", &origin);
    let listed = "tls: {intercept: [api.test], upstream_ca: [roots.pem]}";
    save(&scene, &weir, listed);
    let weirs = pki.weirs_ca();
    assert!(shakes_hands(&scene, &pki, &weirs) && !passes_quic(&scene));

    scene.file("roots.pem", &pki.read("public.pem"));
    assert_eq!(
        reloaded(&weir, || weir.signal(SIGHUP))["outcome"],
        "applied"
    );
    assert!(!shakes_hands(&scene, &pki, &weirs));

    save(&scene, &weir, "{}");
    assert!(shakes_hands(&scene, &pki, &origin) && passes_quic(&scene));
}

#[test]
fn a_host_waits_for_the_trust_that_it_needs_and_a_flags_host_stays() {
    let (scene, pki) = (Scene::create(), Pki::create());
    let [config, state] = pki.options("");
    let weir = scene.weir(&[&config, &state, "--intercept=other.test"]);
    let event = reloaded(&weir, || {
        drop(pki.options("intercept: [api.test], trust: inject"))
    });
    assert_eq!(
        event["needs_restart"],
        json!(["tls.trust", "tls.intercept"])
    );
    assert!(shakes_hands(&scene, &pki, &pki.read("origin.pem")));
    reloaded(&weir, || drop(pki.options("intercept: []")));
    assert!(!passes_quic(&scene));
}

#[test]
fn the_ca_that_has_been_injected_goes_on_signing() {
    let (scene, pki, other) = (Scene::create(), Pki::create(), Pki::create());
    let [config, state] = pki.options("intercept: [other.test]");
    let mut command = Weir::command(&scene.network.client);
    command.args([
        "exec",
        "--inject-trust",
        "--forward=127.0.0.1:3128",
        &config,
        &state,
    ]);
    let log = scene.directory.path().join("log");
    command.args(["--log-format=json", "--log-file"]).arg(&log);
    let mut weir = Weir::spawn(command.args(["--", "cat"]).stdin(Stdio::piped()));
    await_line(&log, r#""type":"ready""#);

    other.weirs_ca();
    let own = other.path("state/ca-key.pem");
    pki.options(&format!(
        "intercept: [api.test], ca: {{certificate: {own}, key: {own}}}"
    ));
    await_line(&log, r#""needs_restart":["tls.ca"]"#);
    let listener = scene.listen(Network::SERVER_V4);
    let proxy = || TcpStream::connect("127.0.0.1:3128").unwrap();
    let mut client = scene.network.client.run(proxy);
    write!(
        client,
        "CONNECT {} HTTP/1.1\r\n\r\n",
        listener.local_addr().unwrap()
    )
    .unwrap();
    assert!(read_head(&client).contains(" 200 "));
    let pair = (client, listener.accept().unwrap().0);
    assert!(shakes_hands_on(pair, &pki, &pki.weirs_ca()));
    weir.stop();
}

#[test]
fn a_named_file_that_hangs_holds_up_neither_traffic_nor_the_exit() {
    let scene = Scene::create();
    let mut weir = scene.weir_with_config("{}");
    let pipe = scene.directory.path().join("roots.pem");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    scene.file("weir.yaml", "tls: {upstream_ca: [roots.pem]}");
    // This returns once Weir has opened it, and Weir then waits for its end.
    let _writer = fs::File::create(&pipe).unwrap();
    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
    assert!(weir.stop().success());
}

#[test]
fn sighup_reopens_the_log_and_keeps_a_config_that_came_through_a_pipe() {
    let scene = Scene::create();
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(POLICY.as_bytes()).unwrap();
    drop(writer);
    let log = scene.directory.path().join("log");
    let mut command = Weir::command(&scene.host);
    command.args([
        "run",
        "--config=/dev/stdin",
        "--cgroup",
        scene.cgroup.as_str(),
    ]);
    command.args(["--log-format=json", "--log-file"]).arg(&log);
    let weir = Weir::spawn(command.stdin(reader));
    await_line(&log, r#""type":"ready""#);

    fs::remove_file(&log).unwrap();
    weir.signal(SIGHUP);
    wait_until("the log is reopened", || log.exists());
    weir.signal(SIGHUP);
    await_line(&log, r#""outcome":"applied""#);
    assert!(is_denied(&scene.connect(&scene.listen(Network::SERVER_V4))));
}

/// Writes the scene's config in place, and gives the event that follows.
#[track_caller]
fn save(scene: &Scene, weir: &Weir, config: &str) -> Value {
    reloaded(weir, || drop(scene.file("weir.yaml", config)))
}

#[track_caller]
fn reloaded(weir: &Weir, change: impl FnOnce()) -> Value {
    let before = weir.events("reload", 0).len();
    change();
    weir.events("reload", before + 1).swap_remove(before)
}

#[track_caller]
fn await_line(log: &Path, text: &str) {
    wait_until(text, || {
        fs::read_to_string(log).is_ok_and(|log| log.contains(text))
    });
}

/// Sends the request that [`POLICY`] denies. The server's answer goes out only once it has been asked.
fn is_denied((client, server): &(TcpStream, TcpStream)) -> bool {
    let (mut client, mut server) = (client, server);
    client
        .write_all(b"DELETE / HTTP/1.1\r\nHost: h\r\n\r\n")
        .unwrap();
    let has_input = |stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        let has_input = stream.peek(&mut [0]).is_ok();
        stream.set_nonblocking(false).unwrap();
        has_input
    };
    wait_until("the request is judged", || {
        has_input(client) || has_input(server)
    });
    if has_input(server) {
        read_head(server);
        server
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
    }
    let head = read_head(client);
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("Content-Length: "));
    client
        .read_exact(&mut vec![0; length.unwrap().parse().unwrap()])
        .unwrap();
    head.contains(" 403 ")
}

fn read_head(stream: &TcpStream) -> String {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut reader, mut head) = (BufReader::with_capacity(1, stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert!(reader.read_line(&mut head).unwrap() > 0, "{head}");
    }
    head
}

/// Whether the agent can reach the PKI's server as `api.test`, trusting only `root`.
fn shakes_hands(scene: &Scene, pki: &Pki, root: &str) -> bool {
    shakes_hands_on(scene.connect(&scene.listen(Network::SERVER_V4)), pki, root)
}

fn shakes_hands_on(
    (mut client, mut server): (TcpStream, TcpStream),
    pki: &Pki,
    root: &str,
) -> bool {
    let chain = vec![CertificateDer::from_pem_file(pki.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(pki.path("server.key")).unwrap();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider.clone());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = Arc::new(config.with_single_cert(chain, key).unwrap());
    let serving = thread::spawn(move || {
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        // The client's side says whether it worked.
        let _ = ServerConnection::new(config)
            .unwrap()
            .complete_io(&mut server);
        server
    });
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap())
        .unwrap();
    let config = ClientConfig::builder_with_provider(provider);
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let name = "api.test".try_into().unwrap();
    let mut session = ClientConnection::new(config.with_no_client_auth().into(), name).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let is_done = session.complete_io(&mut client).is_ok();
    serving.join().unwrap();
    is_done
}

fn passes_quic(scene: &Scene) -> bool {
    let socket = UdpSocket::from(scene.agent.socket(Domain::IPV4, Type::DGRAM));
    is_permitted(socket.send_to(b"hello", SocketAddr::new(Network::SERVER_V4, 443)))
}

#[track_caller]
fn is_permitted<T>(result: io::Result<T>) -> bool {
    let refused = |error: &io::Error| assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    result.inspect_err(refused).is_ok()
}

const POLICY: &str = r#"
plugins:
  - mcp
  - a2a
  - inference
  - name: policy
    config:
      rules:
        - {name: no-delete, deny: 'http.method == "DELETE"'}
"#;
