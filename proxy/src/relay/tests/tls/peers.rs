//! Clients and servers that speak TLS, and the CA that certifies the servers.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_local;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::limits::Limits;
use crate::pipeline::Mode;
use crate::relay::tests::{Peer, Rig, Warden};
use crate::relay::wire::reset_on_close;
use crate::tls::{Interception, provider};

pub(super) type Stream = TlsStream<tokio::net::TcpStream>;

pub(super) const HOST: &str = "api.example.com";

/// A rig that intercepts, and the configs that its next client and server will have.
pub(in crate::relay::tests) struct Scene {
    pub(in crate::relay::tests) rig: Rig,
    pub(super) client: ClientConfig,
    pub(super) server: ServerConfig,
    /// What the client asks for.
    pub(super) name: &'static str,
    /// Weir trusts it for upstreams.
    pub(super) public: Ca,
    weir: CertificateDer<'static>,
}

impl Scene {
    /// [`HOST`] is listed, its server has a good certificate, and its client trusts Weir alone.
    pub(in crate::relay::tests) fn new() -> Self {
        Self::listing(&["*.example.com"], &["bypassed.example.com"])
    }

    pub(super) fn listing(intercept: &[&str], bypass: &[&str]) -> Self {
        Self::around(Rig::intercepting, intercept, bypass)
    }

    fn around(start: impl Fn(Interception) -> Rig, intercept: &[&str], bypass: &[&str]) -> Self {
        let public = Ca::new();
        let tls = Interception::for_test(intercept, bypass, &[public.certificate()]);
        let weir = CertificateDer::from_pem_slice(tls.authority.certificate().as_bytes()).unwrap();
        Self {
            rig: start(tls),
            client: trusting(&weir, rustls::DEFAULT_VERSIONS),
            server: public.server(params(HOST)),
            name: HOST,
            public,
            weir,
        }
    }

    /// Like [`new`](Self::new), with an enforcer.
    pub(super) fn enforcing(warden: &Warden) -> Self {
        let start = |tls| Rig::start(warden.pipeline(Mode::Enforce), Limits::default(), Some(tls));
        Self::around(start, &["*.example.com"], &[])
    }

    /// Both legs will be TLS 1.2.
    pub(super) fn make_old(&mut self) {
        let old = &[&rustls::version::TLS12];
        self.client = trusting(&self.weir, old);
        self.server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(old)
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(self.server.cert_resolver.clone());
    }

    pub(super) fn ask_for_client_certificate(
        &mut self,
        version: &'static SupportedProtocolVersion,
        is_required: bool,
    ) {
        let roots = roots(&self.public.certificate()).into();
        let mut verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
        if !is_required {
            verifier = verifier.allow_unauthenticated();
        }
        self.server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_cert_resolver(self.server.cert_resolver.clone());
    }

    /// The client trusts the servers' CA, and not Weir's.
    pub(super) fn distrust_weir(&mut self) {
        self.client = trusting(&self.public.certificate(), rustls::DEFAULT_VERSIONS);
    }

    pub(super) async fn shake_hands(&self) -> (io::Result<Stream>, io::Result<Stream>) {
        self.shake_hands_on(self.rig.connect().await).await
    }

    pub(super) async fn shake_hands_on(
        &self,
        (client, server): (Peer, Peer),
    ) -> (io::Result<Stream>, io::Result<Stream>) {
        let name = ServerName::try_from(self.name).unwrap();
        let client = TlsConnector::from(Arc::new(self.client.clone())).connect(name, client.0);
        let server = TlsAcceptor::from(Arc::new(self.server.clone())).accept(server.0);
        let (client, server) = tokio::join!(client, server);
        (client.map(Into::into), server.map(Into::into))
    }

    pub(super) async fn streams(&self) -> (Stream, Stream) {
        let (client, server) = self.shake_hands().await;
        (client.unwrap(), server.unwrap())
    }

    /// Peers that are scripted in plain text, and speak TLS to the relay.
    pub(in crate::relay::tests) async fn connect(&self) -> (Peer, Peer) {
        let (client, server) = self.streams().await;
        (scripted(client), scripted(server))
    }
}

pub(super) struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    pub(super) fn new() -> Self {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("Test CA {}", fastrand::u64(..));
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, key).unwrap())
    }

    fn certificate(&self) -> CertificateDer<'static> {
        self.0.der().clone()
    }

    pub(super) fn server(&self, params: CertificateParams) -> ServerConfig {
        let key = KeyPair::generate().unwrap();
        let chain = vec![params.signed_by(&key, &self.0).unwrap().into()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        builder.with_single_cert(chain, key).unwrap()
    }
}

pub(super) fn params(name: &str) -> CertificateParams {
    CertificateParams::new([name.to_owned()]).unwrap()
}

fn trusting(
    ca: &CertificateDer<'static>,
    versions: &[&'static SupportedProtocolVersion],
) -> ClientConfig {
    ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .unwrap()
        .with_root_certificates(roots(ca))
        .with_no_client_auth()
}

fn roots(ca: &CertificateDer<'static>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(ca.clone()).unwrap();
    roots
}

/// The peer's FIN becomes `close_notify` and back, and any other end becomes a reset.
pub(super) fn scripted(mut stream: Stream) -> Peer {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut far = Peer::new(listener.accept().unwrap().0).0;
    for socket in [&far, stream.get_ref().0] {
        // What is being paced would be lost to a reset.
        let _ = socket2::SockRef::from(socket).set_tcp_congestion(b"reno");
    }
    spawn_local(async move {
        let (from_plain, to_plain) = far.split();
        let (from_tls, to_tls) = tokio::io::split(&mut stream);
        if tokio::try_join!(pump(from_plain, to_tls), pump(from_tls, to_plain)).is_err() {
            reset_on_close(&far);
            reset_on_close(stream.get_ref().0);
        }
    });
    Peer::new(near)
}

async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut from, &mut to).await?;
    // The other direction reports a peer that has gone, after what that peer had sent.
    let _ = to.shutdown().await;
    Ok(())
}
