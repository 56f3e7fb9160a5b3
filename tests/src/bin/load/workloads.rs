//! What the clients do, and what they measure of the proxy meanwhile.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::sleep;
use weir_tests::{Process, Protocol};

use crate::client::Client;
use crate::traffic::{Call, Plan, WRITTEN};
use crate::transport::{Stream, Transport};
use crate::{http1, http2};

#[derive(Clone, Copy, clap::Subcommand)]
pub(crate) enum Workload {
    /// MCP calls, one after another from each client
    Calls {
        clients: usize,
        calls: usize,
        /// A new connection for each call
        #[arg(long)]
        reconnect: bool,
    },
    /// Model streams, each read to its end
    Streams {
        streams: usize,
        /// Times that each client asks
        #[arg(long, default_value_t = 1)]
        repeat: usize,
        #[command(flatten)]
        plan: Plan,
    },
    /// Model streams that stay open
    Open {
        streams: usize,
        #[command(flatten)]
        plan: Plan,
    },
    /// Endless streams that nobody reads, for some seconds
    Stall { streams: usize, seconds: u64 },
    /// A download that is not HTTP
    Bulk { mebibytes: u64 },
    /// A download over HTTP
    Download { mebibytes: usize },
    /// A bit of everything, for some seconds, among peers that may die
    Mixed { seconds: u64 },
}

impl Workload {
    /// Times are in microseconds, and memory is in KiB.
    pub(crate) async fn run(
        self,
        transport: Rc<Transport>,
        addresses: Vec<SocketAddr>,
        proxy: Process,
    ) -> Value {
        let run = Rc::new(Run {
            transport,
            addresses,
            shared: RefCell::default(),
            prepared: RefCell::default(),
            turn: Cell::new(0),
            call: Call::new(),
            delays: RefCell::default(),
        });
        // A proxy's first requests pay for things that it then keeps.
        if !matches!(self, Self::Bulk { .. } | Self::Mixed { .. }) {
            run.each(4, async |run: Rc<Run>, _| run.calls(100, false).await)
                .await;
            run.delays.take();
            run.shared.take();
        }
        // Handshakes cost as much as dozens of calls, and have a workload of their own.
        if run.transport.protocol != Protocol::Cleartext
            && let Self::Calls {
                clients,
                reconnect: false,
                ..
            }
            | Self::Streams {
                streams: clients, ..
            } = self
        {
            run.prepare(clients).await;
        }
        let (cpu, memory) = (proxy.cpu(), proxy.resident());
        let (units, held) = self.perform(&run).await;
        // Logs that are written in batches are part of the cost.
        sleep(Duration::from_millis(50)).await;
        let mut delays = run.delays.take();
        delays.sort();
        let percentile = |percent: usize| {
            delays
                .get(delays.len() * percent / 100)
                .map(|delay| delay.as_secs_f64() * 1e6)
        };
        let figures = json!({
            "cpu": (proxy.cpu() - cpu).as_secs_f64() * 1e6 / units as f64,
            "memory": proxy.resident().saturating_sub(memory) as f64 / 1024.0 / units as f64,
            "p50": percentile(50),
            "p99": percentile(99),
        });
        drop(held);
        figures
    }

    /// Gives the units of work done, and the clients that are to stay connected.
    async fn perform(self, run: &Rc<Run>) -> (usize, Vec<Client>) {
        match self {
            Self::Calls {
                clients,
                calls,
                reconnect,
            } => {
                run.each(clients, async move |run, _| {
                    run.calls(calls / clients, reconnect).await
                })
                .await;
                (calls / clients * clients, Vec::new())
            }
            Self::Streams {
                streams,
                repeat,
                plan,
            } => {
                run.each(streams, async move |run, id| {
                    run.streams(Plan { id, ..plan }, streams, repeat).await
                })
                .await;
                (streams * repeat * plan.frames, Vec::new())
            }
            Self::Open { streams, plan } => {
                let plan = Plan {
                    linger: 600,
                    ..plan
                };
                (
                    streams,
                    run.hold(streams, async move |client| {
                        client.stream(plan, || {}).await
                    })
                    .await,
                )
            }
            Self::Stall { streams, seconds } => {
                let plan = Plan {
                    frames: 1 << 20,
                    burst: 64,
                    ..Plan::default()
                };
                let held = run
                    .hold(streams, async move |client| client.open(plan).await)
                    .await;
                sleep(Duration::from_secs(seconds)).await;
                (streams, held)
            }
            Self::Bulk { mebibytes } => {
                run.each(1, async move |run, _| run.bulk(1 << 18, mebibytes).await)
                    .await;
                (mebibytes as usize, Vec::new())
            }
            Self::Download { mebibytes } => {
                run.each(1, async move |run, _| {
                    run.connect(1 << 18).await?.download(mebibytes).await
                })
                .await;
                (mebibytes, Vec::new())
            }
            Self::Mixed { seconds } => {
                let end = Instant::now() + Duration::from_secs(seconds);
                run.each(30, async move |run, id| {
                    while Instant::now() < end {
                        // Failing is expected here. A wrong byte or a false end still panics.
                        drop(run.anything(id).await);
                        sleep(Duration::from_millis(20)).await;
                    }
                    Ok(())
                })
                .await;
                (1, Vec::new())
            }
        }
    }
}

