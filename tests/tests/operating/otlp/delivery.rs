//! How spans reach a collector, and what it costs when they cannot.

use super::*;

#[test]
fn tls_takes_the_named_certificate_and_no_other() {
    for protocol in PROTOCOLS {
        let (pod, directory) = (
            Pod::create(protocol, true, &[]),
            tempfile::tempdir().unwrap(),
        );
        let path = directory.path().join("ca.pem");
        let variables = [
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", path.to_str().unwrap()),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ];
        let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(&path, other.cert.pem()).unwrap();
        let mut weir = pod.weir(&[], &variables);
        ping(&pod);
        assert!(weir.stop().success());
        weir.diagnostic("dropped, 1 so far");
        assert!(pod.collector.exports(0).is_empty());

        std::fs::write(&path, &pod.collector.certificate).unwrap();
        let _weir = pod.weir(&[], &variables);
        ping(&pod);
        let header = if protocol == "grpc" {
            "grpc-encoding"
        } else {
            "content-encoding"
        };
        assert_eq!(pod.collector.exports(1)[0].headers[header], "gzip");
    }
}

#[test]
fn only_a_transient_failure_is_tried_again_and_each_loss_is_counted() {
    for protocol in PROTOCOLS {
        let script = [
            Reply::Unavailable,
            Reply::Accept,
            Reply::Unauthorized,
            Reply::RejectOne,
            Reply::Unauthorized,
        ];
        let pod = Pod::create(protocol, false, &script);
        let mut weir = pod.weir(
            &[],
            &[("OTEL_EXPORTER_OTLP_TIMEOUT", "0"), ("RUST_LOG", "debug")],
        );
        for requests in 2..=6 {
            ping(&pod);
            pod.collector.exports(requests);
        }
        assert!(weir.stop().success());
        let ids = Vec::from_iter(pod.collector.spans(6).into_iter().map(|span| span.span_id));
        let repeats = Vec::from_iter(ids.windows(2).map(|pair| pair[0] == pair[1]));
        assert_eq!(repeats, [true, false, false, false, false]);
        assert!(
            weir.diagnostic("dropped, 1 so far")
                .contains("OTEL_EXPORTER_OTLP_HEADERS")
        );
        weir.diagnostic("dropped, 3 so far");
        assert_eq!(weir.diagnostics().matches("are dropped").count(), 2);
        assert!(!weir.diagnostics().contains("hush"));
    }
}

#[test]
fn a_dead_or_hanging_collector_costs_only_counted_drops() {
    for protocol in PROTOCOLS {
        for is_dead in [true, false] {
            let mut pod = Pod::create(protocol, false, &[Reply::Hang]);
            if is_dead {
                pod.endpoint = "http://127.0.0.1:1".to_owned();
            }
            let variables = [
                ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
                ("OTEL_BSP_EXPORT_TIMEOUT", "0"),
                ("OTEL_BSP_MAX_QUEUE_SIZE", "4"),
            ];
            let mut weir = pod.weir(&[], &variables);
            (0..30).for_each(|_| ping(&pod));
            weir.events("response", 30);
            assert!(weir.stop().success());
            weir.diagnostic("dropped, 30 so far");
        }
    }
}

#[test]
fn exec_flushes_at_its_end_and_leaves_the_variables_to_its_command() {
    let pod = Pod::create("http/protobuf", false, &[]);
    let script = format!(
        "curl -s --json '{{}}' http://{}/ >/dev/null; echo $OTEL_EXPORTER_OTLP_PROTOCOL",
        pod.servers.local_addr().unwrap()
    );
    let mut command = pod.command();
    command.env("OTEL_BSP_SCHEDULE_DELAY", "3600000");
    command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    let mut weir = Weir::spawn(command.args(["exec", "--", "sh", "-c", &script]));
    let mut server = pod.servers.accept().unwrap().0;
    read_until(&mut server, "{}");
    server
        .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
        .unwrap();
    assert!(weir.wait().success());
    assert_eq!(weir.log(), ["http/json"]);
    weir.diagnostic("OTEL_EXPORTER_OTLP_PROTOCOL is ignored");
    let resource = pod
        .collector
        .exports(1)
        .remove(0)
        .request
        .resource_spans
        .remove(0);
    assert_eq!(resource.scope_spans[0].spans[0].name, "POST");
    assert_eq!(
        attributes(&resource.resource.unwrap().attributes)["service.name"],
        "sh"
    );
}

#[test]
fn a_bad_variable_stops_the_export_and_not_weir() {
    let pod = Pod::create("grpc", false, &[]);
    let mut weir = pod.weir(&[], &[("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hush")]);
    ping(&pod);
    assert!(weir.stop().success());
    weir.diagnostic("no spans are exported: OTEL_EXPORTER_OTLP_HEADERS: entry 1");
    assert!(pod.collector.exports(0).is_empty() && !weir.diagnostics().contains("hush"));
}

fn ping(pod: &Pod) {
    pod.call("/ping", &json!({})).reply(json!({}));
}
