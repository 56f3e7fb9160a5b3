//! The request of `GET /v1/events`. The [feed](crate::output::feed) writes the response.

use std::sync::Arc;

use http::{Request, StatusCode};

use super::{Query, Refusal};
use crate::output::feed::{LastEvent, Subscriber};
use crate::output::{Feed, Filter};

pub(super) fn subscribe<B>(feed: &Arc<Feed>, request: &Request<B>) -> Result<Subscriber, Refusal> {
    let bad = |error| Refusal(StatusCode::BAD_REQUEST, error);
    let query = Query::parse(request.uri(), &Filter::NAMES)?;
    let filter = Filter::from_query(|name| query.all(name)).map_err(bad)?;
    // An empty id is how SSE says that there is none.
    let last = (request.headers().get("last-event-id"))
        .filter(|id| !id.is_empty())
        .map(|id| LastEvent::parse(&String::from_utf8_lossy(id.as_bytes())));
    (feed.subscribe(filter, last.transpose().map_err(bad)?))
        .map_err(|error| Refusal(StatusCode::SERVICE_UNAVAILABLE, error))
}
