//! What `deploy/` holds fits the binary, and grants it no capability that it can do without.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{Command, Output};

use serde_json::json;
use weir_tests::{Cgroup, Container, Namespace, Network, Pki, Weir, succeed, tool, wait_until};

#[test]
fn the_charts_flags_and_config_are_weirs() {
    let pki = Pki::create();
    let everything = "failClosed=true,drainSeconds=0,config.limits.connections=100000";
    for values in ["", INJECT, everything] {
        let manifests = manifests(values);
        assert_accepted(&items(&manifests, "args:"));
        let config = block(&manifests, "weir.yaml: |").join("\n");
        fs::write(pki.path("weir.yaml"), config).unwrap();
        succeed(Command::new(Weir::binary()).args(["check", &pki.path("weir.yaml")]));
    }
}

#[test]
fn the_chart_refuses_mistaken_values() {
    for (values, complaint) in [
        ("image.repository=", "set image.repository"),
        ("config.timeouts.drain=1m", "set drainSeconds"),
        ("failclosed=true", "failclosed"),
        ("selector=", "selector"),
    ] {
        let output = render(values);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.contains(complaint), "{values}: {errors}");
        assert!(!output.status.success());
    }
}

#[test]
fn the_unit_has_weirs_flags_and_the_charts_capabilities() {
    let unit = fs::read_to_string(format!("{DEPLOY}/weir.service")).unwrap();
    let setting = |key| {
        let value = unit.lines().find_map(|line| line.strip_prefix(key));
        value.unwrap().trim_end_matches('"').split(' ')
    };
    assert_accepted(&Vec::from_iter(setting("Environment=\"ARGUMENTS=")));
    let granted = setting("CapabilityBoundingSet=").map(|name| name.trim_start_matches("CAP_"));
    assert_eq!(Vec::from_iter(granted), items(&manifests(INJECT), "add:"));
}

#[test]
fn capture_takes_each_of_the_charts_capabilities_and_no_other() {
    assert_fewest("", &[]);
}

#[test]
fn injection_takes_each_of_the_charts_capabilities_and_no_other() {
    assert_fewest(INJECT, &["--inject-trust"]);
}

fn assert_fewest(values: &str, flags: &[&str]) {
    let manifests = manifests(values);
    let all = items(&manifests, "add:");
    assert_eq!(try_with(&all, flags), Ok(()));
    for dropped in &all {
        let rest = Vec::from_iter(all.iter().copied().filter(|name| name != dropped));
        let shortfall = try_with(&rest, flags).expect_err(dropped);
        println!("without {dropped}: {shortfall}");
    }
}

/// Runs Weir as a pod does, in a cgroup namespace of its own, on a container of another user's.
fn try_with(capabilities: &[&str], flags: &[&str]) -> Result<(), String> {
    let (host, network, pki) = (Namespace::create(), Network::create(), Pki::create());
    let server = network.server.listen(Network::SERVER_V4);
    let address = server.local_addr().unwrap();
    let socket = format!("/dev/tcp/{}/{}", address.ip(), address.port());
    let container = Container::start_with(&network.client, &[], |root, spec| {
        pki.furnish(root);
        chown(root.join(&BUNDLE[1..]), Some(USER), Some(USER)).unwrap();
        fs::set_permissions(root.join(&BUNDLE[1..]), Permissions::from_mode(0o400)).unwrap();
        spec["process"]["user"] = json!({"uid": USER, "gid": USER});
        spec["process"]["args"] = json!(["/usr/bin/bash", "-c", format!("read <{socket}")]);
    });
    let _older = server.accept().unwrap();

    let cgroup = Cgroup::create();
    let granted = capabilities.join(",+").to_lowercase();
    let mut command = cgroup.command(&host, "unshare");
    command.args(["--cgroup", "setpriv", "--inh-caps=-all"]);
    command.arg(format!("--bounding-set=-all,+{granted}"));
    command.arg(Weir::binary());
    command.args(["run", "--log-format=json", "--container", container.name()]);
    command.args(pki.options("intercept: [api.test]"));
    let mut weir = Weir::spawn(command.args(flags));
    let is_ready = |weir: &Weir| weir.log().iter().any(|event| event["type"] == "ready");
    wait_until("weir is ready or has failed", || {
        is_ready(&weir) || weir.diagnostics().contains("error: ")
    });
    if !is_ready(&weir) {
        return Err(weir.diagnostics());
    }

    let bundle = succeed(container.command("/usr/bin/cat").arg(BUNDLE));
    if !flags.is_empty() && !bundle.contains(pki.weirs_ca().trim()) {
        return Err(format!("no trust: {}", weir.diagnostics()));
    }
    let call = format!(": <{socket}");
    succeed(container.command("/usr/bin/bash").args(["-c", &call]));
    drop(server.accept().unwrap());
    weir.event("connection");
    assert!(weir.stop().success());
    let older = address.to_string();
    let mut reasons = weir
        .log()
        .into_iter()
        .filter(|event| event["type"] == "uncovered");
    if !reasons.any(|event| event.to_string().contains(&older)) {
        return Err(format!("{older} is not reported: {}", weir.diagnostics()));
    }
    Ok(())
}

/// clap reads the words before `--help`, and fails at one that it does not know.
fn assert_accepted(arguments: &[&str]) {
    assert_eq!(arguments[0], "run");
    succeed(Command::new(Weir::binary()).args(arguments).arg("--help"));
}

fn manifests(values: &str) -> String {
    let output = render(values);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn render(values: &str) -> Output {
    let mut helm = Command::new(tool("helm/bin/helm"));
    helm.args(["template", "weir", &format!("{DEPLOY}/helm/weir")]);
    helm.args(["--set=image.repository=weir", "--set", values]);
    helm.output().unwrap()
}

/// The items of the list under `key`, which have no spaces.
fn items<'a>(manifests: &'a str, key: &str) -> Vec<&'a str> {
    let lines = block(manifests, key).into_iter();
    let items = lines.map(|line| line.split_whitespace().nth(1).unwrap());
    items.map(|item| item.trim_matches('"')).collect()
}

/// The lines that are indented below `key`.
fn block<'a>(manifests: &'a str, key: &str) -> Vec<&'a str> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = manifests.lines().skip_while(|line| line.trim() != key);
    let depth = indent(lines.next().expect(key));
    lines.take_while(|line| indent(line) > depth).collect()
}

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const INJECT: &str = "config.tls.trust=inject,config.tls.intercept={api.test}";
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const USER: u32 = 1000;
