//! What each protocol adds to a span.

use super::proto::{self, Span};
use super::{Fault, messages};
use crate::session::{A2a, Failure, Inference, Mcp, Protocol, is_failed_task};

/// Gives the failure that the protocol reports, if any.
pub(super) fn describe<'a>(protocol: &'a Protocol, span: &mut Span) -> Option<Fault<'a>> {
    match protocol {
        Protocol::Inference(call) => inference(call, span),
        Protocol::Mcp(call) => mcp(call, span),
        Protocol::A2a(call) => a2a(call, span),
    }
}

fn inference<'a>(call: &'a Inference, span: &mut Span) -> Option<Fault<'a>> {
    // Weir knows the API, and not who serves it. The conventions take the one for the other.
    let (operation, provider, api) = match call.api() {
        "openai-chat" => ("chat", Some("openai"), Some("chat_completions")),
        "openai-responses" => ("chat", Some("openai"), Some("responses")),
        "anthropic-messages" => ("chat", Some("anthropic"), None),
        "gemini" => ("generate_content", Some("gcp.gen_ai"), None),
        _ => ("chat", None, None),
    };
    rename(span, Some(operation), call.model());
    let usage = call.usage().unwrap_or_default();
    let input = messages::input(call);
    let proposed = call.tool_calls().iter().filter_map(|call| call.name());
    set!(span.attributes,
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider,
        "openai.api.type": api,
        "gen_ai.request.model": call.model(),
        "gen_ai.request.stream": call.stream().filter(|is_streamed| *is_streamed),
        "gen_ai.response.finish_reasons": Vec::from_iter(call.finish_reason()),
        "gen_ai.usage.input_tokens": usage.input_tokens(),
        "gen_ai.usage.output_tokens": usage.output_tokens(),
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens(),
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens(),
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens(),
        "weir.inference.tool_calls": Vec::from_iter(proposed),
        "weir.inference.messages": call.messages().filter(|_| input.is_none()),
        "gen_ai.input.messages": input,
        "gen_ai.output.messages": messages::output(call),
    );
    call.error().map(fault)
}

fn mcp<'a>(call: &'a Mcp, span: &mut Span) -> Option<Fault<'a>> {
    rename(span, call.method(), call.tool().or(call.prompt()));
    set!(span.attributes,
        "mcp.method.name": call.method(),
        "mcp.protocol.version": call.version(),
        "mcp.resource.uri": call.resource(),
        "jsonrpc.request.id": call.id(),
        "rpc.status_code": call.error().and_then(Failure::code),
        "gen_ai.tool.name": call.tool(),
        "gen_ai.prompt.name": call.prompt(),
        "weir.mcp.batch": Vec::from_iter(call.batch().iter().filter_map(Mcp::method)),
    );
    if call.method() == Some("tools/call") {
        set!(span.attributes,
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.call.id": call.proposed_by(),
            "gen_ai.tool.call.arguments": call.arguments(),
            "gen_ai.tool.call.result": call.result(),
        );
    }
    let is_excused = |fault: &Fault<'_>| {
        let code = fault.kind.as_deref().unwrap_or_default();
        span.kind == Span::SERVER && CALLERS_MISTAKES.contains(&code)
    };
    std::iter::once(call).chain(call.batch()).find_map(|call| {
        let of_tool = (call.is_error() == Some(true)).then(|| bare("tool_error".to_owned()));
        let error = call.error().map(fault).filter(|fault| !is_excused(fault));
        error.or(of_tool)
    })
}

fn a2a<'a>(call: &'a A2a, span: &mut Span) -> Option<Fault<'a>> {
    let method = call.method().map(|method| {
        let renamed = A2A_METHODS.iter().find(|(old, _)| *old == method);
        renamed.map_or(method, |(_, new)| new)
    });
    rename(span, method, None);
    let state = call.state().map(|state| match state {
        "unknown" => "TASK_STATE_UNSPECIFIED".to_owned(),
        state => format!("TASK_STATE_{}", state.to_uppercase().replace('-', "_")),
    });
    set!(span.attributes,
        "a2a.method.name": method,
        "a2a.protocol.version": call.version(),
        "a2a.task.id": call.task_id(),
        "a2a.task.state": state.as_deref(),
        "weir.a2a.message": call.message(),
        "weir.a2a.artifact": call.artifact(),
    );
    // A poll that finds a failed task has not failed itself.
    let has_failed = call.state().is_some_and(is_failed_task)
        && matches!(method, Some("SendMessage" | "SendStreamingMessage"));
    call.error()
        .map(fault)
        .or(state.filter(|_| has_failed).map(bare))
}

fn rename(span: &mut Span, operation: Option<&str>, target: Option<&str>) {
    match (operation, target) {
        (Some(operation), Some(target)) => span.name = format!("{operation} {target}"),
        (Some(operation), None) => operation.clone_into(&mut span.name),
        (None, _) => {}
    }
}

fn fault(failure: &Failure) -> Fault<'_> {
    Fault {
        kind: failure.code(),
        message: failure.message(),
    }
}

fn bare<'a>(kind: String) -> Fault<'a> {
    Fault {
        kind: Some(kind),
        message: None,
    }
}

/// The JSON-RPC errors that are no failure of an MCP server.
const CALLERS_MISTAKES: [&str; 5] = ["-32700", "-32600", "-32601", "-32602", "-32002"];

/// The conventions name every version's methods as 1.0 does.
const A2A_METHODS: [(&str, &str); 11] = [
    ("message/send", "SendMessage"),
    ("message/stream", "SendStreamingMessage"),
    ("tasks/get", "GetTask"),
    ("tasks/list", "ListTasks"),
    ("tasks/cancel", "CancelTask"),
    ("tasks/resubscribe", "SubscribeToTask"),
    (
        "tasks/pushNotificationConfig/set",
        "CreateTaskPushNotificationConfig",
    ),
    (
        "tasks/pushNotificationConfig/get",
        "GetTaskPushNotificationConfig",
    ),
    (
        "tasks/pushNotificationConfig/list",
        "ListTaskPushNotificationConfigs",
    ),
    (
        "tasks/pushNotificationConfig/delete",
        "DeleteTaskPushNotificationConfig",
    ),
    ("agent/getAuthenticatedExtendedCard", "GetExtendedAgentCard"),
];
