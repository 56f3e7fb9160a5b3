//! The user's terminal: taken over, and given back however Weir ends.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::{panic, process, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use tokio::sync::mpsc;

use super::run::Console;
use crate::error::Error;

pub(super) struct Terminal {
    /// Its own `drop` only shows the cursor, and panics if the terminal has gone.
    inner: ManuallyDrop<Inner>,
    /// `None` says that the terminal has gone.
    input: mpsc::Receiver<Option<Event>>,
}

type Inner = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

impl Terminal {
    pub(super) fn require() -> Result<(), Error> {
        let problem = if !io::stdout().is_terminal() {
            "standard output is not a terminal"
        } else if std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            "TERM is `dumb`, so the terminal cannot move its cursor"
        } else {
            return Ok(());
        };
        let help = "`weir watch` and `weir sessions` print plain lines; \
                    ssh, `docker exec` and `kubectl exec` give a terminal with -t";
        Err(Error::usage(format!("cannot draw: {problem}")).help(help))
    }

    pub(super) fn take() -> io::Result<Self> {
        // On any thread or task, a panic ends the program, and its message outlasts the screen.
        panic::set_hook(Box::new(|panic| {
            leave();
            let _ = writeln!(io::stderr(), "{panic}");
            process::exit(101);
        }));
        let (sender, input) = mpsc::channel(MAX_KEYS);
        let terminal = Self {
            inner: ManuallyDrop::new(blank()?),
            input,
        };
        enter()?;
        watch_for_hang_up(sender.clone())?;
        read_input(sender)?;
        Ok(terminal)
    }
}

impl Console for Terminal {
    fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.inner.draw(draw).map(drop)
    }

    async fn input(&mut self) -> Option<Event> {
        self.input.recv().await.flatten()
    }

    fn suspend(&mut self) -> io::Result<()> {
        leave();
        // The whole group, or the shell would go on waiting for `sudo`.
        kill(Pid::from_raw(0), Signal::SIGTSTP)?;
        enter()?;
        self.repaint()
    }

    fn repaint(&mut self) -> io::Result<()> {
        // Unlike `clear`, this does not ask for the cursor, whose answer the input thread would take.
        let area = self.inner.get_frame().area();
        self.inner.resize(area)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn blank() -> io::Result<Inner> {
    // A frame that leaves in one write does not flicker.
    let output = BufWriter::with_capacity(64 << 10, io::stdout());
    Inner::new(CrosstermBackend::new(output))
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    let clear = terminal::Clear(terminal::ClearType::All);
    execute!(io::stdout(), EnterAlternateScreen, clear)
}

fn leave() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        // These fail only if there is no terminal left to restore.
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

fn read_input(sender: mpsc::Sender<Option<Event>>) -> io::Result<()> {
    let read = move || while sender.blocking_send(event::read().ok()).is_ok() {};
    let thread = thread::Builder::new().name("keys".to_owned());
    thread.spawn(read).map(drop)
}

/// crossterm spins on a closed terminal, and SIGHUP does not reach every process that had it open.
fn watch_for_hang_up(sender: mpsc::Sender<Option<Event>>) -> io::Result<()> {
    let watch = move || {
        let output = io::stdout();
        let mut watched = [PollFd::new(output.as_fd(), PollFlags::empty())];
        while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
        let _ = sender.blocking_send(None);
    };
    let thread = thread::Builder::new().name("hang-up".to_owned());
    thread.spawn(watch).map(drop)
}

const MAX_KEYS: usize = 256;
