//! Whatever is taken for a plain head means to hyper just what it is taken to mean.

use fastrand::Rng;

use super::*;
use crate::relay::http1::head::plain_length;

fn head(random: &mut Rng, first_lines: &[&str]) -> Bytes {
    const HEADERS: &[&str] = &[
        "Host: h",
        "X-MiXed:  a\tb ",
        "x-mixed:é",
        "Empty:",
        "Content-Length: 12",
        "Content-Length: 12",
        "content-length:007 ",
        "Content-Length: +1",
        "Content-Length: 1, 1",
        "Content-Length:",
        "Content-Length : 3",
        "Content-Length: 18446744073709551615",
        "Transfer-Encoding: chunked",
        "Upgrade: websocket",
        "Expect: 100-continue",
        " folded",
    ];
    let end = ["\r\n", "\n"][random.usize(..2)];
    let mut text = format!("{}{end}", random.choice(first_lines).unwrap());
    for _ in 0..random.usize(..4) {
        text += &format!("{}{end}", random.choice(HEADERS).unwrap());
    }
    let mut bytes = text.into_bytes();
    if random.bool() {
        let at = random.usize(..bytes.len() - end.len());
        bytes[at] = random.u8(b'\n' + 1..);
    }
    bytes.extend(end.bytes());
    bytes.into()
}

fn length(framing: &Framing) -> Option<u64> {
    match framing {
        Framing::Length(length) => Some(*length),
        _ => None,
    }
}

#[test]
fn hyper_agrees_on_requests() {
    const LINES: &[&str] = &[
        "POST /a?b=c HTTP/1.1",
        "\r\nGET http://h:1/ HTTP/1.0",
        "CONNECT h:443 HTTP/1.1",
        "OPTIONS * HTTP/1.1",
        "GET  / HTTP/1.1",
    ];
    let meaning = |Request {
                       head,
                       version,
                       framing,
                   }| {
        (
            head.method,
            head.uri,
            head.headers,
            version,
            length(&framing),
        )
    };
    let (random, mut compared) = (&mut Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let head = head(random, LINES);
        let general = general::request(head.clone()).map(meaning);
        if let (Some(length), Some((.., framed))) = (plain_length(&head), &general) {
            assert_eq!(Some(length), *framed, "{head:?}");
        }
        if let Some(plain) = plain::request(&head) {
            assert_eq!(Some(meaning(plain)), general, "{head:?}");
            compared += 1;
        }
    }
    assert!(compared > 3000, "{compared}");
}

#[test]
fn hyper_agrees_on_responses() {
    const LINES: &[&str] = &[
        "HTTP/1.1 200 OK",
        "HTTP/1.0 500",
        "HTTP/1.1 204 ",
        "HTTP/1.1 304 Same",
        "HTTP/1.1 101 Go",
    ];
    let methods = [Method::POST, Method::GET, Method::HEAD, Method::CONNECT];
    let meaning =
        |response: Response| (response.status, response.headers, length(&response.framing));
    let (random, mut compared) = (&mut Rng::with_seed(2), 0);
    for _ in 0..40_000 {
        let (head, method) = (head(random, LINES), random.choice(&methods).unwrap());
        if let Some(plain) = plain::response(&head, method) {
            let general = general::response(head.clone(), method);
            assert_eq!(Some(meaning(plain)), general.map(meaning), "{head:?}");
            compared += 1;
        }
    }
    assert!(compared > 250, "{compared}");
}
