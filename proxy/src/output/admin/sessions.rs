//! `/v1/sessions` and `/v1/sessions/{id}`.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use http::StatusCode;
use tokio::task::yield_now;

use super::page::{self, Page};
use super::{Admin, Query, Refusal};
use crate::error::Error;
use crate::output::http::Response;
use crate::output::json::{self, Put, fields};
use crate::session::{Position, Summary};

impl Admin {
    pub(super) async fn sessions(&self, query: &Query) -> Result<Response, Refusal> {
        let workload = query.one("workload")?;
        let mut page = Page::of("sessions", page::limit(query)?);
        let [book, key] = page::after(query)?.unwrap_or_default();
        let mut position = Position(book, key);
        loop {
            let some = self.sessions.after(position, workload, AT_ONCE);
            for session in &some {
                position = session.position;
                let Some(body) = page.item([position.0, position.1]) else {
                    return Ok(page.finish());
                };
                begin(session, body);
                body.push(b'}');
            }
            if some.len() < AT_ONCE {
                return Ok(page.finish());
            }
            yield_now().await;
        }
    }

    pub(super) async fn session(&self, id: &str, query: &Query) -> Result<Response, Refusal> {
        let limit = page::limit(query)?;
        let [mut after] = page::after(query)?.unwrap_or_default();
        let session = only(id, self.sessions.named(id, query.one("workload")?))?;
        let mut body = Vec::new();
        begin(&session, &mut body);
        body.extend_from_slice(br#","events":["#);

        let (mut page, mut line) = (Page::continuing(body, limit), Vec::new());
        while let Some(serial) =
            self.sessions
                .event_after(session.position, after, |event, time| {
                    json::encode(event, wall_clock(time), &mut line);
                })
            && let Some(body) = page.item([serial])
        {
            body.extend_from_slice(br#"{"v":1"#);
            body.append(&mut line);
            after = serial;
            // The store's lock is not fair: taken again at once, it could keep traffic waiting.
            yield_now().await;
        }
        Ok(page.finish())
    }
}

fn only(id: &str, mut found: Vec<Summary>) -> Result<Summary, Refusal> {
    if found.len() > 1 {
        let name = |it: &Summary| format!("{} ({})", it.workload.id, it.workload.name);
        let workloads: Vec<_> = found.iter().map(name).collect();
        let error = Error::new(format!("several workloads have a session `{id}`"));
        let help = format!("name the workload: {}", workloads.join(", "));
        return Err(Refusal(StatusCode::CONFLICT, error.help(help)));
    }
    found.pop().ok_or_else(|| {
        let error = Error::new(format!("there is no session `{id}`"));
        let help =
            "`weir sessions` lists those that are kept; one that has ended is only in the log";
        Refusal(StatusCode::NOT_FOUND, error.help(help))
    })
}

fn begin(session: &Summary, body: &mut Vec<u8>) {
    (&*session.id).put_after(r#"{"id":"#, body);
    fields!(body,
        "workload": session.workload,
        "started": wall_clock(session.started),
        "last_active": wall_clock(session.active),
        "open": session.open.map(|open| open as u64),
        "totals": session.totals,
    );
}

/// The store keeps monotonic times. Each is given the same date every time, until the clock is set.
fn wall_clock(time: Instant) -> SystemTime {
    thread_local! {
        static ANCHOR: Cell<(Instant, SystemTime)> = Cell::new((Instant::now(), SystemTime::now()));
    }
    let date_of = |time: Instant| {
        let (instant, date) = ANCHOR.get();
        date + time.saturating_duration_since(instant) - instant.saturating_duration_since(time)
    };
    let (now, date) = (Instant::now(), SystemTime::now());
    let error = date.duration_since(date_of(now));
    if error.unwrap_or_else(|behind| behind.duration()) > CLOCK_STEP {
        ANCHOR.set((now, date));
    }
    date_of(time)
}

/// How many sessions are copied in one hold of the store's lock.
const AT_ONCE: usize = 64;

/// More than a thread is kept waiting between reading two clocks.
const CLOCK_STEP: Duration = Duration::from_millis(500);
