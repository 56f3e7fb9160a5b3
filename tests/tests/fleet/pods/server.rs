//! An API server that serves the pods that a test gives it, on the loopback of a test's namespace.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use serde_json::{Value, json};
use weir_tests::Namespace;

pub(super) struct ApiServer {
    pub(super) address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
pub(super) struct State {
    /// By name. Changing them here tells no watch.
    pub(super) pods: BTreeMap<String, Value>,
    /// The node's other pods, which only a list with no selector has.
    pub(super) unlabelled: Vec<Value>,
    /// The status of every answer. 0 closes each connection instead.
    pub(super) failure: Option<u16>,
    /// The target of each request so far.
    pub(super) requests: Vec<String>,
    /// Each one's version is its place here, from 1.
    events: Vec<Value>,
    is_over: bool,
}

impl ApiServer {
    pub(super) fn start(namespace: &Namespace) -> Self {
        let listener = namespace.listen(Ipv4Addr::LOCALHOST.into());
        let server = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::default(),
        };
        let shared = Arc::clone(&server.shared);
        thread::spawn(move || {
            while !shared.0.lock().unwrap().is_over {
                if let Ok((client, _)) = listener.accept() {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || serve(&client, &shared));
                }
            }
        });
        server
    }

    pub(super) fn apply(&self, pod: &Value) {
        self.with(|state| {
            let kind = match state.pods.insert(name_of(pod), pod.clone()) {
                Some(_) => "MODIFIED",
                None => "ADDED",
            };
            state.publish(kind, pod);
        });
    }

    /// A watch says the same of a pod that is deleted and of one that has lost its label.
    pub(super) fn remove(&self, pod: &Value) {
        self.with(|state| {
            state.pods.remove(&name_of(pod));
            state.publish("DELETED", pod);
        });
    }

    /// Ends the watch as expired, after a change that only a new list shows.
    pub(super) fn expire(&self, change: impl FnOnce(&mut State)) {
        self.with(|state| {
            change(state);
            (state.events).push(json!({"type": "ERROR", "object": status(410)}));
        });
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let result = work(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
        result
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        self.with(|state| state.is_over = true);
    }
}

impl State {
    fn publish(&mut self, kind: &str, pod: &Value) {
        let mut pod = pod.clone();
        pod["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        self.events.push(json!({"type": kind, "object": pod}));
    }
}

fn serve(mut client: &TcpStream, (state, changed): &(Mutex<State>, Condvar)) -> io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    let mut state = state.lock().unwrap();
    state.requests.push(target.to_owned());
    let head = |code| format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n");
    match state.failure {
        Some(0) => return Ok(()),
        Some(code) => return write!(client, "{}{}", head(code), status(code)),
        None => client.write_all(head(200).as_bytes())?,
    }
    if !target.contains("watch=true") {
        let metadata = json!({"resourceVersion": state.events.len().to_string()});
        let mut items = Vec::from_iter(state.pods.values());
        if target.split('&').any(|it| it == "labelSelector=") {
            items.extend(&state.unlabelled);
        }
        return write!(client, "{}", json!({"metadata": metadata, "items": items}));
    }
    let mut parameters = target.split('&');
    let version = parameters.find_map(|it| it.strip_prefix("resourceVersion="));
    let mut sent: usize = version.unwrap().parse().unwrap();
    while !state.is_over && state.failure.is_none() {
        for event in &state.events[sent..] {
            writeln!(client, "{event}")?;
        }
        sent = state.events.len();
        state = changed.wait(state).unwrap();
    }
    Ok(())
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": format!("scripted {code}")})
}

fn name_of(pod: &Value) -> String {
    pod["metadata"]["name"].as_str().unwrap().to_owned()
}
