//! A program written against the first release, which uses all of its API. Add to it, and change nothing.

use std::error::Error;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use weir_proxy::Weir;
use weir_proxy::plugin::*;

#[test]
fn a_plugin_with_every_hook_is_registered() {
    let factory = |_: Vec<String>| Ok::<_, Box<dyn Error + Send + Sync>>(Everything);
    let weir = Weir::new().plugin("everything", factory);
    assert!(format!("{weir:?}").contains("everything"));
    let _: fn() -> Weir = Weir::default;
    let _: fn(Weir) -> ExitCode = Weir::run;
}

#[test]
fn ends_and_attributions_keep_their_names() {
    for (end, name) in [
        (End::Complete, "complete"),
        (End::ClientDisconnected, "client_disconnected"),
        (End::UpstreamError, "upstream_error"),
        (End::IdleTimeout, "idle_timeout"),
        (End::OutputStalled, "output_stalled"),
        (End::Denied, "denied"),
        (End::Shutdown, "shutdown"),
    ] {
        assert_eq!(end.as_str(), name);
    }
    for (attribution, name) in [
        (Attribution::Turn, "turn"),
        (Attribution::Header, "header"),
        (Attribution::ToolCall, "tool_call"),
        (Attribution::Content, "content"),
        (Attribution::SoleTurn, "sole_turn"),
        (Attribution::None, "none"),
    ] {
        assert_eq!(attribution.as_str(), name);
    }
}

#[test]
fn types_keep_their_traits() {
    fn is_record<T: Clone + Debug + Default + Serialize + Send + Sync + 'static>() {}
    fn is_value<T: Copy + Debug + Default + PartialEq + Send + Sync + 'static>() {}
    fn is_view<T: Copy + Debug>() {}
    fn is_eq<T: Eq>() {}
    fn is_debug<T: Debug>() {}
    let _ = [is_record::<Mcp>, is_record::<A2a>, is_record::<Inference>];
    let _ = [
        is_record::<ToolCall>,
        is_record::<Usage>,
        is_record::<Failure>,
    ];
    let _ = [is_value::<Usage>, is_value::<End>, is_value::<Attribution>];
    let _ = [is_eq::<End>, is_eq::<Attribution>];
    let _ = [is_view::<Request>, is_view::<Response>, is_view::<Message>];
    let _ = [
        is_debug::<Protocol>,
        is_debug::<Verdict>,
        is_debug::<Exchange>,
    ];
    let needs = Needs::default();
    assert_eq!(
        format!("{:?}", needs.clone()),
        format!("{:?}", Needs::new())
    );
}

struct Everything;

impl Plugin for Everything {
    type State = u8;

    fn needs(&self) -> Needs {
        let needs = Needs::new().json_bodies().bodies();
        needs.enforcement().rewriting().after("mcp")
    }

    fn request(&self, _: &mut u8, request: &Request<'_>, exchange: &mut Exchange) -> Verdict {
        let _: [&str; 2] = [request.method(), request.path()];
        let _: [Option<&str>; 2] = [request.query(), request.header("host")];
        let _: Option<&[u8]> = request.body();
        exchange.claim();
        Verdict::later(async { Verdict::pass() })
    }

    fn tunnel(&self, exchange: &mut Exchange) -> Verdict {
        let _: (u64, SocketAddr) = (exchange.id(), exchange.destination());
        let _: [&str; 2] = [exchange.workload_id(), exchange.session()];
        let _: (Attribution, Option<Arc<str>>) = (exchange.attribution(), exchange.user_message());
        Verdict::deny("rule", String::from("reason"))
    }

    fn response(&self, _: &mut u8, response: &Response<'_>, _: &mut Exchange) -> Verdict {
        let _: (u16, Option<&str>) = (response.status(), response.header("date"));
        Verdict::pass()
    }

    fn message(&self, _: &mut u8, message: &Message<'_>, _: &mut Exchange) -> Verdict {
        let _: [Option<&str>; 2] = [message.event(), message.id()];
        let _: [bool; 2] = [message.is_streamed(), message.is_terminated()];
        Verdict::rewrite(message.data())
    }

    fn finish(&self, _: u8, _: End, exchange: &mut Exchange) {
        let Some(protocol) = exchange.protocol() else {
            return;
        };
        let _: &'static str = protocol.name();
        can_be_kept(protocol);
        let failure: Option<&Failure> = match protocol {
            Protocol::Mcp(mcp) => read_mcp(mcp),
            Protocol::A2a(a2a) => read_a2a(a2a),
            Protocol::Inference(inference) => read_inference(inference),
            _ => None,
        };
        let _: Option<(Option<String>, Option<&str>)> = failure.map(|it| (it.code(), it.message()));
    }
}

fn read_mcp(it: &Mcp) -> Option<&Failure> {
    let _: [Option<&str>; 4] = [it.method(), it.tool(), it.resource(), it.prompt()];
    let _: [Option<&str>; 4] = [it.version(), it.proposed_by(), it.arguments(), it.result()];
    let _: (Option<String>, Option<bool>, &[Mcp]) = (it.id(), it.is_error(), it.batch());
    it.error()
}

fn read_a2a(it: &A2a) -> Option<&Failure> {
    let _: [Option<&str>; 4] = [it.method(), it.version(), it.context_id(), it.task_id()];
    let _: [Option<&str>; 3] = [it.state(), it.message(), it.artifact()];
    it.error()
}

fn read_inference(it: &Inference) -> Option<&Failure> {
    let _: (&'static str, Option<bool>) = (it.api(), it.stream());
    let _: [Option<&str>; 4] = [
        it.model(),
        it.finish_reason(),
        it.messages(),
        it.completion(),
    ];
    let (call, usage): (&ToolCall, Usage) = (it.tool_calls().first()?, it.usage()?);
    let _: [Option<&str>; 3] = [call.id(), call.name(), call.arguments()];
    let _: [Option<u64>; 5] = [
        usage.input_tokens(),
        usage.output_tokens(),
        usage.cache_read_tokens(),
        usage.cache_write_tokens(),
        usage.reasoning_tokens(),
    ];
    it.error()
}

fn can_be_kept(_: &(impl Clone + Serialize + Send + Sync + 'static)) {}
