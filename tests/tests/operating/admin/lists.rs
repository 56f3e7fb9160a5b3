//! Sessions, workloads and the pipeline.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use socket2::{Domain, Type};
use weir_tests::{Agent, Cgroup, Network, Scene, wait_until};

use super::{all, call, waiting, workloads};

#[test]
fn sessions_are_listed_page_by_page_with_each_workloads_own() {
    let (scene, idle) = (Scene::create(), Cgroup::create());
    let weir = scene.weir(&["--cgroup", idle.as_str()]);
    let mut expected: Vec<_> = (0..70).map(|number| format!("s{number}")).collect();
    for id in &expected {
        call(&scene, &scene.agent, "/", &format!("session-id: {id}\r\n"));
    }
    weir.events("connection", expected.len());
    let [busy, idle] = [0, 1].map(|it| weir.events("attached", 2)[it]["workload"].clone());
    expected.insert(0, busy["id"].as_str().unwrap().to_owned());
    expected.push(idle["id"].as_str().unwrap().to_owned());

    let sessions = all(&weir, "/v1/sessions?", "sessions");
    let ids: Vec<_> = sessions
        .iter()
        .map(|it| it["id"].as_str().unwrap())
        .collect();
    assert_eq!(ids, expected);
    for limit in [1, 8, 64] {
        let path = format!("/v1/sessions?limit={limit}&");
        assert_eq!(all(&weir, &path, "sessions"), sessions);
    }
    let first = &sessions[1];
    assert_eq!((&first["workload"], &first["open"]), (&busy, &json!(0)));
    assert_eq!(
        first["totals"],
        json!({"calls": 1, "errors": 0, "tokens": {}})
    );
    assert!(first["started"].as_str().unwrap() <= first["last_active"].as_str().unwrap());
    for key in ["id", "name"] {
        let path = format!("/v1/sessions?workload={}", idle[key].as_str().unwrap());
        assert_eq!(all(&weir, &path, "sessions"), sessions[71..]);
    }
}

#[test]
fn a_session_has_its_latest_responses_as_the_log_has_them() {
    let scene = Scene::create();
    let weir = scene.weir_with_config("sessions: {events: 4}");
    for number in 1..=6 {
        let headers = "session-id: a/b c+%?\r\nauthorization: Bearer hush\r\n";
        call(
            &scene,
            &scene.agent,
            &format!("/{number}?key=hush"),
            headers,
        );
        weir.events("connection", number);
    }
    let events = all(&weir, "/v1/sessions/a%2Fb%20c+%25%3F?limit=2&", "events");
    let shown = |event: &Value| {
        let mut event = event.as_object().unwrap().clone();
        // Only its form: the two times are read microseconds apart.
        event["time"] = json!(event["time"].as_str().unwrap().len());
        event.retain(|key, _| key != "run" && key != "seq");
        event
    };
    let logged = weir.events("response", 6);
    assert_eq!(
        Vec::from_iter(events.iter().map(shown)),
        Vec::from_iter(logged[2..].iter().map(shown))
    );
    let times: Vec<_> = events.iter().map(|it| it["time"].as_str()).collect();
    assert!(times.is_sorted() && times[0] > logged[0]["time"].as_str());
    assert!(!json!(events).to_string().contains("hush"));
}

#[test]
fn an_id_that_two_workloads_have_needs_the_workload() {
    let (scene, cgroup) = (Scene::create(), Cgroup::create());
    let other = Agent::start(&cgroup, &scene.network.client);
    let weir = scene.weir(&["--cgroup", cgroup.as_str()]);
    call(&scene, &scene.agent, "/one", "session-id: same\r\n");
    call(&scene, &other, "/other", "session-id: same\r\n");
    weir.events("connection", 2);

    let (status, refusal) = weir.get("/v1/sessions/same");
    let id = weir.events("response", 2)[1]["workload"]["id"].clone();
    let id = id.as_str().unwrap();
    assert_eq!(status, 409);
    assert!(refusal["error"]["help"].as_str().unwrap().contains(id));
    let (_, session) = weir.get(&format!("/v1/sessions/same?workload={id}"));
    assert_eq!(session["events"][0]["http"]["path"], "/other");
}

#[test]
fn a_workloads_coverage_counts_its_connections_by_outcome() {
    let scene = Scene::create();
    let listener = scene.listen(Network::SERVER_V4);
    let weir = scene.weir(&[]);
    call(&scene, &scene.agent, "/", "");
    assert!(scene.is_captured(&listener) && scene.is_captured(&listener));
    // Nothing listens there.
    let _failed = scene.agent.connect((Network::SERVER_V4, 1).into());
    weir.events("connection", 4);
    let tied = scene.agent.socket(Domain::IPV4, Type::STREAM);
    tied.bind_device(Some(b"eth0")).unwrap();
    tied.connect(&listener.local_addr().unwrap().into())
        .unwrap();
    weir.event("uncovered");

    let workload = &weir.event("attached")["workload"];
    assert_eq!(
        workloads(&weir),
        [json!({
            "id": workload["id"], "name": workload["name"],
            "cgroup": scene.cgroup.as_str(), "inbound": [],
            "coverage": {"parsed": 1, "tunnelled": 2, "refused": 0, "failed": 1, "uncovered": 1},
            "totals": {"calls": 1, "errors": 0, "tokens": {}},
        })]
    );
}

