//! Real gRPC, WebSocket and HTTP/2 peers through Weir, and a reader that only the kernel can see read.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use serde_json::json;
use weir_tests::{Network, Python, Scene, Server, succeed};

const PORT: u16 = 8000;

fn serve(scene: &Scene) -> Server {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/server.py");
    let address = SocketAddr::new(Network::SERVER_V4, PORT);
    Python::peers().serve(&scene.network.server, &script, address, &[])
}

#[test]
fn grpc_and_websocket_clients_see_what_they_see_direct() {
    let scene = Scene::create();
    let _server = serve(&scene);
    let run = || {
        let mut client = scene
            .cgroup
            .command(&scene.network.client, Python::peers().interpreter());
        client.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/client.py"));
        succeed(client.args([Network::SERVER_V4.to_string(), PORT.to_string()]))
    };
    let direct = run();
    assert_eq!(direct.matches("True").count(), 6, "{direct}");
    assert_eq!(
        direct.matches("NOT_FOUND no such thing").count(),
        2,
        "{direct}"
    );

    let weir = scene.weir(&[]);
    assert_eq!(run(), direct);
    let responses = weir.events("response", 7);
    for (path, status) in [("/test/Echo", 200), ("/test/Fail", 200), ("/socket", 101)] {
        let response = responses
            .iter()
            .find(|event| event["http"]["path"] == path)
            .unwrap();
        assert_eq!(
            (&response["http"]["status"], &response["end"]),
            (&json!(status), &json!("complete"))
        );
    }
}

#[test]
fn a_model_stream_is_parsed_over_each_version_of_http() {
    let scene = Scene::create();
    let _server = serve(&scene);
    let weir = scene.weir(&[]);
    for (count, version) in (1..).zip(["--http1.0", "--http1.1", "--http2-prior-knowledge"]) {
        let mut curl = scene.cgroup.command(&scene.network.client, "curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            version,
            "-d",
            r#"{"model":"m","messages":[],"stream":true}"#,
        ]);
        let reply = succeed(curl.arg(format!(
            "http://{}:{PORT}/v1/chat/completions",
            Network::SERVER_V4
        )));
        assert!(reply.ends_with("data: [DONE]\n\n"), "{reply}");
        let response = weir.events("response", count).pop().unwrap();
        assert_eq!(
            response["inference"]["usage"],
            json!({"input_tokens": 3, "output_tokens": 1})
        );
        assert_eq!(
            (&response["frames"], &response["end"]),
            (&json!(3), &json!("complete")),
            "{version}"
        );
    }
}

/// The timer's logic is tested on paused time. This shows that the kernel gives it the facts.
#[test]
fn a_reader_that_never_opens_its_window_is_stalled_only_when_it_stops() {
    let scene = Scene::create();
    let weir = scene.weir_with_config("timeouts: {stall: 4s}");
    let (mut client, mut server) = scene.connect(&scene.listen(Network::SERVER_V4));
    client.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    server.read_exact(&mut [0; 18]).unwrap();
    let writer = thread::spawn(move || {
        server.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")?;
        (0..1024).try_for_each(|_| server.write_all(&[b':'; 1 << 16]))
    });
    for _ in 0..90 {
        client.read_exact(&mut [0; 10]).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    assert!(weir.log().iter().all(|event| event["type"] != "response"));
    assert_eq!(weir.event("response")["end"], "output_stalled");
    assert!(writer.join().unwrap().is_err(), "upstream is closed");
}
