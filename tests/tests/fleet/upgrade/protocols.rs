//! A take-over under intercepted TLS and under HTTP/2.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::{Request, Response};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::runtime::Runtime;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weir_tests::{Network, PATIENCE, Pki, Scene, Weir};

use super::load::{Load, NO_CONTENT, assert_each_logged_once};
use super::ready;

#[test]
fn calls_and_streams_go_on_over_https_and_http2() {
    let (scene, pki) = (Arc::new(Scene::create()), Pki::create());
    let [_, state] = pki.options("");
    let origin = pki.path("origin.pem");
    let tls = format!("tls: {{intercept: [{HOST}], upstream_ca: ['{origin}']}}");
    let config = scene.file("weir.yaml", &format!("{tls}\ntimeouts: {{drain: 10m}}"));
    let start = || {
        let mut command = Weir::command(&scene.host);
        command.args(["run", "--log-format=json", &state, "--config", &config]);
        ready(command.args(["--cgroup", scene.cgroup.as_str()]))
    };
    let mut old = start();

    let (mut load, is_over) = (Load::default(), Arc::new(AtomicBool::new(false)));
    let mut streams = Vec::new();
    for way in WAYS {
        let listener = scene.listen(Network::SERVER_V4);
        let address = listener.local_addr().unwrap();
        serve(listener, way, acceptor(&pki, way), Arc::clone(&is_over));
        let client = || Client {
            scene: Arc::clone(&scene),
            connector: connector(&pki, way),
            connection: None,
            address,
            way,
        };
        let (mut pooled, calls) = (client(), runtime());
        load.add_client(way.name, move |path| {
            assert_eq!(calls.block_on(pooled.get(path)), "");
        });
        let (mut reader, path) = (client(), format!("/stream/{}", way.name));
        let own = path.clone();
        let thread = thread::spawn(move || runtime().block_on(reader.get(&own)));
        old.event_where("request", |event| event["http"]["path"] == path);
        streams.push((path, thread));
    }
    load.advance();

    let mut new = start();
    for way in WAYS {
        let prefix = format!("/{}/", way.name);
        new.event_where("response", |event| {
            event["http"]["path"].as_str().unwrap().starts_with(&prefix)
        });
    }
    // The old one has told its clients to leave, and has only the streams now.
    load.advance();
    is_over.store(true, Relaxed);
    let mut paths = Vec::new();
    for (path, thread) in streams {
        let body = thread.join().unwrap();
        let count = body.matches("data:").count();
        assert_eq!(body, String::from_iter((0..count).map(frame)));
        let event = old.event_where("response", |event| event["http"]["path"] == path);
        assert_eq!(event["frames"], count);
        paths.push(path);
    }
    assert!(old.wait().success());
    load.advance();
    paths.extend(load.finish());
    assert!(new.stop().success());
    assert_each_logged_once(&paths, &[old.log(), new.log()].concat());
}

#[derive(Clone, Copy)]
struct Way {
    name: &'static str,
    is_http2: bool,
    /// `None` without TLS.
    alpn: Option<&'static str>,
}

const WAYS: [Way; 3] = [
    Way {
        name: "https",
        is_http2: false,
        alpn: Some("http/1.1"),
    },
    Way {
        name: "h2",
        is_http2: true,
        alpn: Some("h2"),
    },
    Way {
        name: "h2c",
        is_http2: true,
        alpn: None,
    },
];

/// It keeps its connection until it is told to leave.
struct Client {
    scene: Arc<Scene>,
    address: SocketAddr,
    way: Way,
    connector: Option<TlsConnector>,
    connection: Option<Connection>,
}

enum Connection {
    Http1(BufReader<Stream>),
    Http2(SendRequest<Bytes>),
}

