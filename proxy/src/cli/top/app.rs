//! What the user has chosen, and what each key does to it.

use std::time::{Duration, SystemTime};

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::cursor::{Cursor, Motion, Scroll};
use super::draw;
use super::intake::Update;
use super::listing::Listing;
use super::model::Model;
use crate::view::{ExchangeKey, Identity, SessionKey};

pub(super) struct App {
    live: Model,
    /// What is shown during a pause, and the time that it began. `live` goes on taking updates.
    paused: Option<(Model, SystemTime)>,
    /// The time in the latest frame.
    shown: SystemTime,
    choices: Choices,
    has_colour: bool,
}

#[derive(Default)]
pub(super) struct Choices {
    pub(super) focus: Pane,
    pub(super) workloads: Cursor<Identity>,
    pub(super) sessions: Cursor<SessionKey>,
    pub(super) in_flight: Cursor<ExchangeKey>,
    pub(super) calls: Cursor<ExchangeKey>,
    pub(super) detail: Scroll,
    /// Present while the help is open.
    pub(super) help: Option<Scroll>,
    /// The only workload whose sessions and calls are listed.
    pub(super) scope: Option<Identity>,
    pub(super) search: String,
    pub(super) is_typing: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pane {
    Workloads,
    #[default]
    Sessions,
    InFlight,
    Waterfall,
    Detail,
}

/// What a key asks of the terminal.
pub(super) enum Request {
    Quit,
    Suspend,
    Repaint,
}

impl App {
    pub(super) fn new(live: Model, has_colour: bool) -> Self {
        Self {
            live,
            paused: None,
            shown: SystemTime::UNIX_EPOCH,
            choices: Choices::default(),
            has_colour,
        }
    }

    pub(super) fn update(&mut self, update: Update) {
        self.live.update(update);
    }

    /// Returns how soon the frame is out of date even if nothing happens, as running ages make it.
    pub(super) fn draw(&mut self, frame: &mut Frame<'_>, clock: SystemTime) -> Option<Duration> {
        let (model, now) = match &self.paused {
            Some((model, now)) => (model, *now),
            None => (&self.live, self.live.now(clock)),
        };
        self.shown = now;
        let listing = Listing::new(model, &mut self.choices, now);
        let status = draw::Status {
            live: &self.live,
            waiting: (self.paused.is_some()).then(|| self.live.events - model.events),
            has_colour: self.has_colour,
        };
        draw::draw(frame, &listing, &mut self.choices, &status);

        let is_running = self.paused.is_none() && !model.is_file();
        let youngest = listing.in_flight.first().filter(|_| is_running)?;
        // From a minute on, an age is in whole seconds. A listening stream may be open for days.
        Some(match listing.age(youngest).as_secs() {
            ..60 => Duration::from_millis(200),
            _ => Duration::from_secs(1),
        })
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Request> {
        let choices = &mut self.choices;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            match key.code {
                KeyCode::Char('c') => return Some(Request::Quit),
                KeyCode::Char('z') => return Some(Request::Suspend),
                KeyCode::Char('l') => return Some(Request::Repaint),
                KeyCode::Char('u') if choices.is_typing => choices.search.clear(),
                // What some terminals send for Backspace.
                KeyCode::Char('h') if choices.is_typing => drop(choices.search.pop()),
                _ => {}
            }
            return None;
        }
        if choices.is_typing && choices.edit(key.code) {
            return None;
        }
        match (key.code, motion(key.code)) {
            (_, Some(motion)) => choices.step(motion),
            (KeyCode::Char('q'), _) => return Some(Request::Quit),
            _ if choices.help.is_some() => choices.help = None,
            (KeyCode::Char('?') | KeyCode::F(1), _) => choices.help = Some(Scroll::default()),
            (KeyCode::Char('/'), _) => choices.begin_search(),
            (KeyCode::Char('p' | ' '), _) => self.toggle_pause(),
            (KeyCode::Tab, _) => choices.cycle(1),
            (KeyCode::BackTab, _) => choices.cycle(PANES.len() - 1),
            (KeyCode::Enter | KeyCode::Right | KeyCode::Char('l'), _) => choices.open(),
            (KeyCode::Esc | KeyCode::Left | KeyCode::Char('h'), _) => self.back(),
            _ => {}
        }
        None
    }

