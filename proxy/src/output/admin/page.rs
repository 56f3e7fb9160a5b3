//! One page of a list. A cursor is the numbers that order an item, so it holds as the list changes.

use http::StatusCode;

use super::{Query, Refusal};
use crate::output::http::{Response, whole};
use crate::output::json::{Put, fields};

/// A JSON object, written as far as the inside of its last field, the list.
pub(super) struct Page {
    body: Vec<u8>,
    room: usize,
    last: String,
    has_more: bool,
}

impl Page {
    /// An object that has only the list `name`, of at most `limit` items.
    pub(super) fn of(name: &str, limit: usize) -> Self {
        Self::continuing(format!("{{\"{name}\":[").into_bytes(), limit)
    }

    /// `body` ends with the list's opening bracket.
    pub(super) fn continuing(body: Vec<u8>, limit: usize) -> Self {
        Self {
            body,
            room: limit,
            last: String::new(),
            has_more: false,
        }
    }

    /// Where to write the item at `cursor`. `None` if it belongs to the next page.
    pub(super) fn item<const N: usize>(&mut self, cursor: [u64; N]) -> Option<&mut Vec<u8>> {
        self.has_more = self.room == 0 || self.body.len() > FULL;
        if self.has_more {
            return None;
        }
        self.room -= 1;
        self.last = cursor.map(|number| number.to_string()).join("-");
        Some(self.element())
    }

    /// Where to write an item of a list that is never cut.
    pub(super) fn element(&mut self) -> &mut Vec<u8> {
        if !self.body.ends_with(b"[") {
            self.body.push(b',');
        }
        &mut self.body
    }

    pub(super) fn finish(mut self) -> Response {
        self.body.push(b']');
        fields!(&mut self.body, "next": self.has_more.then_some(self.last));
        self.body.extend_from_slice(b"}\n");
        whole(StatusCode::OK, "application/json", self.body)
    }
}

pub(super) fn limit(query: &Query) -> Result<usize, Refusal> {
    let Some(given) = query.one("limit")? else {
        return Ok(USUAL_LIMIT);
    };
    let limit = given.parse().ok();
    (limit.filter(|limit| (1..=LARGEST_LIMIT).contains(limit))).ok_or_else(|| {
        let help = format!("give a number from 1 to {LARGEST_LIMIT}");
        Refusal::bad_request(format!("`limit` cannot be `{given}`"), help)
    })
}

pub(super) fn after<const N: usize>(query: &Query) -> Result<Option<[u64; N]>, Refusal> {
    let parse = |given: &str| {
        let numbers: Option<Vec<u64>> = given.split('-').map(|it| it.parse().ok()).collect();
        (numbers.and_then(|numbers| numbers.try_into().ok())).ok_or_else(|| {
            let help = "give the `next` of this list's page before";
            Refusal::bad_request(format!("`after` cannot be `{given}`"), help)
        })
    };
    query.one("after")?.map(parse).transpose()
}

const USUAL_LIMIT: usize = 100;
const LARGEST_LIMIT: usize = 1000;

/// With `--content`, one event can be hundreds of kilobytes.
const FULL: usize = 4 << 20;
