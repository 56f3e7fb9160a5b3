//! Brings news from a running Weir or a log, on a task of its own, so that keys never wait for it.

use std::path::Path;
use std::time::Duration;

use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::{Instant, sleep, sleep_until};

use super::model::{BOUNDS, Link};
use crate::error::{Error, HELP};
use crate::output::Filter;
use crate::output::admin::client::Address;
use crate::view::{Page, Record, Report, Source, Summary};

pub(super) enum Update {
    Event(Box<Record>),
    /// One that Weir held before its feed was read, with its latest responses.
    Session(Box<Summary>, Vec<Record>),
    Workloads(Vec<Report>),
    Link(Link),
    Warning(String),
}

/// An error ends the program.
pub(super) type Updates = Receiver<Result<Update, Error>>;

struct Outlet(Sender<Result<Update, Error>>);

pub(super) fn file(path: &Path) -> Result<Updates, Error> {
    let mut source = Source::file(path, Filter::default())?;
    Ok(spawn(async move |outlet| {
        while let Some(record) = source.next().await? {
            outlet.send(Update::Event(record.into())).await;
        }
        if let Some(skipped) = source.skipped() {
            outlet.send(Update::Warning(skipped.to_owned())).await;
        }
        outlet.send(Update::Link(Link::Read)).await;
        Ok(())
    }))
}

/// It is an error if there is no Weir now. If that one goes, the next is waited for.
pub(super) async fn live(address: Address) -> Result<Updates, Error> {
    let mut source = subscribe(&address).await?;
    Ok(spawn(async move |outlet| {
        loop {
            let why = match follow(source, &address, outlet).await {
                Ok(()) => "Weir has stopped".to_owned(),
                Err(error) => error.to_string().split(HELP).take(1).collect(),
            };
            outlet.send(Update::Link(Link::Lost(why))).await;
            source = loop {
                sleep(INTERVAL).await;
                if let Ok(source) = subscribe(&address).await {
                    break source;
                }
            };
            outlet.send(Update::Link(Link::Loading)).await;
        }
    }))
}

async fn subscribe(address: &Address) -> Result<Source, Error> {
    Source::feed(address.clone(), &Filter::default(), true).await
}

/// Returns when Weir stops.
async fn follow(mut source: Source, address: &Address, outlet: &Outlet) -> Result<(), Error> {
    let mut has_recalled = false;
    let (mut is_stale, mut last_count, mut coverage) = (true, None::<Instant>, Vec::new());
    loop {
        // A quiet Weir is asked too, since a tunnel is counted long before its event.
        let interval = if is_stale { INTERVAL } else { QUIET_INTERVAL };
        let next_count = last_count.map_or_else(Instant::now, |last| last + interval);
        tokio::select! {
            biased;
            () = sleep_until(next_count) => {
                match Page::all(address, "/v1/workloads?").await {
                    Ok(Page { workloads, .. }) => {
                        let latest = Vec::from_iter(workloads.iter().map(|it| it.coverage));
                        if is_stale || latest != coverage {
                            outlet.send(Update::Workloads(workloads)).await;
                        }
                        coverage = latest;
                    }
                    // If Weir is stopping, the feed has its last events and says so.
                    Err(error) => tracing::debug!("the workloads are not counted: {error}"),
                }
                (is_stale, last_count) = (false, Some(Instant::now()));
            }
            record = source.next() => {
                let Some(record) = record? else {
                    return Ok(());
                };
                // Only the feed says which run this is. It replays at least one event.
                if !has_recalled && !record.run.is_empty() {
                    recall(&record.run, address, outlet).await?;
                    outlet.send(Update::Link(Link::Live)).await;
                    has_recalled = true;
                }
                outlet.send(Update::Event(record.into())).await;
                is_stale = true;
            }
        }
    }
}

/// Sends the latest sessions that Weir holds, oldest first, which is how they are forgotten too.
async fn recall(run: &str, address: &Address, outlet: &Outlet) -> Result<(), Error> {
    let mut sessions = Page::all(address, "/v1/sessions?").await?.sessions;
    sessions.retain(|session| session.totals.calls > 0);
    sessions.sort_by_key(|session| session.last_active);
    let older = sessions.len().saturating_sub(BOUNDS.sessions / 2);
    for mut session in sessions.into_iter().skip(older) {
        // It may have ended or been renamed since it was listed, which the feed will tell.
        if let Ok(events) = session.events(address).await {
            run.clone_into(&mut session.run);
            outlet.send(Update::Session(session.into(), events)).await;
        }
    }
    Ok(())
}

fn spawn(work: impl AsyncFnOnce(&Outlet) -> Result<(), Error> + 'static) -> Updates {
    let (sender, updates) = mpsc::channel(READ_AHEAD);
    tokio::task::spawn_local(async move {
        let outlet = Outlet(sender);
        if let Err(error) = work(&outlet).await {
            let _ = outlet.0.send(Err(error)).await;
        }
    });
    updates
}

impl Outlet {
    async fn send(&self, update: Update) {
        // Nobody listens only when the program is ending.
        let _ = self.0.send(Ok(update)).await;
    }
}

/// Between counts of the workloads, and between tries to reconnect.
const INTERVAL: Duration = Duration::from_secs(1);
const QUIET_INTERVAL: Duration = Duration::from_secs(3);
/// Few, since one may be a whole session.
const READ_AHEAD: usize = 16;
