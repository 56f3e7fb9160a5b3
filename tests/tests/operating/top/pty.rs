//! A shell script on a real pseudo-terminal, and enough of a terminal to read its screen.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use weir_tests::{PATIENCE, Weir};

/// Dropping it hangs up.
pub(super) struct Pty {
    relay: Child,
    output: Arc<Mutex<Vec<u8>>>,
}

impl Pty {
    /// In `script`, `$0` is Weir's binary and `$@` are `arguments`.
    pub(super) fn run(script: &str, arguments: &[&OsStr]) -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", "sh", "-c"]);
        command.arg(format!("stty rows 24 cols 80; {script}"));
        command.arg(Weir::binary()).args(arguments);
        command
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .env_remove("RUST_LOG");
        let mut relay = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut pipe, output) = (
            relay.stdout.take().unwrap(),
            Arc::<Mutex<Vec<u8>>>::default(),
        );
        let gathered = Arc::clone(&output);
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                gathered.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { relay, output }
    }

    pub(super) fn press(&mut self, keys: &str) {
        self.relay
            .stdin
            .as_mut()
            .unwrap()
            .write_all(keys.as_bytes())
            .unwrap();
    }

    /// All that has been written to the terminal.
    pub(super) fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into_owned()
    }

    /// Waits for a line that has all of `words`, and returns the screen.
    #[track_caller]
    pub(super) fn shows(&self, words: &[&str]) -> String {
        let start = Instant::now();
        loop {
            let screen = render(&self.output());
            if screen
                .lines()
                .any(|line| words.iter().all(|word| line.contains(word)))
            {
                return screen;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "no line has {words:?}:\n{screen}"
            );
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.relay.kill();
        let _ = self.relay.wait();
    }
}

/// It knows how to move the cursor and to clear, and takes every character to be one cell wide.
fn render(output: &str) -> String {
    let blank = || vec![vec![' '; 200]; 50];
    let (mut cells, mut row, mut column) = (blank(), 0, 0);
    let mut rest = output.chars();
    while let Some(character) = rest.next() {
        match character {
            '\x1b' => {
                let sequence = rest.as_str();
                let command = rest.find(char::is_ascii_alphabetic);
                let sequence = &sequence[..sequence.len() - rest.as_str().len()];
                match (command, sequence.trim_matches(['[', 'H']).split_once(';')) {
                    (Some('H'), Some((y, x))) => {
                        [row, column] = [y, x].map(|it| it.parse::<usize>().unwrap() - 1)
                    }
                    _ if matches!(sequence, "[2J" | "[?1049l") => {
                        (cells, row, column) = (blank(), 0, 0)
                    }
                    _ => {}
                }
            }
            '\r' => column = 0,
            '\n' => row += 1,
            _ => {
                cells[row][column] = character;
                column += 1;
            }
        }
    }
    let line = |cells: Vec<char>| String::from_iter(cells).trim_end().to_owned() + "\n";
    cells.into_iter().map(line).collect()
}