struct Run {
    transport: Rc<Transport>,
    addresses: Vec<SocketAddr>,
    turn: Cell<usize>,
    /// The newest HTTP/2 connection, and how many clients it has had.
    shared: RefCell<(Rc<OnceCell<http2::Client>>, usize)>,
    /// Clients that were connected before the measuring began.
    prepared: RefCell<Vec<Client>>,
    call: Call,
    delays: RefCell<Vec<Duration>>,
}

impl Run {
    async fn each<T: 'static>(
        self: &Rc<Self>,
        count: usize,
        task: impl AsyncFn(Rc<Self>, usize) -> io::Result<T> + Copy + 'static,
    ) -> Vec<T> {
        let mut tasks = JoinSet::new();
        for id in 0..count {
            let run = self.clone();
            tasks.spawn_local(async move {
                task(run, id).await.expect("the proxy carries the traffic")
            });
        }
        tasks.join_all().await
    }

    /// Connects clients, twenty at a time, and keeps them.
    async fn hold(
        self: &Rc<Self>,
        count: usize,
        begin: impl AsyncFn(&mut Client) -> io::Result<()> + Copy + 'static,
    ) -> Vec<Client> {
        let lanes = self.each(20, async move |run, _| {
            let mut clients = Vec::new();
            for _ in 0..count / 20 {
                let mut client = run.connect(4096).await?;
                begin(&mut client).await?;
                clients.push(client);
            }
            Ok(clients)
        });
        lanes.await.into_iter().flatten().collect()
    }

    /// Connects clients ahead of their work.
    ///
    /// Their first streams outlast all the handshakes, at 4 ms a client, so a proxy that pools
    /// dials all that it will need.
    async fn prepare(self: &Rc<Self>, count: usize) {
        let plan = Plan {
            frames: 2,
            burst: 1,
            every: 4000 * count,
            ..Plan::default()
        };
        let clients = self.each(count, async move |run, _| {
            let mut client = run.connect(1 << 14).await?;
            client.stream(plan, || {}).await?;
            Ok(client)
        });
        self.prepared.replace(clients.await);
        WRITTEN.take();
    }

    /// A client, which in HTTP/2 shares its connection.
    async fn connect(&self, buffer: usize) -> io::Result<Client> {
        if let Some(client) = self.prepared.borrow_mut().pop() {
            return Ok(client);
        }
        if self.transport.protocol != Protocol::Http2 {
            return self.connect_alone(buffer).await;
        }
        let (connection, clients) = match self.shared.take() {
            (_, STREAMS_A_CONNECTION) => Default::default(),
            shared => shared,
        };
        self.shared.replace((connection.clone(), clients + 1));
        let first = connection.get_or_try_init(|| self.connect_http2()).await?;
        Ok(Client::Http2(first.share()))
    }

    async fn connect_alone(&self, buffer: usize) -> io::Result<Client> {
        Ok(match self.transport.protocol {
            Protocol::Http2 => Client::Http2(self.connect_http2().await?),
            Protocol::Cleartext | Protocol::Https => {
                Client::Http1(http1::Client::new(self.dial().await?, buffer))
            }
        })
    }

    async fn connect_http2(&self) -> io::Result<http2::Client> {
        Box::pin(http2::Client::new(self.dial().await?)).await
    }

    async fn dial(&self) -> io::Result<Stream> {
        let turn = self.turn.replace(self.turn.get() + 1);
        self.transport
            .connect(self.addresses[turn % self.addresses.len()])
            .await
    }

    async fn bulk(&self, buffer: usize, mebibytes: u64) -> io::Result<()> {
        http1::Client::new(self.dial().await?, buffer)
            .bulk(mebibytes)
            .await
    }

    async fn calls(&self, count: usize, reconnect: bool) -> io::Result<()> {
        let mut client = if reconnect {
            self.connect_alone(4096).await?
        } else {
            self.connect(4096).await?
        };
        for index in 0..count {
            if reconnect && index > 0 {
                client = self.connect_alone(4096).await?;
            }
            let start = Instant::now();
            client.call(&self.call).await?;
            self.delays.borrow_mut().push(start.elapsed());
        }
        Ok(())
    }

    async fn streams(&self, plan: Plan, streams: usize, repeat: usize) -> io::Result<()> {
        // Paced streams start a while apart, and spread evenly over their period.
        sleep(Duration::from_micros(
            (plan.every * (plan.id % 10) + plan.every * plan.id / streams) as u64,
        ))
        .await;
        let mut client = self
            .connect(if plan.every > 0 { 4096 } else { 1 << 16 })
            .await?;
        let mut note_delay = || {
            if plan.every > 0 {
                let written =
                    WRITTEN.with_borrow_mut(|written| written.get_mut(&plan.id)?.pop_front());
                self.delays
                    .borrow_mut()
                    .extend(written.map(|at| at.elapsed()));
            }
        };
        for _ in 0..repeat {
            client.stream(plan, &mut note_delay).await?;
        }
        Ok(())
    }

    async fn anything(&self, id: usize) -> io::Result<()> {
        let plan = Plan {
            frames: 50,
            burst: 1,
            every: 5000,
            prompt: 100_000,
            id,
            ..Plan::default()
        };
        match id % 10 {
            0 => self.bulk(1 << 16, 8).await,
            1..5 => self.calls(20, false).await,
            _ => self.connect(4096).await?.stream(plan, || {}).await,
        }
    }
}

/// An agent has a few requests in flight to a host, and agents cannot share a connection.
const STREAMS_A_CONNECTION: usize = 8;
