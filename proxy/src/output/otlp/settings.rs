//! What the `OTEL_*` variables ask for.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use rustls::ClientConfig;

use super::conventions::SERVICE_NAME;
use super::identity::Sampler;
use super::variables::{Variables, pairs};
use crate::error::{Error, HELP};

pub(super) struct Settings {
    pub(super) destination: Destination,
    pub(super) resource: BTreeMap<String, String>,
    pub(super) sampler: Sampler,
    pub(super) delay: Duration,
    pub(super) queue_size: usize,
    pub(super) batch_size: usize,
}

/// A collector, and how to speak to it.
pub(super) struct Destination {
    pub(super) transport: Transport,
    pub(super) url: Uri,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) headers: HeaderMap,
    pub(super) compresses: bool,
    /// For a batch, with all its attempts.
    pub(super) timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Http,
    Grpc,
}

impl Settings {
    /// `None` if export is off. A mistake is an error only if ignoring it would send spans
    /// elsewhere, or otherwise protected, than was meant.
    pub(super) fn read(variables: &mut Variables<'_>) -> Result<Option<Self>, Error> {
        if variables.flag("OTEL_SDK_DISABLED") == Some(true) || !is_wanted(variables) {
            return Ok(None);
        }
        for (name, why) in UNSUPPORTED {
            if variables.text(name).is_some() {
                variables.ignore(name, why);
            }
        }
        let delay = variables.duration("OTEL_BSP_SCHEDULE_DELAY");
        let queue_size = variables.size("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(2048);
        let batch_size = variables.size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
        Ok(Some(Self {
            destination: Destination::read(variables)?,
            resource: resource(variables),
            sampler: sampler(variables),
            delay: delay.unwrap_or(Duration::from_secs(5)),
            queue_size,
            batch_size: batch_size.unwrap_or(512).min(queue_size),
        }))
    }
}

impl Destination {
    fn read(variables: &mut Variables<'_>) -> Result<Self, Error> {
        let transport = variables.option("PROTOCOL", |it, name| it.choice(name, &TRANSPORTS));
        let transport = transport.unwrap_or(Transport::Http);
        let url = url(variables, transport)?;
        let compressions = [("gzip", true), ("none", false)];
        let compresses = variables.option("COMPRESSION", |it, name| it.choice(name, &compressions));
        let own = variables.option("TIMEOUT", Variables::timeout);
        let outer = variables.timeout("OTEL_BSP_EXPORT_TIMEOUT");
        let seconds = Duration::from_secs;
        Ok(Self {
            transport,
            tls: tls(variables, &url)?,
            url,
            headers: headers(variables)?,
            compresses: compresses.unwrap_or(false),
            timeout: own.unwrap_or(seconds(10)).min(outer.unwrap_or(seconds(30))),
        })
    }
}

/// Without the path and the query, which may hold a credential.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.url.scheme_str().unwrap_or_default();
        let authority = self.url.authority().map_or("", Authority::as_str);
        let (transport, _) = TRANSPORTS[self.transport as usize];
        write!(f, "{scheme}://{authority} ({transport})")
    }
}

fn is_wanted(variables: &mut Variables<'_>) -> bool {
    const NAME: &str = "OTEL_TRACES_EXPORTER";
    let list = variables.text(NAME).unwrap_or_default().to_lowercase();
    let (mut is_chosen, mut is_passed_over) = (false, false);
    for exporter in list.split(',').map(str::trim) {
        match exporter {
            "" => {}
            "otlp" => is_chosen = true,
            "none" => is_passed_over = true,
            other => {
                is_passed_over |=
                    ["console", "jaeger", "logging", "otlp/stdout", "zipkin"].contains(&other);
                let warning = format!("{NAME} names {other:?}, but Weir has only `otlp`");
                variables.warnings.push(warning);
            }
        }
    }
    is_chosen || (!is_passed_over && variables.named("ENDPOINT").is_some())
}

/// No mistake quotes it, since it may have a credential.
fn url(variables: &mut Variables<'_>, transport: Transport) -> Result<Uri, Error> {
    let usual = match transport {
        Transport::Http => "http://localhost:4318",
        Transport::Grpc => "http://localhost:4317",
    };
    let endpoint = variables.named("ENDPOINT");
    let (name, mut text) = endpoint.unwrap_or_else(|| (String::new(), usual.to_owned()));
    if transport == Transport::Grpc && !text.contains("://") {
        let is_insecure = variables.option("INSECURE", Variables::flag) == Some(true);
        text.insert_str(0, if is_insecure { "http://" } else { "https://" });
    }
    let complete = |url: Uri| {
        let (scheme, authority) = (url.scheme_str()?, url.authority()?);
        let path = match transport {
            Transport::Grpc => GRPC_METHOD.to_owned(),
            Transport::Http if name.contains("_TRACES_") => url.path().to_owned(),
            Transport::Http => format!("{}/v1/traces", url.path().trim_end_matches('/')),
        };
        let query = url.query().filter(|_| transport == Transport::Http);
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        let whole = format!("{scheme}://{authority}{path}{query}");
        whole
            .parse()
            .ok()
            .filter(|_| crate::client::is_callable(&url))
    };
    text.parse().ok().and_then(complete).ok_or_else(|| {
        Error::usage(format!(
            "{name} is not an http or https URL with no user or password"
        ))
        .help(format!(
            "write one like {usual}, and put credentials in OTEL_EXPORTER_OTLP_HEADERS"
        ))
    })
}

