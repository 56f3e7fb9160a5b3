//! `weir wait`, in real containers below a pod's cgroup.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;
use weir_tests::{
    Agent, Cgroup, Container, Namespace, Network, PATIENCE, Pki, Scene, Weir, is_proxied, succeed,
    unique_name, wait_until,
};

#[test]
fn a_pod_that_waits_is_captured_both_ways_in_each_sandbox_that_it_gets() {
    let (pod, host) = (Pod::create(), Namespace::create());
    let mut weir = None;
    for sandbox in 1..=2 {
        let network = Network::create();
        let _pause = pod.start(&network, "exec sleep 600");
        let init = pod.start(&network, "weir wait; echo $? >$OUT/waited");
        // The first time, the pod is there before Weir.
        let weir = weir.get_or_insert_with(|| {
            Weir::run(&host, &["--cgroup", pod.cgroup.as_str(), "--inbound=8080"])
        });
        assert_eq!(pod.output("waited"), "0\n");
        drop(init);

        let port = SocketAddr::new(Network::CLIENT_V4, 8080);
        let agent = Agent::start(&pod.cgroup, &network.client);
        let app = agent.socket(socket2::Domain::IPV4, socket2::Type::STREAM);
        app.bind(&port.into()).and_then(|()| app.listen(1)).unwrap();
        let caller = network.server.run(|| TcpStream::connect(port).unwrap());
        assert!(is_proxied(&caller, &app.accept().unwrap().0.into()));
        drop(caller);

        let server = network.server.listen(Network::SERVER_V4);
        let address = server.local_addr().unwrap();
        let script = format!("exec 3<>/dev/tcp/{}/{}", address.ip(), address.port());
        let _app = pod.start(&network, &script);
        drop(server.accept().unwrap());
        weir.event_where("connection", |it| it["destination"] == address.to_string());
        weir.events("connection", 2 * sandbox);
    }
    let mut weir = weir.unwrap();
    assert!(weir.stop().success());
    assert_eq!(count(&weir, "connection"), 4, "{:?}", weir.log());
    assert_eq!(count(&weir, "uncovered"), 0, "{:?}", weir.log());
}

#[test]
fn a_pod_has_a_listener_only_where_it_has_a_process() {
    let (pod, host, network) = (Pod::create(), Namespace::create(), Network::create());
    let _weir = Weir::run(&host, &["--cgroup", pod.cgroup.as_str()]);
    assert!(!listens(&host));

    let runtime = Agent::start(&pod.cgroup, &host);
    wait_until("Weir listens at home", || listens(&host));
    let _pause = pod.start(&network, "exec sleep 600");
    drop(runtime);
    wait_until("Weir listens only in the sandbox", || {
        listens(&network.client) && !listens(&host)
    });
}

#[test]
fn a_sandbox_with_no_process_of_its_own_stays_covered_between_containers() {
    let (pod, host, network) = (Pod::create(), Namespace::create(), Network::create());
    let (clock, elsewhere) = (Cgroup::create(), Namespace::create());
    let targets = ["--cgroup", pod.cgroup.as_str(), "--cgroup", clock.as_str()];
    let weir = Weir::run(&host, &targets);
    let init = pod.start(&network, "weir wait; echo $? >$OUT/waited");
    assert_eq!(pod.output("waited"), "0\n");
    drop(init);
    // By then any other listener would have closed.
    for _ in 0..2 {
        let process = Agent::start(&clock, &elsewhere);
        wait_until("Weir listens", || listens(&elsewhere));
        drop(process);
        wait_until("Weir lets go", || !listens(&elsewhere));
    }

    weir.freeze();
    let server = network.server.listen(Network::SERVER_V4);
    let app = Agent::start(&pod.cgroup, &network.client);
    let client = app.connect(server.local_addr().unwrap()).unwrap();
    weir.signal(Signal::SIGCONT);
    assert!(is_proxied(&client, &server.accept().unwrap().0));

    drop(app);
    let _next = Agent::start(&pod.cgroup, &elsewhere);
    wait_until("Weir has moved to the next sandbox", || {
        listens(&elsewhere) && !listens(&network.client)
    });
}

