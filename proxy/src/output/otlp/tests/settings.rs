//! The variables, as OpenTelemetry's specification defines them.

use super::*;
use crate::session::{Caller, Lineage};

#[test]
fn export_is_on_only_if_it_is_asked_for() {
    for (environment, is_on, warnings) in [
        ("", false, 0),
        (
            "SERVICE_NAME=a ~PROTOCOL=bad ~METRICS_ENDPOINT=http://c",
            false,
            0,
        ),
        ("~ENDPOINT= TRACES_EXPORTER=", false, 0),
        ("~ENDPOINT=http://c", true, 0),
        ("~TRACES_ENDPOINT=http://c", true, 0),
        ("TRACES_EXPORTER=OTLP", true, 0),
        ("TRACES_EXPORTER=console,otlp", true, 1),
        ("~ENDPOINT=http://c TRACES_EXPORTER=none", false, 0),
        ("~ENDPOINT=http://c TRACES_EXPORTER=zipkin", false, 1),
        ("~ENDPOINT=http://c TRACES_EXPORTER=otpl", true, 1),
        ("~ENDPOINT=http://c SDK_DISABLED=True", false, 0),
        ("~ENDPOINT=http://c SDK_DISABLED=1", true, 1),
    ] {
        let (settings, given) = read(environment);
        let found = (settings.unwrap().is_some(), given.len());
        assert_eq!(found, (is_on, warnings), "{environment}");
    }
}

#[test]
fn only_the_general_endpoint_gets_a_path() {
    for (environment, url) in [
        ("", "http://localhost:4318/v1/traces"),
        ("~ENDPOINT=http://c", "http://c/v1/traces"),
        ("~ENDPOINT=http://[::1]:1/a/", "http://[::1]:1/a/v1/traces"),
        ("~ENDPOINT=http://c/a?b=c", "http://c/a/v1/traces?b=c"),
        ("~ENDPOINT=http://c ~TRACES_ENDPOINT=http://d", "http://d/"),
        (
            "~TRACES_ENDPOINT=http://d/a/ ~INSECURE=false",
            "http://d/a/",
        ),
    ] {
        assert_eq!(settings(environment).destination.url.to_string(), url);
    }
}

#[test]
fn a_scheme_comes_before_insecure() {
    for (environment, shown) in [
        ("", "http://localhost:4317 (grpc)"),
        ("~ENDPOINT=c:1", "https://c:1 (grpc)"),
        ("~ENDPOINT=c:1 ~INSECURE=true", "http://c:1 (grpc)"),
        (
            "~ENDPOINT=c:1 ~INSECURE=true ~TRACES_INSECURE=false",
            "https://c:1 (grpc)",
        ),
        ("~ENDPOINT=https://c/key ~INSECURE=true", "https://c (grpc)"),
    ] {
        let environment = format!("~PROTOCOL=http/protobuf ~TRACES_PROTOCOL=gRPC {environment}");
        let destination = settings(&environment).destination;
        assert_eq!(destination.to_string(), shown);
        assert_eq!(destination.tls.is_some(), shown.starts_with("https"));
    }
}