fn tls(variables: &mut Variables<'_>, url: &Uri) -> Result<Option<Arc<ClientConfig>>, Error> {
    for option in ["CLIENT_CERTIFICATE", "CLIENT_KEY"] {
        if let Some((name, _)) = variables.named(option) {
            variables.ignore(
                &name,
                "Weir presents no client certificate; send through a local collector that does",
            );
        }
    }
    let certificate = variables.named("CERTIFICATE");
    if url.scheme_str() != Some("https") {
        if let Some((name, _)) = certificate {
            variables.ignore(&name, "the endpoint is not https");
        }
        return Ok(None);
    }
    let (name, file) = certificate.unzip();
    let name = name.as_deref().unwrap_or("OTEL_EXPORTER_OTLP_CERTIFICATE");
    let config = crate::tls::client_config(file.map(PathBuf::from).as_slice(), name);
    // Its own help is for a key of the config file.
    config.map(Some).map_err(|error| {
        Error::usage(error.to_string().split(HELP).next().unwrap_or_default())
            .help(format!("set {name} to a file of PEM certificates"))
    })
}

fn headers(variables: &mut Variables<'_>) -> Result<HeaderMap, Error> {
    let Some((name, text)) = variables.named("HEADERS") else {
        return Ok(HeaderMap::new());
    };
    let header = |key: String, value: String| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(key).ok()?, value))
    };
    let list = pairs(&text, header).map_err(|why| Error::usage(format!("{name}: {why}")))?;
    let mut headers = HeaderMap::new();
    for (key, value) in list {
        if OWN_HEADERS.contains(&key.as_str()) {
            variables.ignore(&format!("`{key}` in {name}"), "the transport decides it");
        } else if headers.try_append(key, value).is_err() {
            return Err(Error::usage(format!("{name} has too many entries")));
        }
    }
    Ok(headers)
}

fn resource(variables: &mut Variables<'_>) -> BTreeMap<String, String> {
    const NAME: &str = "OTEL_RESOURCE_ATTRIBUTES";
    let text = variables.text(NAME).unwrap_or_default();
    let list = pairs(&text, |key, value| Some((key, value)));
    let list = list.inspect_err(|why| variables.ignore(NAME, why));
    let service = variables.text("OTEL_SERVICE_NAME");
    let service = service.map(|name| (SERVICE_NAME.to_owned(), name));
    list.into_iter().flatten().chain(service).collect()
}

fn sampler(variables: &mut Variables<'_>) -> Sampler {
    let samplers = [
        ("always_on", (false, Some(1.0))),
        ("always_off", (false, Some(0.0))),
        ("traceidratio", (false, None)),
        ("parentbased_always_on", (true, Some(1.0))),
        ("parentbased_always_off", (true, Some(0.0))),
        ("parentbased_traceidratio", (true, None)),
    ];
    let chosen = variables.choice("OTEL_TRACES_SAMPLER", &samplers);
    let (follows_caller, ratio) = chosen.unwrap_or((true, Some(1.0)));
    let ratio = ratio.or_else(|| variables.ratio("OTEL_TRACES_SAMPLER_ARG"));
    Sampler {
        ratio: ratio.unwrap_or(1.0),
        follows_caller,
    }
}

const TRANSPORTS: [(&str, Transport); 2] = [
    ("http/protobuf", Transport::Http),
    ("grpc", Transport::Grpc),
];
const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const OWN_HEADERS: [&str; 10] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "grpc-encoding",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
const UNSUPPORTED: [(&str, &str); 8] = [
    ("OTEL_CONFIG_FILE", NO_FILE),
    ("OTEL_EXPERIMENTAL_CONFIG_FILE", NO_FILE),
    ("OTEL_ATTRIBUTE_COUNT_LIMIT", NO_LIMITS),
    ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", NO_LIMITS),
    ("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT", NO_LIMITS),
    ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", NO_LIMITS),
    ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", NO_LIMITS),
    ("OTEL_SPAN_EVENT_COUNT_LIMIT", NO_LIMITS),
];
const NO_FILE: &str = "Weir's export is set up by variables alone";
const NO_LIMITS: &str = "Weir's spans have the limits of its events";
