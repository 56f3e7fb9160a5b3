//! The views of traffic that hooks get.

use http::{HeaderMap, Method, StatusCode, Uri};

/// A request, as the client sent it.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub(crate) method: &'a Method,
    pub(crate) uri: &'a Uri,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) body: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    /// The method, such as `POST`.
    pub fn method(&self) -> &'a str {
        self.method.as_str()
    }

    /// The path, still percent-encoded, without the query.
    pub fn path(&self) -> &'a str {
        self.uri.path()
    }

    /// The query, still percent-encoded. It may hold credentials.
    pub fn query(&self) -> Option<&'a str> {
        self.uri.query()
    }

    /// The first value of a header, if that is UTF-8. Case does not matter in `name`.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        header(self.headers, name)
    }

    /// The whole body, decompressed.
    ///
    /// `None` if there is none, no plugin needs it, or it could not be inspected.
    pub fn body(&self) -> Option<&'a [u8]> {
        self.body
    }
}

/// The head of a response, as upstream sent it.
#[derive(Clone, Copy, Debug)]
pub struct Response<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
}

impl<'a> Response<'a> {
    /// The status code.
    pub fn status(&self) -> u16 {
        self.status.as_u16()
    }

    /// The first value of a header, if that is UTF-8. Case does not matter in `name`.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        header(self.headers, name)
    }
}

/// One piece of a response, decompressed: an SSE frame, an element of a streamed JSON array, or a
/// whole body.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) event: Option<&'a [u8]>,
    pub(crate) id: Option<&'a [u8]>,
    pub(crate) streamed: bool,
    pub(crate) terminated: bool,
}

impl<'a> Message<'a> {
    pub(crate) fn whole(data: &'a [u8]) -> Self {
        Self {
            data,
            event: None,
            id: None,
            streamed: false,
            terminated: true,
        }
    }

    /// The payload: a frame's `data` lines joined by line feeds, or the body.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// A frame's `event` field.
    pub fn event(&self) -> Option<&'a str> {
        str::from_utf8(self.event?).ok()
    }

    /// A frame's own `id` field.
    pub fn id(&self) -> Option<&'a str> {
        str::from_utf8(self.id?).ok()
    }

    /// Whether this is part of a stream, rather than a whole body.
    pub fn is_streamed(&self) -> bool {
        self.streamed
    }

    /// False if the stream ended cleanly in the middle of this frame. The SSE standard discards
    /// such a frame, but lenient clients act on it.
    pub fn is_terminated(&self) -> bool {
        self.terminated
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}