#[test]
fn an_open_connection_is_counted_once_by_what_it_is_so_far() {
    let scene = Scene::create();
    let listener = scene.listen(Network::SERVER_V4);
    let weir = scene.weir(&[]);
    let counts = || {
        let coverage = &workloads(&weir)[0]["coverage"];
        ["parsed", "tunnelled", "refused"].map(|key| coverage[key].as_u64().unwrap())
    };
    let pass = |text: &str, mut from: &TcpStream, mut to: &TcpStream| {
        from.write_all(text.as_bytes()).unwrap();
        to.read_exact(&mut vec![0; text.len()]).unwrap();
    };
    let [http, tunnel] = [(); 2].map(|()| scene.connect(&listener));
    for _ in 0..3 {
        pass("GET / HTTP/1.1\r\nhost: a\r\n\r\n", &http.0, &http.1);
        pass("HTTP/1.1 204 No Content\r\n\r\n", &http.1, &http.0);
    }
    pass("\0\0\0\0", &tunnel.0, &tunnel.1);
    wait_until("both are counted", || counts() == [1, 1, 0]);

    let two_lengths = "POST / HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n";
    (&http.0).write_all(two_lengths.as_bytes()).unwrap();
    (&http.0).read_to_end(&mut Vec::new()).unwrap();
    drop((http, tunnel));
    weir.events("connection", 2);
    assert_eq!(counts(), [0, 1, 1]);
}

#[test]
fn the_pipeline_shows_what_runs_and_none_of_its_config() {
    let scene = Scene::create();
    let weir = scene.weir_with_config(
        "plugins: [mcp, a2a, inference, {name: policy, mode: observe, config: {rules: \
         [{name: hush, deny: 'tool.name == \"hush\"'}]}}]",
    );
    let (_, pipeline) = weir.get("/v1/pipeline");
    let needs = json!({"bodies": "json", "enforcement": false, "rewriting": false, "after": []});
    let plugins = pipeline["plugins"].as_array().unwrap();
    assert_eq!(
        plugins[0],
        json!({"name": "mcp", "mode": "enforce", "needs": needs})
    );
    assert_eq!((plugins.len(), &plugins[3]["mode"]), (4, &json!("observe")));
    assert_eq!(plugins[3]["needs"]["enforcement"], true);
    assert!(!pipeline.to_string().contains("hush"));
}

#[test]
fn a_mistake_gets_its_status_its_cause_and_its_fix() {
    let scene = Scene::create();
    let weir = waiting(&scene);
    let attach = |body| weir.post("/v1/attach", body);
    for ((status, answer), expected, problem, fix) in [
        (weir.get("/v1/session"), 404, "no path", "/v1/sessions?"),
        (weir.get("/"), 404, "no path", "the paths are"),
        (weir.get("/v1/logs"), 404, "no path", "the paths are"),
        (weir.get("/v1/sessions?workload="), 400, "empty", "value"),
        (weir.get("/v1/events?session"), 400, "empty", "value"),
        (weir.get("/v1/sessions/%ff"), 404, "no session", "log"),
        (weir.get("/v1/sessions?limt=1"), 400, "`limt`", "`limit`"),
        (weir.get("/v1/pipeline?a"), 400, "`a`", "takes none"),
        (weir.get("/v1/sessions?limit=0"), 400, "`0`", "1 to 1000"),
        (weir.get("/v1/sessions?after=1"), 400, "`1`", "`next`"),
        (
            weir.get("/v1/workloads?limit=1&limit=1"),
            400,
            "more than",
            "once",
        ),
        (weir.get("/v1/attach"), 405, "GET", "POST"),
        (attach(""), 400, "cannot read", "JSON object"),
        (attach("{}"), 400, "no target", "`pids`"),
        (attach(r#"{"pid":[1]}"#), 400, "`pid`", "`pids`"),
        (attach(r#"{"inbound":[0]}"#), 400, "nonzero", "ports"),
        (
            attach(r#"{"workloads":["a"]}"#),
            400,
            "`workloads`",
            "detach",
        ),
        (
            attach(r#"{"cgroups":["a"]}"#),
            400,
            "relative",
            "whole path",
        ),
        (attach(r#"{"pids":[0]}"#), 422, "no such process", "pid"),
        (
            weir.post("/v1/detach", r#"{"workloads":["a"]}"#),
            404,
            "nothing",
            "attached",
        ),
    ] {
        let says = |key: &str, text| answer["error"][key].as_str().unwrap().contains(text);
        assert_eq!(status, expected, "{answer}");
        assert!(says("message", problem) && says("help", fix), "{answer}");
    }
}