#[test]
fn as_a_containers_first_process_it_ends_when_its_pod_is_deleted() {
    let (cgroup, namespace) = (Cgroup::create(), Namespace::create());
    let server = namespace.run(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 82)).unwrap());
    let mut unshare = cgroup.command(&namespace, "unshare");
    unshare.args(["--pid", "--fork"]).arg(Weir::binary());
    let mut parent = unshare.arg("wait").spawn().unwrap();
    server.set_nonblocking(true).unwrap();
    wait_until("it asks", || server.accept().is_ok());
    let processes = fs::read_to_string(cgroup.path().join("cgroup.procs")).unwrap();
    let waiter = processes.lines().find(|it| *it != parent.id().to_string());
    kill(
        Pid::from_raw(waiter.unwrap().parse().unwrap()),
        Signal::SIGTERM,
    )
    .unwrap();
    assert_eq!(parent.wait().unwrap().code(), Some(143));
}

#[test]
fn each_start_of_a_container_that_waits_has_trust_by_then() {
    let (pod, host, network) = (Pod::create(), Namespace::create(), Network::create());
    let _weir = pod.intercepting_weir(&host, &["--inject-trust"]);
    for _ in 0..3 {
        let script = format!(
            "until curl -fs http://{ADDRESS}/; do sleep 0.01; done
            cp /etc/ssl/certs/ca-certificates.crt $OUT/copy; mv $OUT/copy $OUT/roots"
        );
        let _container = pod.start(&network, &script);
        pod.assert_has_both_roots(&pod.output("roots"));
    }
}

#[test]
fn the_bundle_has_the_roots_and_weirs_ca_once_with_or_without_injection() {
    for options in [&[][..], &["--inject-trust"]] {
        let (pod, host, network) = (Pod::create(), Namespace::create(), Network::create());
        let _weir = pod.intercepting_weir(&host, options);
        let script = "umask 077; weir wait --bundle $OUT/ca.pem; echo $? >$OUT/waited";
        let _init = pod.start(&network, script);
        assert_eq!(pod.output("waited"), "0\n");
        let bundle = fs::metadata(pod.volume.path().join("ca.pem")).unwrap();
        assert_eq!(bundle.permissions().mode() & 0o777, 0o644);
        pod.assert_has_both_roots(&pod.output("ca.pem"));
    }
}

#[test]
fn the_question_is_no_traffic_so_no_rule_stops_it_and_no_event_tells_of_it() {
    let scene = Scene::create();
    let mut weir = scene.weir_with_config(
        "capture: {exclude: [127.0.0.0/8]}
plugins: [mcp, a2a, inference, {name: policy, config: {rules: [{name: all, deny: 'true'}]}}]",
    );
    let mut curl = scene.cgroup.command(&scene.network.client, "curl");
    assert_eq!(
        succeed(curl.args(["-qfs", "--noproxy", "*", ADDRESS])),
        "covered\n"
    );

    // What is no request gets no answer.
    let mut client = scene.agent.connect(ADDRESS.parse().unwrap()).unwrap();
    client.write_all(&[0; 8 << 10]).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);

    assert!(weir.stop().success());
    let types: Vec<_> = weir.log().iter().map(|it| it["type"].clone()).collect();
    assert_eq!(types, ["attached", "ready", "detached"]);
}

#[test]
fn without_weir_it_times_out_even_if_the_pods_own_server_answers() {
    let (cgroup, namespace) = (Cgroup::create(), Namespace::create());
    let server = namespace.run(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 82)).unwrap());
    server.set_nonblocking(true).unwrap();
    let mut command = cgroup.command(&namespace, Weir::binary());
    let waiter = std::thread::spawn(move || command.args(["wait", "--timeout=1s"]).output());
    wait_until("it gives up", || {
        if let Ok((mut client, _)) = server.accept() {
            client.set_read_timeout(Some(PATIENCE)).unwrap();
            let _ = client.read(&mut [0; 512]);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok");
        }
        waiter.is_finished()
    });
    let output = waiter.join().unwrap().unwrap();
    assert_fails(&output, 1, "not covered after 1s: no Weir has answered");
}

#[test]
fn it_is_told_no_while_its_inbound_ports_or_its_trust_are_not_covered() {
    let (cgroup, host, pki) = (Cgroup::create(), Namespace::create(), Pki::create());
    let ask = || {
        let mut curl = cgroup.command(&host, "curl");
        succeed(curl.args(["-qs", "--noproxy", "*", "-w%{http_code}", ADDRESS]))
    };
    let weir = Weir::run(&host, &["--cgroup", cgroup.as_str(), "--inbound=8080"]);
    assert_eq!(ask(), "uncovered: its inbound ports are not steered\n503");
    let mut wait = cgroup.command(&host, Weir::binary());
    let output = wait.args(["wait", "--timeout=5s"]).output().unwrap();
    assert_fails(&output, 1, "its inbound ports are not steered");
    drop(weir);

    let [config, state] = pki.options("intercept: [api.test], trust: inject");
    let _weir = Weir::run(&host, &["--cgroup", cgroup.as_str(), &config, &state]);
    let reason = "trust is not injected into the host's mount namespace";
    assert_eq!(ask(), format!("uncovered: {reason}\n503"));
}

