//! The agent of `cargo xtask demo`. It asks a model, calls the tools that the model proposes, and
//! asks again. It knows nothing of Weir.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

fn main() -> Result<()> {
    let address = std::env::args()
        .nth(1)
        .context("give the server's address")?;
    let server = TcpStream::connect(address)?;
    let question = "Can we eat outside in Lisbon tonight?";
    let mut messages = vec![json!({"role": "user", "content": question})];

    let proposals = ask_model(&server, &messages)?.into_iter();
    let calls: Vec<_> = proposals
        .filter_map(|delta| delta["tool_calls"].get(0).cloned())
        .collect();
    messages.push(json!({"role": "assistant", "tool_calls": calls}));
    for (id, call) in (1..).zip(&calls) {
        let content = call_tool(&server, id, &call["function"])?;
        messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": content}));
    }

    let answer = ask_model(&server, &messages)?;
    ensure!(
        answer.iter().any(|delta| delta["content"].is_string()),
        "the model gave no answer"
    );
    Ok(())
}

/// Returns the pieces of the model's turn.
fn ask_model(server: &TcpStream, messages: &[Value]) -> Result<Vec<Value>> {
    let request = json!({"model": "demo-model", "stream": true, "messages": messages});
    let chunks = post(server, "/v1/chat/completions", "", &request)?;
    Ok(chunks
        .iter()
        .map(|chunk| chunk["choices"][0]["delta"].clone())
        .collect())
}

fn call_tool(server: &TcpStream, id: u32, function: &Value) -> Result<Value> {
    let arguments = function["arguments"]
        .as_str()
        .context("the call has no arguments")?;
    let arguments: Value = serde_json::from_str(arguments)?;
    let params =
        json!({"name": function["name"], "arguments": arguments, "_meta": {"progressToken": id}});
    let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
    let reply = post(
        server,
        "/mcp",
        "MCP-Protocol-Version: 2025-11-25\r\n",
        &request,
    )?
    .pop();
    Ok(reply.context("the tool gave no result")?["result"]["content"].take())
}

/// Returns the JSON frames of the reply, each of which the demo's server sends as one chunk.
fn post(mut server: &TcpStream, path: &str, headers: &str, body: &Value) -> Result<Vec<Value>> {
    let (host, body) = (server.peer_addr()?, body.to_string());
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\n{headers}\
         Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    server.write_all(request.as_bytes())?;

    let mut frames = Vec::new();
    let mut lines = BufReader::new(server).lines();
    while let Some(line) = lines.next().transpose()? {
        if line == "0" {
            lines.next();
            return Ok(frames);
        }
        let data = line.strip_prefix("data: ");
        frames.extend(data.and_then(|data| serde_json::from_str::<Value>(data).ok()));
    }
    bail!("the reply to {path} ended early")
}
