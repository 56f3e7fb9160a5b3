//! Gets sessions from a running Weir or from a log, in the same form.

use std::path::Path;
use std::rc::Rc;

use super::choice::{Fit, fit};
use crate::cli::printer::warn;
use crate::error::Error;
use crate::output::Filter;
use crate::output::admin::client::Address;
use crate::view::{Bounds, History, Interest, Page, Record, Session, Source, Summary, units};

pub(super) enum Origin {
    Live(Address),
    Log(Box<History>),
}

impl Origin {
    /// Reads a log once through, keeping the exchanges of only those sessions that `id` may mean.
    pub(super) async fn read(path: &Path, id: Option<String>) -> Result<Self, Error> {
        let interest = move |session: &str| match id.as_ref().and_then(|id| fit(session, id)) {
            None => Interest::Unwanted,
            Some(Fit::Start) => Interest::Possible,
            Some(_) => Interest::Certain,
        };
        let mut history = History::new(BOUNDS).only(interest);
        let mut source = Source::file(path, Filter::default())?;
        let mut has_gaps = false;
        while let Some(record) = source.next().await? {
            has_gaps |= record.tells_of_loss();
            history.add(record);
        }
        source.skipped().inspect(|skipped| warn(skipped));
        if has_gaps {
            warn("events were lost while this log was written, so calls may be missing");
        }
        if let count @ 1.. = history.forgotten_sessions() {
            let sessions = units::plural(count, "session");
            warn(&format!(
                "left out the oldest {sessions}, which can still be shown by id"
            ));
        }
        Ok(Self::Log(history.into()))
    }

    pub(super) async fn sessions(&self) -> Result<Vec<Summary>, Error> {
        Ok(match self {
            Self::Live(address) => Page::all(address, "/v1/sessions?").await?.sessions,
            Self::Log(history) => history.sessions().map(Summary::of).collect(),
        })
    }

    /// The session's responses as they came. A log adds the requests that had none.
    pub(super) async fn events(self, session: &Summary) -> Result<Vec<Record>, Error> {
        match self {
            Self::Live(address) => session.events(&address).await,
            Self::Log(history) => {
                let is_it = |it: &&Session| {
                    (&it.run, &it.workload.id, &it.id)
                        == (&session.run, &session.workload.id, &session.id)
                };
                let key = history.sessions().find(is_it).map(|it| it.key);
                let exchanges = history.into_exchanges();
                let its = exchanges.filter(|exchange| Some(exchange.session) == key);
                let mut events: Vec<_> = its.filter_map(|it| Rc::into_inner(it.record)).collect();
                events.sort_by_key(|event| event.time);
                Ok(events)
            }
        }
    }
}

const BOUNDS: Bounds = Bounds {
    sessions: 100_000,
    bytes: 256 << 20,
};
