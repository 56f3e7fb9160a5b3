//! A client that knows every byte that it should get.

use std::io;

use crate::traffic::{self, Call, Frames, Plan, Request};
use crate::{http1, http2};

/// Has one request in flight at a time.
pub(crate) enum Client {
    Http1(http1::Client),
    Http2(http2::Client),
}

impl Client {
    pub(crate) async fn call(&mut self, call: &Call) -> io::Result<()> {
        let length = self.ask(&call.request).await?;
        assert_eq!(
            length,
            Some(call.result.len()),
            "a result's length was changed"
        );
        self.expect(&call.result).await?;
        self.end().await
    }

    /// Asks for a stream, and reads its head.
    pub(crate) async fn open(&mut self, plan: Plan) -> io::Result<()> {
        self.ask(&Request::stream(plan)).await.map(drop)
    }

    /// Reads a whole stream.
    pub(crate) async fn stream(
        &mut self,
        plan: Plan,
        mut on_frame: impl FnMut(),
    ) -> io::Result<()> {
        self.open(plan).await?;
        let frames = Frames::of(plan);
        for index in 0..plan.frames {
            self.expect(frames.get(index)).await?;
            on_frame();
        }
        if plan.linger == 0 {
            self.end().await
        } else {
            Ok(())
        }
    }

    pub(crate) async fn download(&mut self, mebibytes: usize) -> io::Result<()> {
        let length = self.ask(&Request::download(mebibytes)).await?;
        assert_eq!(length, Some(mebibytes << 20), "a file's length was changed");
        let noise = traffic::noise();
        for _ in 0..mebibytes {
            self.expect(&noise).await?;
        }
        self.end().await
    }

    /// Sends a request, reads the response's head, and gives the length that it states.
    async fn ask(&mut self, request: &Request) -> io::Result<Option<usize>> {
        match self {
            Self::Http1(client) => client.ask(request).await,
            Self::Http2(client) => client.ask(request).await,
        }
    }

    /// Reads the next bytes of the body, which must be these.
    async fn expect(&mut self, expected: &[u8]) -> io::Result<()> {
        match self {
            Self::Http1(client) => client.expect(expected).await,
            Self::Http2(client) => client.expect(expected).await,
        }
    }

    async fn end(&mut self) -> io::Result<()> {
        match self {
            Self::Http1(client) => client.end().await,
            Self::Http2(client) => client.end().await,
        }
    }
}
