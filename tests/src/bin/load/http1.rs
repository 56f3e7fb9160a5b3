//! Both ends of HTTP/1.1, and of the bulk transfer that shares its port and is not HTTP.

use std::io::{self, ErrorKind, Write};

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use weir_tests::Course;

use crate::server::{self, Respond};
use crate::traffic::{self, Call, Headers, Plan, READ, Request};
use crate::transport::Stream;

pub(crate) struct Client {
    stream: BufReader<Stream>,
    /// What is left of the current chunk, if the body has chunks. A proxy may cut them as it likes.
    in_chunk: Option<usize>,
    line: Vec<u8>,
}

impl Client {
    pub(crate) fn new(stream: Stream, buffer: usize) -> Self {
        Self {
            stream: BufReader::with_capacity(buffer, stream),
            in_chunk: None,
            line: Vec::new(),
        }
    }

    pub(crate) async fn ask(&mut self, request: &Request) -> io::Result<Option<usize>> {
        let Request {
            method,
            path,
            headers,
            body,
        } = request;
        let mut bytes = Vec::with_capacity(HEAD + body.len());
        write!(
            bytes,
            "{method} {path} HTTP/1.1\r\nHost: {}\r\n",
            Course::HOST
        )?;
        end_head(&mut bytes, headers, Some(body.len()))?;
        bytes.extend_from_slice(body);
        send(&mut self.stream, &bytes).await?;
        let length = read_head(&mut self.stream).await?.length;
        self.in_chunk = length.is_none().then_some(0);
        Ok(length)
    }

    pub(crate) async fn expect(&mut self, mut expected: &[u8]) -> io::Result<()> {
        let Some(mut in_chunk) = self.in_chunk else {
            return self.expect_raw(expected).await;
        };
        while !expected.is_empty() {
            if in_chunk == 0 {
                in_chunk = self.chunk_size().await?;
                assert!(in_chunk > 0, "a stream that was cut short ended cleanly");
            }
            let (part, rest) = expected.split_at(in_chunk.min(expected.len()));
            self.expect_raw(part).await?;
            in_chunk -= part.len();
            expected = rest;
        }
        self.in_chunk = Some(in_chunk);
        Ok(())
    }

    pub(crate) async fn end(&mut self) -> io::Result<()> {
        let Some(in_chunk) = self.in_chunk else {
            return Ok(());
        };
        assert_eq!(in_chunk + self.chunk_size().await?, 0, "a stream has grown");
        self.expect_raw(b"\r\n").await
    }

    pub(crate) async fn bulk(&mut self, mebibytes: u64) -> io::Result<()> {
        self.stream.write_u64(mebibytes).await?;
        let noise = traffic::noise();
        for _ in 0..mebibytes {
            self.expect_raw(&noise).await?;
        }
        assert_eq!(self.stream.read(&mut [0]).await?, 0, "bulk has grown");
        Ok(())
    }

    /// Skips the line end that closes a chunk, which a proxy may send only with the next.
    async fn chunk_size(&mut self) -> io::Result<usize> {
        loop {
            self.line.clear();
            self.stream.read_until(b'\n', &mut self.line).await?;
            let line = self
                .line
                .strip_suffix(b"\r\n")
                .ok_or(ErrorKind::UnexpectedEof)?;
            if !line.is_empty() {
                let size = str::from_utf8(line)
                    .ok()
                    .and_then(|line| usize::from_str_radix(line, 16).ok());
                return Ok(size.expect("a chunk begins with its size"));
            }
        }
    }

    async fn expect_raw(&mut self, mut expected: &[u8]) -> io::Result<()> {
        while !expected.is_empty() {
            let is_read = self.stream.buffer().is_empty();
            let bytes = self.stream.fill_buf().await?;
            let count = bytes.len().min(expected.len());
            if count == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            assert!(bytes[..count] == expected[..count], "a body was changed");
            expected = &expected[count..];
            self.stream.consume(count);
            if is_read || self.stream.buffer().len() <= 2 {
                READ.with(|read| read.notify_waiters());
            }
        }
        Ok(())
    }
}

pub(crate) async fn serve(stream: Stream, call: &Call) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    if stream.fill_buf().await?.first() == Some(&0) {
        let (mebibytes, noise) = (stream.read_u64().await?, traffic::noise());
        for _ in 0..mebibytes {
            send(&mut stream, &noise).await?;
        }
        return Ok(());
    }
    loop {
        let head = read_head(&mut stream).await?;
        let mut body = vec![0; head.length.unwrap_or(0)];
        stream.read_exact(&mut body).await?;
        server::answer(Responder(&mut stream), head.plan, body, call).await?;
    }
}

struct Responder<'a>(&'a mut BufReader<Stream>);

impl Respond for Responder<'_> {
    async fn whole(self, headers: &Headers, body: &Bytes, times: usize) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(HEAD + body.len());
        bytes.extend_from_slice(OK);
        end_head(&mut bytes, headers, Some(body.len() * times))?;
        bytes.extend_from_slice(body);
        send(self.0, &bytes).await?;
        for _ in 1..times {
            send(self.0, body).await?;
        }
        Ok(())
    }

    async fn begin(&mut self, headers: &Headers) -> io::Result<()> {
        let mut bytes = OK.to_vec();
        end_head(&mut bytes, headers, None)?;
        send(self.0, &bytes).await
    }

    fn encode(frame: &[u8], bytes: &mut Vec<u8>) -> io::Result<()> {
        write!(bytes, "{:x}\r\n", frame.len())?;
        bytes.extend_from_slice(frame);
        bytes.extend_from_slice(b"\r\n");
        Ok(())
    }

    async fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        send(self.0, &bytes).await
    }

    async fn end(self) -> io::Result<()> {
        send(self.0, b"0\r\n\r\n").await
    }
}

/// TLS holds back what the socket has no room for, until it is flushed.
async fn send(stream: &mut BufReader<Stream>, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

fn end_head(bytes: &mut Vec<u8>, headers: &Headers, length: Option<usize>) -> io::Result<()> {
    for (name, value) in headers {
        write!(bytes, "{name}: {value}\r\n")?;
    }
    match length {
        Some(length) => write!(bytes, "Content-Length: {length}\r\n\r\n"),
        None => write!(bytes, "Transfer-Encoding: chunked\r\n\r\n"),
    }
}

#[derive(Default)]
struct Head {
    length: Option<usize>,
    plan: Option<Plan>,
}

async fn read_head(stream: &mut BufReader<Stream>) -> io::Result<Head> {
    let (mut head, mut line) = (Head::default(), String::new());
    loop {
        line.clear();
        stream.read_line(&mut line).await?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        match line.split_once(": ") {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                head.length = Some(value.parse().expect("a length is a number"));
            }
            Some((name, value)) if name.eq_ignore_ascii_case(Plan::HEADER) => {
                head.plan = Plan::parse(value)
            }
            None if line.is_empty() => return Ok(head),
            None => assert!(
                line.ends_with(" HTTP/1.1") || line == "HTTP/1.1 200 OK",
                "{line}"
            ),
            Some(_) => {}
        }
    }
}

const OK: &[u8] = b"HTTP/1.1 200 OK\r\n";

/// Room for any head.
const HEAD: usize = 512;
