//! When frames are drawn.

use std::io;

use ratatui::Frame;
use ratatui::crossterm::event::Event;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::*;
use crate::cli::top::run::{Console, FRAME, run};

/// Keeps its frames, and hangs up at `end`.
struct Recorder {
    terminal: Terminal<TestBackend>,
    frames: Vec<String>,
    end: Instant,
}

impl Console for Recorder {
    fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.frames
            .push(text(self.terminal.draw(draw).unwrap().buffer));
        Ok(())
    }

    async fn input(&mut self) -> Option<Event> {
        sleep_until(self.end).await;
        None
    }

    fn suspend(&mut self) -> io::Result<()> {
        unreachable!("no key is pressed")
    }

    fn repaint(&mut self) -> io::Result<()> {
        unreachable!("no key is pressed")
    }
}

/// The frames of `seconds`, in which `events` come a millisecond apart.
async fn frames(scene: Scene, events: Vec<Value>, seconds: u64) -> Vec<String> {
    let mut recorder = Recorder {
        terminal: Terminal::new(TestBackend::new(80, 24)).unwrap(),
        frames: Vec::new(),
        end: Instant::now() + Duration::from_secs(seconds),
    };
    let (sender, updates) = mpsc::channel(1);
    let send = async move {
        for event in events {
            assert!(
                sender
                    .send(Ok(Update::Event(record(&event).into())))
                    .await
                    .is_ok()
            );
            sleep(Duration::from_millis(1)).await;
        }
    };
    let (result, ()) = tokio::join!(run(scene.app, updates, &mut recorder), send);
    result.unwrap();
    recorder.frames
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_drawn_at_a_bounded_rate_and_then_nothing_is() {
    let flood = (0..2000).map(|number| response(number, "ana", [number; 3], tool("add")));
    let frames = frames(Scene::new(Link::Live), flood.collect(), 3600).await;
    let expected = (2000 / FRAME.as_millis()) as usize;
    assert!(
        (expected..expected + 3).contains(&frames.len()),
        "{}",
        frames.len()
    );
    assert!(frames.last().unwrap().contains("2000/2000"));
}

#[tokio::test(start_paused = true)]
async fn an_old_call_in_flight_is_drawn_once_a_second_unless_paused() {
    assert_eq!(frames(Scene::shop(), Vec::new(), 10).await.len(), 10);
    let mut paused = Scene::shop();
    paused.write("p");
    assert_eq!(frames(paused, Vec::new(), 10).await.len(), 1);
}
