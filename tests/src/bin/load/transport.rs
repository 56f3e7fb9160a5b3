//! What HTTP runs on: TCP, or TLS with one cipher, one key exchange and one kind of key.
//!
//! Both ends accept nothing else, so every proxy does the same cryptography on both its legs.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, CommonState, RootCertStore, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weir_tests::{Course, Protocol};

pub(crate) struct Transport {
    pub(crate) protocol: Protocol,
    tls: Option<(TlsConnector, TlsAcceptor)>,
}

impl Transport {
    pub(crate) fn new(protocol: Protocol, trust: Option<&Path>, identity: Option<&Path>) -> Self {
        let tls = protocol.alpn().map(|alpn| {
            (
                connector(alpn, trust.expect("TLS needs --trust")),
                acceptor(alpn, identity.expect("TLS needs --identity")),
            )
        });
        Self { protocol, tls }
    }

    pub(crate) async fn connect(&self, address: SocketAddr) -> io::Result<Stream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some((connector, _)) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let name = Course::HOST.try_into().expect("it is a name");
        let stream = Box::pin(connector.connect(name, stream)).await?;
        self.check(stream.get_ref().1);
        Ok(Box::new(stream))
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        let Some((_, acceptor)) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let stream = Box::pin(acceptor.accept(stream)).await?;
        self.check(stream.get_ref().1);
        Ok(Box::new(stream))
    }

    fn check(&self, connection: &CommonState) {
        assert_eq!(
            connection.alpn_protocol(),
            self.protocol.alpn().map(str::as_bytes),
            "the proxy speaks another protocol"
        );
    }
}

pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

fn connector(alpn: &str, trust: &Path) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    let root = CertificateDer::from_pem_file(trust).expect("read the CA");
    roots.add(root).expect("trust the CA");
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the cipher is one of TLS 1.3")
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![alpn.into()];
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
}

fn acceptor(alpn: &str, identity: &Path) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(identity).expect("read the certificate");
    let key = PrivateKeyDer::from_pem_file(identity).expect("read the key");
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the cipher is one of TLS 1.3")
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .expect("the key is the certificate's");
    config.alpn_protocols = vec![alpn.into()];
    config.send_tls13_tickets = 0;
    Arc::new(config).into()
}

fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    provider.kx_groups = vec![aws_lc_rs::kx_group::X25519];
    let schemes = &mut provider.signature_verification_algorithms.mapping;
    let p256 = schemes
        .iter()
        .find(|(scheme, _)| *scheme == SignatureScheme::ECDSA_NISTP256_SHA256);
    *schemes = std::slice::from_ref(p256.expect("the provider has P-256"));
    Arc::new(provider)
}
