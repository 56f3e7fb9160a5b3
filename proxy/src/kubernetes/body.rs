//! Parses an answer as it arrives.
//!
//! A pod may have a megabyte, of which Weir keeps a few hundred bytes. kube's own `request` holds a
//! whole list of them, twice over.

use std::io::{self, BufReader, Read};

use bytes::{Buf, Bytes};
use http::Request;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{self, Receiver};
use tokio::task::spawn_blocking;

pub(super) async fn fetch<T: DeserializeOwned + Send + 'static>(
    client: &Client,
    request: Request<Vec<u8>>,
) -> kube::Result<T> {
    let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
    if head.status.is_success() {
        return parse(body).await;
    }
    // A proxy on the way answers in words of its own.
    let status = parse(body)
        .await
        .ok()
        .filter(|it: &Status| !it.message.is_empty());
    let status = status.unwrap_or_else(|| Status::failure(&head.status.to_string(), ""));
    Err(kube::Error::Api(
        status.with_code(head.status.as_u16()).boxed(),
    ))
}

/// serde cannot wait for input, so it gets a thread. That ends if this is dropped.
async fn parse<T: DeserializeOwned + Send + 'static>(mut body: Body) -> kube::Result<T> {
    let (chunks, coming) = mpsc::channel(1);
    let reader = BufReader::new(Chunks {
        current: Bytes::new(),
        coming,
    });
    let parsed = spawn_blocking(move || serde_json::from_reader(reader));
    while let Some(frame) = body.frame().await.transpose()? {
        if chunks
            .send(frame.into_data().unwrap_or_default())
            .await
            .is_err()
        {
            break;
        }
    }
    drop(chunks);
    let parsed = (parsed.await).map_err(|error| kube::Error::Service(error.into()))?;
    parsed.map_err(kube::Error::SerdeError)
}

struct Chunks {
    current: Bytes,
    coming: Receiver<Bytes>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty()
            && let Some(next) = self.coming.blocking_recv()
        {
            self.current = next;
        }
        (&mut self.current).reader().read(buffer)
    }
}
