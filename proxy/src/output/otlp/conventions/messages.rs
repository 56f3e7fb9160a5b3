//! Prompts and completions in the conventions' schema: messages with a role and typed parts.
//! A part that has no counterpart there stays as its API has it.

use serde_json::{Value, json};

use crate::session::{Content, Inference};

/// `None` without `--content`, and for a prompt that is cut or is no list of messages.
pub(super) fn input(call: &Inference) -> Option<String> {
    let messages = match call.messages.as_ref()? {
        Content::Json(list) => {
            let list: Vec<Value> = serde_json::from_str(list.get()).ok()?;
            list.iter().map(message).collect()
        }
        Content::Text(prompt) if !prompt.starts_with(['[', '{']) => {
            json!([{"role": "user", "parts": [text(prompt)]}])
        }
        Content::Text(_) | Content::Cut(_) => return None,
    };
    Some(messages.to_string())
}

/// `None` without `--content`.
pub(super) fn output(call: &Inference) -> Option<String> {
    let calls = call.tool_calls();
    if call.completion().is_none() && calls.iter().all(|call| call.arguments().is_none()) {
        return None;
    }
    let calls = calls.iter().map(|call| {
        tool_call(
            &json!(call.id()),
            &json!(call.name()),
            &json!(call.arguments),
        )
    });
    let parts: Vec<_> = call
        .completion()
        .map(text)
        .into_iter()
        .chain(calls)
        .collect();
    let mut message = json!({"role": "assistant", "parts": parts});
    if let Some(reason) = call.finish_reason() {
        message["finish_reason"] = reason.into();
    }
    Some(json!([message]).to_string())
}

fn message(message: &Value) -> Value {
    let content = message.get("content").unwrap_or(&message["parts"]);
    let (role, mut parts) = match (message["role"].as_str(), message["type"].as_str()) {
        (Some("tool"), _) => ("tool", vec![response(&message["tool_call_id"], content)]),
        (Some("model"), _) => ("assistant", parts(content)),
        (Some(role), _) => (role, parts(content)),
        // The Responses API has calls, results and reasoning as items beside the messages.
        (None, Some(kind)) if kind.ends_with("_output") => ("tool", vec![part(message)]),
        (None, Some(_)) => ("assistant", vec![part(message)]),
        (None, None) => ("user", parts(content)),
    };
    parts.extend(
        message["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .map(part),
    );
    json!({"role": role, "parts": parts})
}

fn parts(content: &Value) -> Vec<Value> {
    match content {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().map(part).collect(),
        one => vec![part(one)],
    }
}

fn part(part: &Value) -> Value {
    if let Some(words) = part.as_str().or(part["text"].as_str()) {
        return text(words);
    }
    let (function, call, result) = (
        &part["function"],
        &part["functionCall"],
        &part["functionResponse"],
    );
    match part["type"].as_str() {
        _ if function.is_object() => {
            tool_call(&part["id"], &function["name"], &function["arguments"])
        }
        _ if call.is_object() => tool_call(&call["id"], &call["name"], &call["args"]),
        _ if result.is_object() => response(&result["id"], &result["response"]),
        Some("tool_use") => tool_call(&part["id"], &part["name"], &part["input"]),
        Some("tool_result") => response(&part["tool_use_id"], &part["content"]),
        Some("function_call") => tool_call(&part["call_id"], &part["name"], &part["arguments"]),
        Some("function_call_output") => response(&part["call_id"], &part["output"]),
        Some(_) => part.clone(),
        None => json!({"type": "other", "content": part}),
    }
}

fn text(content: &str) -> Value {
    json!({"type": "text", "content": content})
}

fn tool_call(id: &Value, name: &Value, arguments: &Value) -> Value {
    json!({"type": "tool_call", "id": id, "name": name, "arguments": arguments})
}

fn response(id: &Value, response: &Value) -> Value {
    json!({"type": "tool_call_response", "id": id, "response": response})
}
