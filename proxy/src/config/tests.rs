use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use serde::Deserialize;

use super::*;
use crate::pipeline::{Needs, Plugin};

#[test]
fn every_key_is_read() {
    let config = parse(EVERY_KEY).unwrap();
    let timeouts = Timeouts {
        connect: Duration::from_millis(500),
        idle: Duration::from_secs(5400),
        stall: Duration::from_secs(45),
        drain: Duration::ZERO,
        linger: Duration::from_secs(3600),
    };
    let limits = Limits {
        body: 1 << 20,
        frame: 1_000_000,
        headers: 65_536,
        pending_events: 7,
        pending_bytes: 1536,
        memory: 2 << 30,
        connections: 10_000,
    };
    assert_eq!((config.timeouts, config.limits), (timeouts, limits));
    let sessions = SessionSettings {
        idle: Duration::from_secs(7200),
        max: 5,
        events: 6,
        memory: 7 << 20,
        headers: vec![http::HeaderName::from_static("x-thread")],
        expects_callers: false,
    };
    assert_eq!(config.sessions, sessions);
    assert_eq!(config.capture.loopback, [11434, 8080]);
    assert_eq!(config.capture.exclude.len(), 2);
    let tls = TlsConfig {
        intercept: vec![
            HostPattern::Below(".a.test".into()),
            HostPattern::Network([10, 0, 0, 0].into(), 8),
        ],
        bypass: vec![HostPattern::Name("b.a.test".into())],
        upstream_ca: vec!["ca.pem".into(), "/etc/ca.pem".into()],
        trust: Trust::Inject,
        ca: Some(CaFiles {
            certificate: "tls.crt".into(),
            key: "tls.key".into(),
        }),
        quic: tls::Quic::Allow,
    };
    assert_eq!(config.tls, tls);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let plain = parse(EVERY_KEY).unwrap();
    for text in [
        format!("\u{feff}{EVERY_KEY}"),
        EVERY_KEY.replace('\n', "\r\n"),
        EVERY_KEY.replace('\n', "  # why\n\n"),
        format!("---\n{EVERY_KEY}\n...\n---\n"),
    ] {
        let config = parse(&text).unwrap();
        assert_eq!(
            (config.timeouts, config.limits),
            (plain.timeouts, plain.limits)
        );
        assert_eq!(config.capture, plain.capture);
        assert_eq!(config.tls, plain.tls);
    }
}

#[test]
fn a_file_that_says_nothing_gives_the_defaults() {
    for text in [
        "",
        "\u{feff}",
        "\r\n",
        "# nothing",
        "---",
        "{}",
        "limits:\n  # body: 1MiB\n",
    ] {
        let config = parse(text).unwrap();
        assert_eq!((config.timeouts, config.limits), Default::default());
        assert!(config.plugins.is_none());
    }
}

#[test]
fn exclusions_take_every_form() {
    for (text, network, port) in [
        ("10.0.0.0/8", Some(("10.0.0.0", 8)), None),
        ("0.0.0.0/0", Some(("0.0.0.0", 0)), None),
        ("10.1.2.3", Some(("10.1.2.3", 32)), None),
        (":5432", None, Some(5432)),
        ("10.1.2.3:443", Some(("10.1.2.3", 32)), Some(443)),
        ("10.0.0.0/8:443", Some(("10.0.0.0", 8)), Some(443)),
        ("::1", Some(("::1", 128)), None),
        ("fd00::1:443", Some(("fd00::1:443", 128)), None),
        ("fd00::/8", Some(("fd00::", 8)), None),
        ("[fd00::1]", Some(("fd00::1", 128)), None),
        ("[fd00::1]:443", Some(("fd00::1", 128)), Some(443)),
        ("[fd00::/8]:443", Some(("fd00::", 8)), Some(443)),
        ("[fd00::]/8", Some(("fd00::", 8)), None),
        ("fd00::/8:443", Some(("fd00::", 8)), Some(443)),
        ("::ffff:10.0.0.0/104", Some(("10.0.0.0", 8)), None),
    ] {
        let config = parse(&format!("capture: {{exclude: ['{text}']}}")).unwrap();
        let network = network.map(|(address, prefix)| (address.parse().unwrap(), prefix));
        assert_eq!(
            config.capture.exclude,
            [Exclusion { network, port }],
            "{text}"
        );
    }
}

