//! The client against servers on loopback.

use std::fs;
use std::net::Ipv4Addr;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::listeners::Listening;

#[tokio::test]
async fn a_connection_is_kept_and_the_key_is_read_for_each_request() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("key");
    fs::write(&path, "first\n").unwrap();
    let (listener, url) = listen("http://127.0.0.1").await;
    let client = Client::new(url, None, Some(Key::from_file(path.clone()).unwrap()));
    let serve = async {
        let mut stream = listener.accept().await.unwrap().0;
        [answer(&mut stream, OK).await, answer(&mut stream, OK).await]
    };
    let call = async {
        assert_eq!(post(&client).await.unwrap().body.unwrap(), b"yes");
        fs::write(&path, "second").unwrap();
        post(&client).await.unwrap();
    };
    let ([first, second], ()) = tokio::join!(serve, call);
    assert!(first.starts_with("POST /v1 HTTP/1.1\r\n"), "{first}");
    assert!(
        first.contains("\r\nauthorization: Bearer first\r\n"),
        "{first}"
    );
    assert!(
        second.contains("\r\nauthorization: Bearer second\r\n"),
        "{second}"
    );

    fs::write(&path, "two words").unwrap();
    let error = post(&client).await.unwrap_err().to_string();
    assert_eq!(
        error,
        "cannot read the key: it is not one word of ASCII, under 16 KiB"
    );
}

#[tokio::test]
async fn a_kept_connection_that_closes_under_a_request_is_replaced() {
    let (listener, url) = listen("http://localhost").await;
    let client = Client::new(url, None, None);
    let serve = async {
        let mut stream = listener.accept().await.unwrap().0;
        answer(&mut stream, OK).await;
        answer(&mut stream, b"").await;
        drop(stream);
        answer(&mut listener.accept().await.unwrap().0, OK).await
    };
    let (_, replies) = tokio::join!(serve, async { [post(&client).await, post(&client).await] });
    assert_eq!(replies.map(|reply| reply.unwrap().status), [200; 2]);
}

#[tokio::test]
async fn a_body_is_bounded_and_one_that_breaks_off_is_an_error() {
    let (listener, url) = listen("http://127.0.0.1").await;
    let client = Client::new(url, None, None);
    let exchange = async |response: &[u8]| {
        let serve = async { answer(&mut listener.accept().await.unwrap().0, response).await };
        tokio::join!(post(&client), serve).0
    };
    let endless = [b"HTTP/1.1 200 OK\r\n\r\n", &[b' '; LARGEST_BODY + 1][..]].concat();
    assert_eq!(exchange(&endless).await.unwrap().body, None);
    let error = exchange(&OK[..OK.len() - 1]).await.unwrap_err().to_string();
    assert!(error.starts_with("the answer broke off"), "{error}");
    let error = exchange(b"SSH-2.0\r\n\r\n").await.unwrap_err().to_string();
    assert!(error.starts_with("no answer came"), "{error}");
}

#[tokio::test]
async fn a_call_that_is_given_up_closes_its_connection() {
    let (listener, url) = listen("http://127.0.0.1").await;
    let client = Client::new(url, None, None);
    let mut stream = tokio::select! {
        reply = post(&client) => panic!("{reply:?}"),
        stream = async {
            let mut stream = listener.accept().await.unwrap().0;
            answer(&mut stream, b"").await;
            stream
        } => stream,
    };
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn weirs_own_listener_is_not_called() {
    let (listener, url) = listen("http://localhost").await;
    let _own = Listening::on(listener.local_addr().unwrap());
    let error = post(&Client::new(url, None, None)).await.unwrap_err();
    assert_eq!(error.to_string(), "it is one of Weir's own listeners");
}

#[tokio::test]
async fn https_takes_only_a_trusted_certificate_for_the_name() {
    let directory = tempfile::tempdir().unwrap();
    let make = |file: &str| {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        fs::write(directory.path().join(file), made.cert.pem()).unwrap();
        made
    };
    let (own, _) = (make("own"), make("other"));
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    let server = ServerConfig::builder_with_provider(crate::tls::provider());
    let server = server
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let server = server.with_single_cert(vec![own.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(server.unwrap()));

    for (origin, trusted, is_taken) in [
        ("https://localhost", "own", true),
        ("https://localhost", "other", false),
        ("https://127.0.0.1", "own", false),
    ] {
        let (listener, url) = listen(origin).await;
        let tls = crate::tls::client_config(&[directory.path().join(trusted)], "ca");
        let client = Client::new(url, Some(tls.unwrap()), None);
        let serve = async {
            let stream = acceptor.accept(listener.accept().await.unwrap().0).await;
            Some(answer(&mut stream.ok()?, OK).await)
        };
        let (reply, request) = tokio::join!(post(&client), serve);
        assert_eq!(request.is_some(), is_taken);
        match reply {
            Ok(reply) => assert!(is_taken && reply.status == 200),
            Err(error) => assert!(
                !is_taken && error.to_string().starts_with("TLS failed"),
                "{error}"
            ),
        }
    }
}

pub(crate) async fn listen(origin: &str) -> (TcpListener, Uri) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, format!("{origin}:{port}/v1").parse().unwrap())
}

/// Reads a request, which it returns, and writes `response`.
pub(crate) async fn answer(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    response: &[u8],
) -> String {
    let (head, body) = exchange(stream, response).await;
    head + str::from_utf8(&body).unwrap()
}

/// Like [`answer`], with the head apart from a body that need not be text.
pub(crate) async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    response: &[u8],
) -> (String, Vec<u8>) {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).await.unwrap();
    stream.write_all(response).await.unwrap();
    stream.flush().await.unwrap();
    (head, body)
}

async fn post(client: &Client) -> io::Result<Reply> {
    client.post("{}".to_owned()).await
}

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nyes";
