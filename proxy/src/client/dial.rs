//! From a URL to a stream.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::during;
use crate::listeners;
use crate::resolve::Resolver;

pub(super) struct Dialer {
    pub(super) url: Uri,
    /// `None` for cleartext.
    tls: Option<TlsConnector>,
    resolver: Resolver,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Dialer {
    pub(super) fn new(url: Uri, tls: Option<Arc<ClientConfig>>) -> Self {
        Self {
            url,
            tls: tls.map(TlsConnector::from),
            resolver: Resolver::default(),
        }
    }

    pub(super) async fn open(&self) -> io::Result<Box<dyn Stream>> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let usual = if self.tls.is_some() { 443 } else { 80 };
        let port = self.url.port_u16().unwrap_or(usual);
        let addresses = self.resolver.resolve(host, port).await?;
        if addresses.iter().copied().any(listeners::is_own) {
            return Err(io::Error::other("it is one of Weir's own listeners"));
        }
        let stream = dial(&addresses).await.map_err(during("cannot connect"))?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream = tls.connect(name, stream).await;
        Ok(Box::new(stream.map_err(during("TLS failed"))?))
    }
}

/// Whether it is http or https, with a host, a port only if that is valid, and no user or password.
pub(crate) fn is_callable(url: &Uri) -> bool {
    let (Some(host), Some(authority)) = (url.host(), url.authority()) else {
        return false;
    };
    matches!(url.scheme_str(), Some("http" | "https"))
        && !host.is_empty()
        && (authority == host || url.port_u16().is_some())
        && !authority.as_str().contains('@')
}

async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, earlier) = addresses.split_last().ok_or(io::ErrorKind::NotFound)?;
    for address in earlier {
        if let Ok(Ok(stream)) = timeout(PATIENCE_WITH_ONE, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

/// So that an address which drops packets leaves time for the next.
const PATIENCE_WITH_ONE: Duration = Duration::from_secs(1);