#[test]
fn a_mistake_has_its_file_its_line_and_a_fix() {
    assert_eq!(
        complaint("limits:\n  body: 1MiB\n  frames: 1MiB\n"),
        "weir.yaml, line 3: unknown key `frames`\n  help: did you mean `frame`?"
    );
    for (text, line, words) in [
        ("sessions: {headers: [Mcp-Session-Id]}", 1, "no credential"),
        ("sessions: {headers: ['a b']}", 1, "a header's name"),
        ("\ntimeout: {}", 2, "did you mean `timeouts`?"),
        ("tls:\n  intercept: ['a.test:443']", 2, "\"a.test\" matches"),
        ("tls:\n  intercept: [*.a.test]", 2, "quotes"),
        ("tls:\n  intercept:\n    - *\n", 3, "quotes"),
        ("tls: {trust: injected}", 1, "did you mean `inject`?"),
        ("tls: {quic: false}", 1, "`refuse`"),
        ("tls: {ca: {key: a}}", 1, "both `certificate` and `key`"),
        ("tls: {ca: ca.pem}", 1, "`certificate: VALUE`"),
        ("tls: {upstream_ca: ['-----BEGIN']}", 1, "found PEM text"),
        ("Limits: {}", 1, "did you mean `limits`?"),
        (
            "zzz: 1",
            1,
            "use one of `timeouts`, `limits`, `capture`, `tls`, `sessions`, `plugins`",
        ),
        ("limits: {}\nlimits: {}", 2, "`limits` is given twice"),
        ("limits: {}\n---\ncapture: {}", 3, "second YAML document"),
        ("limits:\n  body:1MiB", 2, "space after the colon"),
        ("limits:\n\tbody: 1MiB", 2, "indent with spaces"),
        (
            "limits:\n  body: 1\n  frame:\u{a0}1\n  memory: 1",
            4,
            "line 3 has a no-break space",
        ),
        ("limits: {}\n\0capture: {}", 2, "NUL"),
        ("timeouts:\n  idle:\n  stall: 1s", 2, "found nothing"),
        ("timeouts: {idle: 30}", 1, "such as `30s`"),
        ("timeouts: {idle: -1s}", 1, "such as `30s`"),
        ("timeouts: {idle: 0}", 1, "write 1ms or more"),
        (
            "timeouts: {idle: 99999999999999999999999h}",
            1,
            "write 30d or less",
        ),
        ("limits: {body: 8 megs}", 1, "such as `8MiB`"),
        ("limits: {body: '1,5MiB'}", 1, "such as `8MiB`"),
        ("limits: {headers: 1KiB}", 1, "write 8KiB or more"),
        (
            "limits: {memory: 99999999999GiB}",
            1,
            "write 1024GiB or less",
        ),
        ("limits: {connections: 1.5}", 1, "a whole number"),
        ("limits: {pending_events: 0}", 1, "write 1 or more"),
        ("capture: {loopback: 80}", 1, "takes a list"),
        ("capture: {loopback: [65536]}", 1, "from 1 to 65535"),
        ("capture: {exclude: [':0']}", 1, "from 1 to 65535"),
        ("capture: {exclude: [5432]}", 1, "write \":5432\""),
        ("capture: {exclude: [10.1.0.0/8]}", 1, "write `10.0.0.0/8`"),
        ("capture: {exclude: [10.0.0.0/33]}", 1, "from 0 to 32"),
        ("capture: {exclude: ['db.internal:5432']}", 1, "host name"),
        (
            "capture:\n  exclude:\n    - 'fd00::'\n    - fd01::",
            4,
            "in quotes",
        ),
        ("capture:\n  exclude:\n    - [fd00::1]:80", 3, "quotes"),
        ("plugins:", 1, "`plugins: []`"),
        ("plugins:\n  - gate\n  - gaet", 3, "did you mean `gate`?"),
        (
            "plugins:\n  - {name: gaet, mode: off}",
            2,
            "did you mean `gate`?",
        ),
        ("plugins:\n  - gate: {}", 2, "`- name: NAME`"),
        ("plugins:\n  - mode: off", 2, "has no name"),
        (
            "plugins:\n  - name: gate\n    mode: observ",
            3,
            "did you mean `observe`?",
        ),
        (
            "plugins:\n  - name: gate\n    mode: false",
            3,
            "`enforce`, `observe`, `off`",
        ),
        (
            "plugins:\n  - name: gate\n    confg: {}",
            3,
            "did you mean `config`?",
        ),
        (
            "plugins:\n  - name: gate\n    config: {a: 1}",
            3,
            "remove it",
        ),
        ("plugins:\n  - gate\n  - gate", 3, "listed twice"),
        (
            "plugins:\n  - {name: gate, mode: off}\n  - follower",
            3,
            "list `gate` above",
        ),
        (
            "plugins:\n  - quota",
            2,
            "plugin `quota`: `calls` is missing",
        ),
        (
            "plugins:\n  - name: quota\n    config:\n      call: 1",
            4,
            "did you mean `calls`?",
        ),
        (
            "plugins:\n  - name: quota\n    config:\n      calls: many",
            4,
            "\"many\"",
        ),
        (
            "plugins:\n  - {name: quota, config: {calls: 0}}",
            2,
            "allow at least one",
        ),
        ("\"\\e[2J\": 1", 1, "`\\u{1b}[2J`"),
    ] {
        let complaint = complaint(text);
        let place = format!("weir.yaml, line {line}: ");
        assert!(
            complaint.starts_with(&place) && complaint.contains(words),
            "{text}\n{complaint}"
        );
    }
}

