//! Heads that leave nothing to decide: well formed, with no transfer coding and one length at most.
//!
//! They are read with `httparse`, as hyper would read them. Any other gives `None`.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use httparse::{Header, ParserConfig};

use super::{Framing, Request, Response};
use crate::pipeline::Head;
use crate::relay::http1::head::decimal;

pub(super) fn request(head: &Bytes) -> Option<Request> {
    let mut room = [MaybeUninit::uninit(); MOST_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let parsed = request.parse_with_uninit_headers(head, &mut room).ok()?;
    let target = request.path.filter(|_| parsed.is_complete())?;
    let (headers, length) = fields(head, request.headers)?;
    Some(Request {
        head: Head {
            method: Method::from_bytes(request.method?.as_bytes()).ok()?,
            uri: Uri::from_maybe_shared(head.slice_ref(target.as_bytes())).ok()?,
            headers,
        },
        version: match request.version? {
            0 => Version::HTTP_10,
            _ => Version::HTTP_11,
        },
        framing: Framing::Length(length.unwrap_or(0)),
    })
}

pub(super) fn response(head: &Bytes, method: &Method) -> Option<Response> {
    let mut room = [MaybeUninit::uninit(); MOST_HEADERS];
    let mut response = httparse::Response::new(&mut []);
    let parsed = ParserConfig::default()
        .parse_response_with_uninit_headers(&mut response, head, &mut room)
        .ok()?;
    let status = StatusCode::from_u16(response.code?).ok()?;
    let has_body = !matches!(status.as_u16(), ..200 | 204 | 304)
        && !matches!(*method, Method::HEAD | Method::CONNECT);
    if !(parsed.is_complete() && has_body) {
        return None;
    }
    let (headers, length) = fields(head, response.headers)?;
    Some(Response {
        status,
        headers,
        framing: Framing::Length(length?),
    })
}

/// The headers, and the length that they give.
fn fields(head: &Bytes, fields: &[Header<'_>]) -> Option<(HeaderMap, Option<u64>)> {
    let mut headers = HeaderMap::with_capacity(fields.len());
    let mut length = None;
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).ok()?;
        if name == CONTENT_LENGTH {
            length = Some(decimal(field.value).filter(|_| length.is_none())?);
        } else if name == TRANSFER_ENCODING {
            return None;
        }
        let value = HeaderValue::from_maybe_shared(head.slice_ref(field.value)).ok()?;
        headers.append(name, value);
    }
    Some((headers, length))
}

const MOST_HEADERS: usize = 64;