impl Client {
    /// Gives the response's body.
    async fn get(&mut self, path: &str) -> String {
        let got = async {
            match self.try_get(path).await {
                // HTTP/2 promises that such a request was not acted on, and clients send it again.
                Err(error)
                    if error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR) =>
                {
                    self.try_get(path).await
                }
                got => got,
            }
        };
        let got = tokio::time::timeout(PATIENCE, got).await;
        got.expect(path).expect(path)
    }

    async fn try_get(&mut self, path: &str) -> Result<String, h2::Error> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut body = String::new();
        match connection {
            Connection::Http1(mut stream) => {
                let request = format!("GET {path} HTTP/1.1\r\nhost: {HOST}\r\n\r\n");
                stream.write_all(request.as_bytes()).await.unwrap();
                if read_head(&mut stream).await.unwrap().contains("close") {
                    if path.starts_with(STREAM) {
                        stream.read_to_string(&mut body).await.unwrap();
                    }
                } else {
                    self.connection = Some(Connection::Http1(stream));
                }
            }
            Connection::Http2(sender) => {
                let mut sender = sender.ready().await?;
                let scheme = self.way.alpn.map_or("http", |_| "https");
                let request = Request::get(format!("{scheme}://{HOST}{path}")).body(());
                let response = sender.send_request(request.unwrap(), true)?.0;
                let mut stream = response.await?.into_body();
                while let Some(data) = stream.data().await {
                    let data = data.expect(path);
                    stream.flow_control().release_capacity(data.len())?;
                    body.push_str(str::from_utf8(&data).unwrap());
                }
                self.connection = Some(Connection::Http2(sender));
            }
        }
        Ok(body)
    }

    async fn connect(&self) -> Result<Connection, h2::Error> {
        let mut stream = register(self.scene.agent.connect(self.address).unwrap());
        if let Some(connector) = &self.connector {
            let handshake = connector.connect(HOST.try_into().unwrap(), stream);
            stream = Box::new(handshake.await.unwrap());
        }
        if !self.way.is_http2 {
            return Ok(Connection::Http1(BufReader::new(stream)));
        }
        let (sender, driver) = h2::client::handshake(stream).await?;
        tokio::spawn(driver);
        Ok(Connection::Http2(sender))
    }
}

/// Answers [`STREAM`] with frames until it `is_over`, and any other path with a 204.
fn serve(listener: TcpListener, way: Way, tls: Option<TlsAcceptor>, is_over: Arc<AtomicBool>) {
    let converse = async move |stream| {
        let mut stream = register(stream);
        if let Some(acceptor) = &tls {
            stream = Box::new(acceptor.accept(stream).await.unwrap());
        }
        match way.is_http2 {
            true => serve_http2(stream, &is_over).await,
            false => serve_http1(BufReader::new(stream), &is_over).await,
        }
    };
    thread::spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            let converse = converse.clone();
            thread::spawn(move || runtime().block_on(converse(stream)));
        }
    });
}

async fn serve_http1(mut stream: BufReader<Stream>, is_over: &AtomicBool) {
    while let Some(head) = read_head(&mut stream).await {
        if !head.contains(STREAM) {
            stream.write_all(NO_CONTENT).await.unwrap();
            continue;
        }
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";
        stream.write_all(head.as_bytes()).await.unwrap();
        for frame in frames(is_over) {
            stream.write_all(frame.as_bytes()).await.unwrap();
            tokio::time::sleep(PAUSE).await;
        }
        return stream.shutdown().await.unwrap();
    }
}

async fn serve_http2(stream: Stream, is_over: &Arc<AtomicBool>) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        if !request.uri().path().starts_with(STREAM) {
            let response = Response::builder().status(204).body(()).unwrap();
            respond.send_response(response, true).unwrap();
            continue;
        }
        let response = Response::builder().header("content-type", "text/event-stream");
        let body = respond.send_response(response.body(()).unwrap(), false);
        let (mut body, is_over) = (body.unwrap(), Arc::clone(is_over));
        tokio::spawn(async move {
            for frame in frames(&is_over) {
                body.send_data(frame.into(), false).unwrap();
                tokio::time::sleep(PAUSE).await;
            }
            body.send_data(Bytes::new(), true).unwrap();
        });
    }
}

fn frames(is_over: &AtomicBool) -> impl Iterator<Item = String> {
    (0..).take_while(|_| !is_over.load(Relaxed)).map(frame)
}

fn frame(number: usize) -> String {
    format!("data: {number}\n\n")
}

async fn read_head(stream: &mut BufReader<Stream>) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        (stream.read_line(&mut head).await.ok()).filter(|&count| count > 0)?;
    }
    Some(head)
}

/// It trusts only Weir.
fn connector(pki: &Pki, way: Way) -> Option<TlsConnector> {
    let mut roots = RootCertStore::empty();
    let root = CertificateDer::from_pem_slice(pki.weirs_ca().as_bytes());
    roots.add(root.unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots);
    let mut config = config.with_no_client_auth();
    config.alpn_protocols = vec![way.alpn?.into()];
    Some(Arc::new(config).into())
}

fn acceptor(pki: &Pki, way: Way) -> Option<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(pki.path("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(pki.path("server.key")).unwrap();
    let config = ServerConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth();
    let mut config = config.with_single_cert(vec![certificate], key).unwrap();
    config.alpn_protocols = vec![way.alpn?.into()];
    Some(Arc::new(config).into())
}

fn register(stream: std::net::TcpStream) -> Stream {
    stream.set_nonblocking(true).unwrap();
    stream.set_nodelay(true).unwrap();
    Box::new(tokio::net::TcpStream::from_std(stream).unwrap())
}

fn runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

type Stream = Box<dyn Duplex>;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

const HOST: &str = Pki::HOSTS[0];
const STREAM: &str = "/stream/";
const PAUSE: Duration = Duration::from_millis(10);
