//! Takes updates and keys as they come, and draws only when there is something new to see.

use std::io;
use std::time::{Duration, SystemTime};

use ratatui::Frame;
use ratatui::crossterm::event::Event;
use tokio::time::{Instant, sleep_until};

use super::app::{App, Request};
use super::intake::Updates;
use super::unusable;
use crate::error::Error;

/// A terminal, or a test's stand-in for one.
pub(super) trait Console {
    fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()>;

    /// The next key or change of size, or `None` once the terminal has gone.
    async fn input(&mut self) -> Option<Event>;

    /// Does what Ctrl-Z would, were the terminal not raw. Returns when the shell resumes Weir.
    fn suspend(&mut self) -> io::Result<()>;

    /// Makes the next `draw` assume nothing of what is on the screen.
    fn repaint(&mut self) -> io::Result<()>;
}

pub(super) async fn run(
    mut app: App,
    mut updates: Updates,
    console: &mut impl Console,
) -> Result<(), Error> {
    loop {
        let began = Instant::now();
        let mut stale_after = None;
        let drawn = console.draw(|frame| stale_after = app.draw(frame, SystemTime::now()));
        drawn.map_err(unusable)?;
        // A slow terminal or a long search gets fewer frames, which leaves time for the feed.
        let earliest = began + FRAME.max(4 * began.elapsed());
        let mut due = stale_after.map(|after| earliest.max(began + after));

        let input = loop {
            tokio::select! {
                biased;
                input = console.input() => break Some(input),
                () = sleep_until(due.unwrap_or(earliest)), if due.is_some() => break None,
                Some(update) = updates.recv() => {
                    app.update(update?);
                    due = Some(earliest);
                }
            }
        };
        let request = match input {
            Some(Some(Event::Key(key))) => app.press(key),
            Some(None) => Some(Request::Quit),
            _ => None,
        };
        match request {
            Some(Request::Quit) => return Ok(()),
            Some(Request::Suspend) => console.suspend().map_err(unusable)?,
            Some(Request::Repaint) => console.repaint().map_err(unusable)?,
            None => {}
        }
    }
}

/// The least time between frames that no key asked for.
pub(super) const FRAME: Duration = Duration::from_millis(100);
