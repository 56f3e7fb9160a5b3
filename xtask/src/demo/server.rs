//! The demo agent's peers: a scripted model and an MCP server, on one port.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

pub(super) fn serve(listener: &TcpListener) {
    for connection in listener.incoming().map_while(Result::ok) {
        // The agent reports whatever goes wrong, and an interrupted one just leaves.
        while answer(&connection).is_ok() {}
    }
}

fn answer(mut connection: &TcpStream) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let request = read_request(connection)?;
    let frames = match request["method"].as_str() {
        Some(_) => tool(&request),
        None => model(&request),
    };
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked";
    write!(connection, "{head}\r\n\r\n")?;
    for data in frames {
        // Slow enough to watch.
        thread::sleep(Duration::from_millis(200));
        let frame = format!("data: {data}\n\n");
        connection.write_all(format!("{:x}\r\n{frame}\r\n", frame.len()).as_bytes())?;
    }
    connection.write_all(b"0\r\n\r\n")
}

fn read_request(connection: &TcpStream) -> io::Result<Value> {
    let mut reader = BufReader::new(connection);
    let head = reader.by_ref().lines().map_while(Result::ok);
    let length = head
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())
        .last();
    Ok(serde_json::from_reader(reader.take(length.unwrap_or(0)))?)
}

/// Proposes two tool calls, and answers once it has their results.
fn model(request: &Value) -> Vec<String> {
    let has_results = request["messages"]
        .as_array()
        .is_some_and(|turns| turns.len() > 1);
    let (deltas, finish, input, output) = if has_results {
        let words = ["Sunny ", "and 21 °C; ", "I could not ", "book a table."];
        (
            words.map(|word| json!({"content": word})).to_vec(),
            "stop",
            187,
            16,
        )
    } else {
        let calls = ["get_forecast", "book_table"].into_iter().enumerate();
        let calls = calls.map(|(index, name)| {
            let function = json!({"name": name, "arguments": r#"{"city":"Lisbon"}"#});
            let id = format!("call_{index}");
            json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
        });
        (calls.collect(), "tool_calls", 112, 38)
    };
    let chunks = deltas
        .iter()
        .map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}));
    let last = json!({
        "choices": [{"index": 0, "delta": {}, "finish_reason": finish}],
        "usage": {"prompt_tokens": input, "completion_tokens": output},
    });
    let chunks = chunks.chain([last]).map(|chunk| chunk.to_string());
    chunks.chain(["[DONE]".to_owned()]).collect()
}

/// The forecast reports its progress. The booking fails, under HTTP 200.
fn tool(request: &Value) -> Vec<String> {
    let (steps, text, is_error) = match request["params"]["name"].as_str() {
        Some("get_forecast") => (2, "sunny, 21 °C", false),
        _ => (0, "no table is free", true),
    };
    let progress = (1..=steps).map(|step| {
        let token = &request["params"]["_meta"]["progressToken"];
        let params = json!({"progressToken": token, "progress": step, "total": steps});
        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
    });
    let result = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
    let result = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
    progress
        .chain([result])
        .map(|message| message.to_string())
        .collect()
}