#[test]
fn a_bad_timeout_or_bundle_is_explained() {
    let scene = Scene::create();
    let _weir = scene.weir(&[]);
    let wait = |option: &str| {
        let mut command = scene.cgroup.command(&scene.network.client, Weir::binary());
        command.env_remove("SSL_CERT_DIR");
        command.args(["wait", option]);
        command
    };
    assert_fails(&wait("--timeout=30").output().unwrap(), 2, "such as `30s`");
    let (pki, empty) = (Pki::create(), scene.file("empty.pem", ""));
    for (roots, problem) in [
        (empty.clone(), "found no root certificates"),
        (pki.path("public.pem"), "cannot write"),
    ] {
        let mut command = wait(&format!("--bundle={empty}/ca.pem"));
        let output = command.env("SSL_CERT_FILE", roots).output().unwrap();
        assert_fails(&output, 1, problem);
    }
}

/// A pod's cgroup, and a volume that its containers have at `$OUT`.
struct Pod {
    cgroup: Cgroup,
    _node: Cgroup,
    volume: TempDir,
    pki: Pki,
}

impl Pod {
    fn create() -> Self {
        let volume = TempDir::new().unwrap();
        fs::set_permissions(volume.path(), Permissions::from_mode(0o777)).unwrap();
        let node = Cgroup::create();
        Self {
            cgroup: node.child("kubepods-pod1.slice"),
            _node: node,
            volume,
            pki: Pki::create(),
        }
    }

    fn intercepting_weir(&self, host: &Namespace, options: &[&str]) -> Weir {
        let [config, state] = self.pki.options("intercept: [api.test]");
        let common = ["--cgroup", self.cgroup.as_str(), &config, &state];
        Weir::run(host, &[&common, options].concat())
    }

    /// Runs `script` in a container of its own, as nobody and with no capability.
    fn start(&self, network: &Network, script: &str) -> Container {
        Container::start_with(&network.client, &[], |root, spec| {
            self.pki.furnish(root);
            spec["process"] = json!({
                "args": ["/usr/bin/bash", "-c", script],
                "env": ["PATH=/opt:/usr/bin", "OUT=/out"],
                "cwd": "/",
                "user": {"uid": 65534, "gid": 65534},
            });
            let bind =
                |source, at| json!({"destination": at, "source": source, "options": ["bind"]});
            spec["mounts"].as_array_mut().unwrap().extend([
                bind(Weir::binary(), "/opt/weir"),
                bind(self.volume.path().into(), "/out"),
            ]);
            // The hook moves runc's process, so that no cgroup v1 directory has to be made for a pod.
            let cgroup = format!("{}/{}", self.cgroup.as_str(), unique_name());
            let script = format!("mkdir {cgroup}; echo $PPID >{cgroup}/cgroup.procs");
            let hook =
                json!({"path": "/bin/sh", "args": ["sh", "-ec", script], "env": ["PATH=/usr/bin"]});
            spec["hooks"] = json!({"createContainer": [hook]});
        })
    }

    /// Waits for a container to write the file `name`, and takes it.
    fn output(&self, name: &str) -> String {
        let (path, mut text) = (self.volume.path().join(name), String::new());
        wait_until("the container has written", || {
            text = fs::read_to_string(&path).unwrap_or_default();
            !text.is_empty()
        });
        fs::remove_file(path).unwrap();
        text
    }

    #[track_caller]
    fn assert_has_both_roots(&self, bundle: &str) {
        let expected = self.pki.read("public.pem") + &self.pki.weirs_ca();
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        assert_eq!(words(bundle), words(&expected));
    }
}

pub(super) fn listens(namespace: &Namespace) -> bool {
    !succeed(namespace.command("ss").arg("-Hltn")).is_empty()
}

fn count(weir: &Weir, kind: &str) -> usize {
    weir.log().iter().filter(|it| it["type"] == kind).count()
}

#[track_caller]
fn assert_fails(output: &Output, status: i32, problem: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains(problem), "{errors}");
    assert_eq!(output.status.code(), Some(status));
}

pub(super) const ADDRESS: &str = "127.87.69.73:82";