#[test]
fn what_is_pasted_or_typed_by_another_custom_is_named_and_not_misread() {
    for (text, expected) in [
        ("limits: {connections: 10.000}", "write digits alone"),
        ("```yaml\nlimits: {}\n```", "line 1 is a Markdown fence"),
        ("// Ours\n{\"limits\": {}}", "line 1 begins with `//`"),
        ("tls: {intercept: [“a.test”]}", "plain quotes"),
        ("plugins: [mpc]", "did you mean `mcp`?"),
    ] {
        let complaint = complaint(text);
        assert!(complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn a_mode_decides_whether_a_plugin_enforces() {
    for (mode, enforces) in [
        ("", true),
        ("mode: enforce", true),
        ("mode: observe", false),
        ("mode: off", false),
    ] {
        let config = parse(&format!("plugins:\n  - name: gate\n    {mode}")).unwrap();
        let pipeline = config.pipeline(&registry(), false).unwrap();
        assert_eq!(pipeline.enforces(), enforces, "{mode}");
    }
}

#[test]
fn a_plugin_gets_its_config_as_its_own_types() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Settings {
        names: Vec<String>,
        again: Vec<String>,
        weights: BTreeMap<u16, f64>,
        actions: Vec<Action>,
        strict: bool,
        absent: Option<i8>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Action {
        Pass,
        Wait { seconds: i8 },
    }

    let (sender, received) = mpsc::channel();
    let mut registry = Registry::new();
    registry.register("typed", move |settings: Settings| {
        sender.send(settings)?;
        Ok(Needing(Needs::new()))
    });
    let text = "plugins:
      - name: typed
        config:
          names: &names [no, 1.10, 'null']
          again: *names
          weights: {80: 0.5, 443: 2}
          actions: [pass, wait: {seconds: -1}]
          strict: true";
    parse(text).unwrap().pipeline(&registry, false).unwrap();
    let names = ["no", "1.10", "null"].map(String::from).to_vec();
    let expected = Settings {
        again: names.clone(),
        names,
        weights: [(80, 0.5), (443, 2.0)].into(),
        actions: vec![Action::Pass, Action::Wait { seconds: -1 }],
        strict: true,
        absent: None,
    };
    assert_eq!(received.try_recv(), Ok(expected));
}

#[test]
fn nesting_and_aliases_are_bounded() {
    let level = |n: usize| format!("k{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    let laughs = format!("k0: &a0 x\n{}", (0..30).map(level).collect::<String>());
    for text in [laughs, "- ".repeat(100_000), "a: &a [*a]".to_owned()] {
        assert!(complaint(&text).contains("nest too deeply"));
    }
}

#[test]
fn a_damaged_file_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let marks = b"[]{}:,-#&*!|>'\"\n \t%09.\xff";
    for _ in 0..2000 {
        let mut bytes = EVERY_KEY.as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            bytes[random.usize(..EVERY_KEY.len())] = marks[random.usize(..marks.len())];
        }
        if let Err(mistake) = Config::parse(&bytes, Path::new("weir.yaml")) {
            let complaint = mistake.in_file(Path::new("weir.yaml")).to_string();
            assert!(complaint.starts_with("weir.yaml, line "), "{complaint}");
        }
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let directory = tempfile::tempdir().unwrap();
    for path in [
        directory.path(),
        &directory.path().join("absent"),
        Path::new("/dev/zero"),
    ] {
        let error = Config::load(path).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("cannot read {}: ", path.display())),
            "{error}"
        );
    }
}

fn parse(text: &str) -> Result<Config, Error> {
    let path = Path::new("weir.yaml");
    Config::parse(text.as_bytes(), path).map_err(|mistake| mistake.in_file(path))
}

fn complaint(text: &str) -> String {
    let checked = parse(text).and_then(|config| config.pipeline(&registry(), false));
    let error = checked.err().unwrap_or_else(|| panic!("accepted: {text}"));
    assert_eq!(error.exit_code(), 2.into());
    error.to_string()
}

fn registry() -> Registry {
    #[derive(Deserialize)]
    struct Quota {
        calls: u32,
    }

    let mut registry = Registry::new();
    registry.register("gate", |()| Ok(Needing(Needs::new().enforcement())));
    registry.register("follower", |()| Ok(Needing(Needs::new().after("gate"))));
    registry.register("quota", |quota: Quota| match quota.calls {
        0 => Err("allow at least one call".into()),
        _ => Ok(Needing(Needs::new())),
    });
    registry
}

struct Needing(Needs);

impl Plugin for Needing {
    type State = ();

    fn needs(&self) -> Needs {
        self.0.clone()
    }
}

const EVERY_KEY: &str = "\
sessions: {idle: 2h, max: 5, events: 6, memory: 7MiB, headers: [X-Thread]}
timeouts:
  connect: 500ms
  idle: 1.5h
  stall: 45 s
  drain: 0
  linger: 1h
limits:
  body: 1MiB
  frame: 1MB
  headers: 65536
  pending_events: '7'
  pending_bytes: 1.5 kib
  memory: 2Gi
  connections: 10_000
capture: {exclude: [10.0.0.0/8, :5432], loopback: [11434, '8080']}
tls:
  intercept: ['*.A.test', 10.0.0.0/8]
  bypass: [b.a.test]
  upstream_ca: [ca.pem, /etc/ca.pem]
  trust: inject
  ca: {certificate: tls.crt, key: tls.key}
  quic: allow
";