    fn toggle_pause(&mut self) {
        self.paused = match self.paused {
            None => Some((self.live.clone(), self.shown)),
            Some(_) => None,
        };
    }

    /// Undoes one thing at a time, until the screen is as it began.
    fn back(&mut self) {
        let choices = &mut self.choices;
        match choices.focus {
            Pane::Detail => choices.turn_to(Pane::Waterfall),
            Pane::Workloads | Pane::InFlight | Pane::Waterfall => choices.turn_to(Pane::Sessions),
            Pane::Sessions if !choices.search.is_empty() => choices.search.clear(),
            Pane::Sessions if choices.scope.is_some() => choices.scope = None,
            Pane::Sessions if self.live.warning.is_some() => self.live.warning = None,
            Pane::Sessions => {
                choices.sessions.choose(None);
                choices.calls.choose(None);
            }
        }
    }
}

impl Choices {
    /// Says whether the key was for the search.
    fn edit(&mut self, key: KeyCode) -> bool {
        match key {
            KeyCode::Char(typed) if self.search.len() < MAX_SEARCH => self.search.push(typed),
            KeyCode::Char(_) | KeyCode::Left | KeyCode::Right => {}
            KeyCode::Backspace => drop(self.search.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.search) = (false, String::new()),
            _ => {
                self.is_typing = false;
                return false;
            }
        }
        true
    }

    fn begin_search(&mut self) {
        (self.is_typing, self.search) = (true, String::new());
        if self.focus == Pane::Detail {
            self.turn_to(Pane::Waterfall);
        }
    }

    fn step(&mut self, motion: Motion) {
        match (&mut self.help, self.focus) {
            (Some(help), _) => help.step(motion),
            (_, Pane::Workloads) => self.workloads.step(motion),
            (_, Pane::Sessions) => {
                self.sessions.step(motion);
                self.calls.choose(None);
            }
            (_, Pane::InFlight) => {
                self.in_flight.step(motion);
                self.calls.choose(self.in_flight.selected().copied());
            }
            (_, Pane::Waterfall) => {
                self.sessions.pin();
                self.calls.step(motion);
            }
            (_, Pane::Detail) => self.detail.step(motion),
        }
    }

    fn open(&mut self) {
        match self.focus {
            Pane::Workloads => {
                let chosen = self.workloads.selected().cloned();
                self.scope = chosen.filter(|chosen| self.scope.as_ref() != Some(chosen));
                self.turn_to(Pane::Sessions);
            }
            Pane::Sessions => self.turn_to(Pane::Waterfall),
            Pane::InFlight => {
                self.calls.choose(self.in_flight.selected().copied());
                self.turn_to(Pane::Waterfall);
            }
            Pane::Waterfall | Pane::Detail => self.turn_to(Pane::Detail),
        }
    }

    fn cycle(&mut self, steps: usize) {
        self.turn_to(PANES[(self.focus as usize + steps) % PANES.len()]);
    }

    /// What is being read must not be replaced by something newer.
    fn turn_to(&mut self, pane: Pane) {
        match pane {
            Pane::Workloads | Pane::Sessions => {}
            Pane::InFlight => self.in_flight.choose(None),
            Pane::Waterfall => self.sessions.pin(),
            Pane::Detail => self.calls.pin(),
        }
        self.detail = Scroll::default();
        self.focus = pane;
    }
}

fn motion(key: KeyCode) -> Option<Motion> {
    Some(match key {
        KeyCode::Up | KeyCode::Char('k') => Motion::Rows(-1),
        KeyCode::Down | KeyCode::Char('j') => Motion::Rows(1),
        KeyCode::PageUp => Motion::Pages(-1),
        KeyCode::PageDown => Motion::Pages(1),
        KeyCode::Home | KeyCode::Char('g') => Motion::First,
        KeyCode::End | KeyCode::Char('G') => Motion::Last,
        _ => return None,
    })
}

const PANES: [Pane; 5] = [
    Pane::Workloads,
    Pane::Sessions,
    Pane::InFlight,
    Pane::Waterfall,
    Pane::Detail,
];
const MAX_SEARCH: usize = 256;
