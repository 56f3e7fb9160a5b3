//! Scenes of events and keys, drawn on ratatui's test backend.

mod keys;
mod pace;
mod screens;

use std::time::{Duration, SystemTime};

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::crossterm::event::KeyCode;
use serde_json::{Value, json};

use super::app::App;
use super::intake::Update;
use super::model::{Link, Model};
use crate::view::Record;

struct Scene {
    app: App,
    size: (u16, u16),
    /// In milliseconds, as all times here are.
    now: u64,
}

impl Scene {
    fn new(link: Link) -> Self {
        Self {
            app: App::new(Model::new(link), true),
            size: (80, 24),
            now: 2000,
        }
    }

    /// Ana's turn has ended, with a denial and a failure in it. Bo's is in flight.
    fn shop() -> Self {
        let mut scene = Self::new(Link::Live);
        let verdicts = json!([{"plugin": "policy", "action": "deny", "rule": "no-refunds"}]);
        let usage = json!({"input_tokens": 112, "output_tokens": 38});
        let answer = json!({"model": "small-1", "finish_reason": "tool_calls", "usage": usage});
        let failed = json!({"method": "tools/call", "tool": "book_table", "is_error": true});
        scene.add([
            request(1, "ana", 0, turn()),
            response(
                2,
                "ana",
                [0, 200, 400],
                json!({"protocol": "inference", "inference": answer}),
            ),
            response(
                3,
                "ana",
                [400, 500, 700],
                json!({"protocol": "mcp", "mcp": failed}),
            ),
            response(
                4,
                "ana",
                [800, 800, 801],
                with(
                    tool("refund"),
                    json!({"end": "denied", "verdicts": verdicts}),
                ),
            ),
            response(1, "ana", [0, 0, 1000], turn()),
            request(5, "bo", 1200, turn()),
            request(6, "bo", 1600, tool("find_order")),
        ]);
        scene
    }

    fn add(&mut self, events: impl IntoIterator<Item = Value>) {
        for event in events {
            self.app.update(Update::Event(record(&event).into()));
        }
    }

    /// A frame comes before each key, as it does in use.
    fn press(&mut self, keys: impl IntoIterator<Item = KeyCode>) {
        for key in keys {
            self.buffer();
            self.app.press(key.into());
        }
    }

    fn write(&mut self, text: &str) {
        self.press(text.chars().map(KeyCode::Char));
    }

    fn buffer(&mut self) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        let drawn = terminal.draw(|frame| _ = self.app.draw(frame, at(self.now)));
        drawn.unwrap().buffer.clone()
    }

    fn screen(&mut self) -> String {
        text(&self.buffer())
    }

    #[track_caller]
    fn line_with(&mut self, wanted: &str) -> String {
        let screen = self.screen();
        let line = screen.lines().find(|line| line.contains(wanted));
        line.unwrap_or_else(|| panic!("no {wanted:?} in\n{screen}"))
            .to_owned()
    }

    #[track_caller]
    fn assert_lacks(&mut self, unwanted: &str) {
        let screen = self.screen();
        assert!(!screen.contains(unwanted), "{unwanted:?} is in\n{screen}");
    }
}

fn text(buffer: &Buffer) -> String {
    let line = |y| {
        let (mut line, mut x) = (String::new(), 0);
        while x < buffer.area.width {
            let symbol = buffer[(x, y)].symbol();
            line.push_str(symbol);
            x += symbol.cell_width().max(1);
        }
        line.trim_end().to_owned() + "\n"
    };
    (0..buffer.area.height).map(line).collect()
}

fn request(exchange: u64, session: &str, time: u64, call: Value) -> Value {
    let common = json!({
        "v": 1, "run": "a", "type": "request", "workload": {"id": "7", "name": "shop"},
        "time": humantime::format_rfc3339_micros(at(time)).to_string(),
        "exchange": exchange, "session": session,
    });
    with(common, call)
}

fn response(
    exchange: u64,
    session: &str,
    [start, first_byte, end]: [u64; 3],
    call: Value,
) -> Value {
    let ending = json!({
        "type": "response", "end": "complete",
        "first_byte_ms": first_byte - start, "duration_ms": end - start,
    });
    request(exchange, session, end, with(ending, call))
}

fn turn() -> Value {
    json!({"attribution": "turn", "protocol": "a2a", "a2a": {"method": "SendMessage"}})
}

fn tool(name: &str) -> Value {
    json!({"protocol": "mcp", "mcp": {"method": "tools/call", "tool": name}})
}

fn with(mut object: Value, more: Value) -> Value {
    let more = more.as_object().unwrap().clone();
    object.as_object_mut().unwrap().extend(more);
    object
}

fn record(event: &Value) -> Record {
    Record::parse(&event.to_string()).unwrap()
}

/// From noon.
fn at(milliseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(12 * 3600) + Duration::from_millis(milliseconds)
}
