//! Rules are read from a config file, and judge traffic that has been through the real parsers.

mod conditions;
mod loopholes;
mod manual;
mod mistakes;
mod occasions;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::config::{Config, Registry};
use crate::pipeline::{Chain, EVERY_STAGE, Head, Message, Names, Pipeline, Response, Tunnel};
use crate::plugins::rig;
use crate::session::{End, Event, Ledger, Peers, Ruling, SessionSettings, Sessions, Sink};

/// One workload under a policy.
struct Court {
    pipeline: Arc<Pipeline>,
    ledger: Arc<Ledger>,
    verdicts: Arc<Verdicts>,
}

impl Court {
    /// `config` is the plugin's, in YAML.
    fn new(config: &str) -> Self {
        Self::in_mode("enforce", config)
    }

    fn in_mode(mode: &str, config: &str) -> Self {
        let verdicts = Arc::<Verdicts>::default();
        let sessions = Sessions::new(SessionSettings::default(), verdicts.clone());
        Self {
            pipeline: Arc::new(load(mode, config).unwrap()),
            ledger: sessions.ledger(&rig::peers("shop").workload),
            verdicts,
        }
    }

    /// The rule that denies the traffic, if one does.
    fn denier(&self, traffic: &Traffic) -> Option<String> {
        let verdicts = self.verdicts(traffic);
        let mut denials = verdicts.iter().filter_map(|it| it.strip_prefix("deny "));
        Some(denials.next()?.split(':').next()?.to_owned())
    }

    /// As the event has them.
    fn verdicts(&self, traffic: &Traffic) -> Vec<String> {
        if traffic.method.is_empty() {
            let (pipeline, ledger) = (self.pipeline.clone(), self.ledger.clone());
            let (events, names) = (self.verdicts.clone(), Some(traffic.names()));
            let tunnel = Tunnel::new(pipeline, events, ledger, traffic.peers(), names, None);
            passes(tunnel.judge());
            return tunnel.verdicts().iter().map(describe).collect();
        }
        let (chain, passed) = self.ask(traffic);
        self.answer(chain, passed, traffic)
    }

    fn ask(&self, traffic: &Traffic) -> (Chain, bool) {
        let headers = traffic.headers.iter();
        let headers =
            headers.map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)));
        let head = Head {
            method: traffic.method.parse().unwrap(),
            uri: traffic.target.parse().unwrap(),
            headers: headers.collect(),
        };
        let (pipeline, ledger) = (self.pipeline.clone(), self.ledger.clone());
        let chain = Chain::new(
            pipeline,
            self.verdicts.clone(),
            ledger,
            traffic.peers(),
            head,
        );
        chain.name(traffic.names());
        let passed = passes(chain.request(traffic.body.as_ref().map(String::as_bytes)));
        (chain, passed)
    }

    fn answer(&self, chain: Chain, passed: bool, traffic: &Traffic) -> Vec<String> {
        if passed && let Some(reply) = &traffic.reply {
            let (status, headers) = (StatusCode::OK, &HeaderMap::new());
            assert!(passes(chain.response(Response { status, headers })));
            let mut message = Message::whole(reply.as_bytes());
            message.streamed = traffic.target == "/mcp";
            passes(chain.message(message, EVERY_STAGE));
        }
        chain.finish(End::Complete);
        std::mem::take(&mut self.verdicts.0.lock().unwrap())
    }
}

/// The config's lines are those of the file from the fifth on.
fn load(mode: &str, config: &str) -> Result<Pipeline, String> {
    let config = config.replace('\n', "\n    ");
    load_file(&format!(
        "plugins:\n- mcp\n- a2a\n- inference\n- name: policy\n  mode: {mode}\n  config:\n    {config}"
    ))
}

fn load_file(text: &str) -> Result<Pipeline, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let pipeline = Config::load(file.path()).and_then(|it| it.pipeline(&Registry::new(), false));
    let path = format!("{}, ", file.path().display());
    pipeline.map_err(|error| error.to_string().replace(&path, ""))
}

