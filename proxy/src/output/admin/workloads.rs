//! `/v1/workloads`, `/v1/attach` and `/v1/detach`.

use std::sync::atomic::Ordering::Relaxed;

use http::Request;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use super::page::{self, Page};
use super::{Admin, Ask, Query, Refusal, Targets};
use crate::output::http::Response;
use crate::output::json::{Put, begin_workload, fields, serialize};
use crate::session::{Account, Captured, Workload};

impl Admin {
    pub(super) async fn workloads(&self, query: &Query) -> Result<Response, Refusal> {
        let (limit, after) = (page::limit(query)?, page::after(query)?);
        let captured = self.control.ask(Ask::Captured).await?;
        let mut accounts = self.sessions.accounts();
        accounts.retain(|account| after.is_none_or(|[after]| account.number > after));
        let listed = accounts.iter().filter_map(|account| {
            let place = (captured.iter()).find(|it| it.workload.id == account.workload.id);
            // One that has been detached keeps its account until its connections have ended.
            (place.is_some() || !account.is_captured).then_some((account, place))
        });

        let mut page = Page::of("workloads", limit);
        for (account, place) in listed {
            let Some(body) = page.item([account.number]) else {
                break;
            };
            begin(&account.workload, place, body);
            counts(account, body);
            body.push(b'}');
        }
        Ok(page.finish())
    }

    pub(super) async fn attach(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let targets = read(request).await?;
        if !targets.workloads.is_empty() {
            return Err(Refusal::bad_request("an attach has no `workloads`", BODY));
        }
        let attached = self.control.ask(|reply| Ask::Attach(targets, reply));
        Ok(list(&attached.await?))
    }

    pub(super) async fn detach(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let targets = read(request).await?;
        if !targets.inbound.is_empty() {
            return Err(Refusal::bad_request("a detach has no `inbound`", BODY));
        }
        let detached = self.control.ask(|reply| Ask::Detach(targets, reply));
        Ok(list(&detached.await?))
    }
}

/// The JSON body of a request that has no query. `help` says what it should be.
pub(super) async fn body<T: DeserializeOwned>(
    request: Request<Incoming>,
    help: &str,
) -> Result<T, Refusal> {
    Query::parse(request.uri(), &[])?;
    let unreadable =
        |reason: String| Refusal::bad_request(format!("cannot read the body: {reason}"), help);
    let body = Limited::new(request.into_body(), LARGEST_BODY).collect();
    let body = body.await.map_err(|error| unreadable(error.to_string()))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| unreadable(error.to_string()))
}

async fn read(request: Request<Incoming>) -> Result<Targets, Refusal> {
    let targets: Targets = body(request, BODY).await?;
    if let Some(path) = targets.cgroups.iter().find(|path| path.is_relative()) {
        return Err(Refusal::bad_request(
            format!("the cgroup `{}` is a relative path", path.display()),
            "give the whole path: Weir's working directory is not yours",
        ));
    }
    let named = targets.containers.len() + targets.workloads.len();
    if named + targets.cgroups.len() + targets.pids.len() == 0 {
        return Err(Refusal::bad_request("the body names no target", BODY));
    }
    Ok(targets)
}

fn list(workloads: &[Captured]) -> Response {
    let mut page = Page::of("workloads", usize::MAX);
    for captured in workloads {
        let body = page.element();
        begin(&captured.workload, Some(captured), body);
        body.push(b'}');
    }
    page.finish()
}

fn begin(workload: &Workload, place: Option<&Captured>, body: &mut Vec<u8>) {
    begin_workload(workload, body);
    if let Some(place) = place {
        fields!(body, "cgroup": place.cgroup.display().to_string());
        body.extend_from_slice(br#","inbound":"#);
        serialize(&place.inbound, body);
    }
}

fn counts(account: &Account, body: &mut Vec<u8>) {
    let coverage = &account.workload.coverage;
    (coverage.parsed.load(Relaxed)).put_after(r#","coverage":{"parsed":"#, body);
    fields!(body,
        "tunnelled": coverage.tunnelled.load(Relaxed),
        "refused": coverage.refused.load(Relaxed),
        "failed": coverage.failed.load(Relaxed),
        "uncovered": coverage.uncovered.load(Relaxed),
    );
    body.push(b'}');
    fields!(body, "totals": account.totals);
}

const BODY: &str = "send a JSON object with a list of `containers`, `cgroups` or `pids`; an attach \
    may add `inbound` ports, and a detach `workloads`";

const LARGEST_BODY: usize = 1 << 20;
