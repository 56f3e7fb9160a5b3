//! Servers, and clients that call them steadily and never try again.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;
use socket2::SockRef;
use weir_tests::{PATIENCE, wait_until};

/// Answers every request with a 204, until it is dropped.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    listener: TcpListener,
}

impl Server {
    pub(super) fn start(listener: TcpListener) -> Self {
        let incoming = listener.try_clone().unwrap();
        thread::spawn(move || {
            while let Ok((stream, _)) = incoming.accept() {
                thread::spawn(move || {
                    while read_head(&stream).is_ok() && (&stream).write_all(NO_CONTENT).is_ok() {}
                });
            }
        });
        let address = listener.local_addr().unwrap();
        Self { address, listener }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

#[derive(Default)]
pub(super) struct Load {
    clients: Vec<Client>,
    is_over: Arc<AtomicBool>,
}

struct Client {
    name: String,
    answered: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Load {
    /// Adds a client that connects for each request, and one that keeps its connection until a
    /// response says otherwise. `origin` comes before each request's path.
    pub(super) fn add(
        &mut self,
        name: &str,
        origin: &str,
        connect: impl Fn() -> io::Result<TcpStream> + Clone + Send + 'static,
    ) {
        for (kind, is_pooled) in [("fresh", false), ("pooled", true)] {
            let (origin, connect, mut pool) = (origin.to_owned(), connect.clone(), None);
            self.add_client(&format!("{name}-{kind}"), move |path| {
                let target = format!("{origin}{path}");
                let called = pool.take().map_or_else(&connect, Ok).and_then(|stream| {
                    let is_last = call(&stream, &target)?.contains("Connection: close");
                    Ok((is_pooled && !is_last).then_some(stream))
                });
                pool = called.unwrap_or_else(|error| panic!("{target} failed: {error}"));
            });
        }
    }

    /// Adds a client that has `request` make each of its requests, given the path.
    pub(super) fn add_client(
        &mut self,
        name: &str,
        mut request: impl FnMut(&str) + Send + 'static,
    ) {
        let answered = Arc::<AtomicUsize>::default();
        let (count, is_over) = (Arc::clone(&answered), Arc::clone(&self.is_over));
        let prefix = format!("/{name}");
        let thread = thread::spawn(move || {
            while !is_over.load(Relaxed) {
                request(&format!("{prefix}/{}", count.load(Relaxed)));
                count.fetch_add(1, Relaxed);
                // Or a Weir that is starting would get little of a small machine.
                thread::sleep(Duration::from_millis(15));
            }
        });
        self.clients.push(Client {
            name: name.to_owned(),
            answered,
            thread,
        });
    }

    /// Waits until each client has had some more answers.
    #[track_caller]
    pub(super) fn advance(&self) {
        for client in &self.clients {
            let goal = client.answered.load(Relaxed) + 10;
            wait_until("the clients go on", || {
                assert!(!client.thread.is_finished(), "{} failed", client.name);
                client.answered.load(Relaxed) >= goal
            });
        }
    }

    /// Stops the clients, none of which may have failed, and returns the path of each request.
    pub(super) fn finish(mut self) -> Vec<String> {
        self.is_over.store(true, Relaxed);
        let mut paths = Vec::new();
        for client in self.clients.drain(..) {
            client.thread.join().expect("no request fails");
            let numbers = 0..client.answered.load(Relaxed);
            paths.extend(numbers.map(|number| format!("/{}/{number}", client.name)));
        }
        paths
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

/// Asserts that `events` have one whole exchange for each of `paths`, and tell of no trouble.
#[track_caller]
pub(super) fn assert_each_logged_once(paths: &[String], events: &[Value]) {
    let mut counts = BTreeMap::from_iter(paths.iter().map(|path| (path.as_str(), 0)));
    for event in events {
        match event["type"].as_str().expect("it is an event") {
            "response" => {
                assert_eq!(event["end"], "complete", "{event}");
                let path = event["http"]["path"].as_str().unwrap();
                *counts.entry(path).or_default() += 1;
            }
            "connection" => assert_eq!(event["outcome"], "http", "{event}"),
            "uncovered" | "dropped" => panic!("{event}"),
            _ => {}
        }
    }
    counts.retain(|_, count| *count != 1);
    assert_eq!(counts, BTreeMap::new());
}

/// Makes a request whose response has no body, and returns that response.
pub(super) fn call(mut stream: &TcpStream, target: &str) -> io::Result<String> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {target} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes())?;
    let head = read_head(stream)?;
    match head.starts_with("HTTP/1.1 204") {
        true => Ok(head),
        false => Err(io::Error::other(head)),
    }
}

/// Reads up to an empty line, after which the peer sends nothing unasked.
pub(super) fn read_head(stream: &TcpStream) -> io::Result<String> {
    let (mut head, mut reader) = (String::new(), BufReader::new(stream));
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

pub(super) const NO_CONTENT: &[u8] = b"HTTP/1.1 204 No Content\r\nConnection: keep-alive\r\n\r\n";