#[test]
fn lists_are_percent_decoded_and_the_specific_variable_wins() {
    let settings = settings(
        "~HEADERS=lost=1 ~TRACES_HEADERS=Authorization=Basic%20YQ==,\tb\t=%2C, \
         RESOURCE_ATTRIBUTES=service.name=lost,team=caf%C3%A9 SERVICE_NAME=shop",
    );
    let headers = &settings.destination.headers;
    assert_eq!(headers.len(), 2);
    assert_eq!(
        [&headers["authorization"], &headers["b"]],
        ["Basic YQ==", ","]
    );
    assert!(!format!("{headers:?}").contains("YQ"));
    let resource = format!("{:?}", settings.resource);
    assert_eq!(resource, r#"{"service.name": "shop", "team": "café"}"#);
}

#[test]
fn the_shorter_timeout_holds_and_zero_is_none() {
    for (environment, seconds) in [
        ("", 10),
        ("~TIMEOUT=1000 ~TRACES_TIMEOUT=2000", 2),
        ("~TIMEOUT=0", 30),
        ("BSP_EXPORT_TIMEOUT=3000", 3),
    ] {
        assert_eq!(settings(environment).destination.timeout.as_secs(), seconds);
    }
    assert_eq!(settings("BSP_MAX_QUEUE_SIZE=9").batch_size, 9);
}

#[test]
fn what_weir_cannot_do_or_read_is_ignored_with_a_warning() {
    for (variable, why) in [
        ("~PROTOCOL=http/json", "none of http/protobuf, grpc"),
        ("~COMPRESSION=gzp", "the nearest is gzip"),
        ("~TIMEOUT=5s", "not a whole number of milliseconds"),
        ("~CLIENT_KEY=key.pem", "no client certificate"),
        ("~CERTIFICATE=ca.pem", "not https"),
        ("~HEADERS=Connection=close", "the transport decides"),
        ("BSP_MAX_QUEUE_SIZE=0", "above 0"),
        ("BSP_SCHEDULE_DELAY=-1", "milliseconds"),
        ("TRACES_SAMPLER=xray", "none of always_on"),
        (
            "TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=traceidratio",
            "from 0 to 1",
        ),
        ("RESOURCE_ATTRIBUTES=a=b,c", "entry 2"),
        ("CONFIG_FILE=otel.yaml", "variables alone"),
    ] {
        let (settings, warnings) = read(&format!("~ENDPOINT=http://c {variable}"));
        assert!(settings.unwrap().unwrap().resource.is_empty());
        let name = variable
            .split('=')
            .next()
            .unwrap()
            .replace('~', "EXPORTER_OTLP_");
        let [warning] = &warnings[..] else {
            panic!("{variable}: {warnings:?}")
        };
        assert!(
            warning.contains(&format!("OTEL_{name} is ignored")),
            "{warning}"
        );
        assert!(warning.contains(why), "{warning}");
    }
}

#[test]
fn a_mistake_in_the_destination_stops_the_export_and_quotes_no_credential() {
    for variable in [
        "~ENDPOINT=http://me:hush@c",
        "~ENDPOINT=hush:4318",
        "~TRACES_ENDPOINT=ftp://c/hush",
        "~ENDPOINT=http://hush:99999",
        "~HEADERS=a=b,hush",
        "~HEADERS=a=hush%0A",
        "~HEADERS=a=hush%é",
        "~HEADERS=a=hush%+1",
        "~HEADERS=a=hush%4",
        "~HEADERS=a=hush%FF",
        "~HEADERS=Authorization:hush=",
        "~CERTIFICATE=/no/such/file",
    ] {
        let (settings, _) = read(&format!("~ENDPOINT=https://c {variable}"));
        let error = settings.err().expect(variable).to_string();
        let name = variable[1..].split('=').next().unwrap();
        assert!(
            error.starts_with(&format!("OTEL_EXPORTER_OTLP_{name}")),
            "{error}"
        );
        assert!(!error.contains("hush"), "{error}");
    }
}

#[test]
fn a_sampler_takes_its_share_of_whole_traces() {
    let takes = |sampler: &str, turn, flags: Option<&str>| {
        let sampler = settings(&format!("TRACES_SAMPLER={sampler}")).sampler;
        let header = flags.map(|flags| format!("00-{:032x}-{:016x}-{flags}", 1, 1));
        let [root, child] = [turn, turn + 1].map(|exchange| {
            let mut call = call(exchange);
            call.placement.lineage = Lineage::Turn(turn, header.as_deref().and_then(Caller::parse));
            sampler.takes(&Identity::of(&call))
        });
        assert_eq!(root, child);
        root
    };
    for (sampler, taken) in [
        ("", [true, true, false]),
        ("always_on", [true; 3]),
        ("always_off", [false; 3]),
        ("traceidratio", [true; 3]),
        ("parentbased_always_off", [false, true, false]),
        (
            "parentbased_traceidratio TRACES_SAMPLER_ARG=0",
            [false, true, false],
        ),
    ] {
        let found = [None, Some("01"), Some("00")].map(|flags| takes(sampler, 1, flags));
        assert_eq!(found, taken, "{sampler}");
    }
    let quarter =
        (0..4000).filter(|turn| takes("traceidratio TRACES_SAMPLER_ARG=0.25", *turn, None));
    // Nine standard deviations, since the ids' key is random.
    assert!((750..1250).contains(&quarter.count()));
}