/// A config whose one rule, `it`, denies this.
fn denying(condition: &str) -> String {
    json!({"rules": [{"name": "it", "deny": condition}]}).to_string()
}

fn passes<T, E>(dispatch: impl Future<Output = Result<T, E>>) -> bool {
    match pin!(dispatch).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.is_ok(),
        Poll::Pending => panic!("a rule does not wait"),
    }
}

/// An exchange, or with no method a bare tunnel. It never leaves memory.
struct Traffic {
    destination: SocketAddr,
    sni: Option<&'static str>,
    verified: Option<&'static str>,
    method: &'static str,
    target: String,
    headers: Vec<(&'static str, &'static str)>,
    body: Option<String>,
    reply: Option<String>,
}

impl Traffic {
    fn peers(&self) -> Arc<Peers> {
        Arc::new(Peers {
            destination: self.destination,
            process: Some("python3".to_owned()),
            container: None,
            ..rig::peers("shop")
        })
    }

    fn names(&self) -> Arc<Names> {
        Arc::new(Names {
            sni: self.sni.map(Into::into),
            verified: self.verified.map(Into::into),
        })
    }

    fn answered(self, reply: Value) -> Self {
        let reply = Some(reply.to_string());
        Self { reply, ..self }
    }
}

fn tunnel(destination: &str) -> Traffic {
    Traffic {
        destination: destination.parse().unwrap(),
        ..http("", "")
    }
}

fn http(method: &'static str, target: &str) -> Traffic {
    Traffic {
        destination: ([192, 0, 2, 1], 80).into(),
        sni: None,
        verified: None,
        method,
        target: target.to_owned(),
        headers: Vec::new(),
        body: None,
        reply: None,
    }
}

fn post(target: &str, body: impl ToString) -> Traffic {
    Traffic {
        headers: vec![("content-type", "application/json")],
        body: Some(body.to_string()),
        ..http("POST", target)
    }
}

fn mcp(body: impl ToString) -> Traffic {
    let mut traffic = post("/mcp", body);
    traffic.headers.push(("mcp-protocol-version", "2025-11-25"));
    traffic
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn call(tool: &str, arguments: &str) -> Traffic {
    let body = rpc("tools/call", json!({"name": tool, "arguments": "@"}));
    mcp(body.to_string().replace("\"@\"", arguments))
}

fn chat(model: &str) -> Traffic {
    let messages = json!([{"role": "user", "content": "Hello"}]);
    post(
        "/v1/chat/completions",
        json!({"model": model, "messages": messages}),
    )
}

fn proposal(tool: &str, arguments: &str) -> Traffic {
    let function = json!({"name": tool, "arguments": arguments});
    let calls = json!([{"id": "call_1", "type": "function", "function": function}]);
    let message = json!({"role": "assistant", "tool_calls": calls});
    let choice = json!({"index": 0, "message": message, "finish_reason": "tool_calls"});
    chat("small-1").answered(json!({"object": "chat.completion", "choices": [choice]}))
}

fn spending(input: u64, output: u64) -> Traffic {
    let usage = json!({"prompt_tokens": input, "completion_tokens": output});
    chat("small-1").answered(json!({"object": "chat.completion", "choices": [], "usage": usage}))
}

#[derive(Default)]
struct Verdicts(Mutex<Vec<String>>);

impl Sink for Verdicts {
    fn emit(&self, event: Event<'_>) {
        if let Event::Response(_, outcome) = event {
            *self.0.lock().unwrap() = outcome.verdicts.iter().map(describe).collect();
        }
    }
}

fn describe(ruling: &Ruling) -> String {
    let would = if ruling.shadow { "would " } else { "" };
    let rule = ruling
        .rule
        .as_ref()
        .unwrap_or(&ruling.plugin.to_string())
        .clone();
    let reason = ruling.reason.as_ref().map(|reason| format!(": {reason}"));
    format!(
        "{would}{} {rule}{}",
        ruling.action.as_str(),
        reason.unwrap_or_default()
    )
}
