//! An HTTP/1.1 client that knows every byte that it should get.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::traffic::{self, Plan, READ};

pub(crate) struct Client {
    stream: BufReader<TcpStream>,
    /// What is left of the current chunk. A proxy may cut chunks as it likes.
    in_chunk: usize,
    line: Vec<u8>,
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr, buffer: usize) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream: BufReader::with_capacity(buffer, stream),
            in_chunk: 0,
            line: Vec::new(),
        })
    }

    pub(crate) async fn call(&mut self, call: &Call) -> io::Result<()> {
        self.stream.write_all(call.request.as_bytes()).await?;
        let head = read_head(&mut self.stream).await?;
        assert_eq!(
            head.length,
            call.result.len(),
            "a result's length was changed"
        );
        self.expect(call.result.as_bytes()).await
    }

    /// Asks for a stream, and reads its head.
    pub(crate) async fn open(&mut self, plan: Plan) -> io::Result<()> {
        let request = post(
            "/v1/chat/completions",
            &plan.header(),
            &traffic::prompt(plan.prompt),
        );
        self.stream.write_all(request.as_bytes()).await?;
        read_head(&mut self.stream).await.map(drop)
    }

    pub(crate) async fn frame(&mut self, mut frame: &[u8]) -> io::Result<()> {
        while !frame.is_empty() {
            if self.in_chunk == 0 {
                self.in_chunk = self.chunk_size().await?;
                assert!(
                    self.in_chunk > 0,
                    "a stream that was cut short ended cleanly"
                );
            }
            let (part, rest) = frame.split_at(self.in_chunk.min(frame.len()));
            self.expect(part).await?;
            self.in_chunk -= part.len();
            frame = rest;
        }
        Ok(())
    }

    pub(crate) async fn end(&mut self) -> io::Result<()> {
        assert_eq!(
            self.in_chunk + self.chunk_size().await?,
            0,
            "a stream has grown"
        );
        self.expect(b"\r\n").await
    }

    /// Reads a whole stream.
    pub(crate) async fn stream(
        &mut self,
        plan: Plan,
        mut on_frame: impl FnMut(),
    ) -> io::Result<()> {
        self.open(plan).await?;
        for frame in traffic::frames(plan.padding)
            .iter()
            .cycle()
            .take(plan.frames)
        {
            self.frame(frame).await?;
            on_frame();
        }
        if plan.linger == 0 {
            self.end().await
        } else {
            Ok(())
        }
    }

    pub(crate) async fn bulk(&mut self, mebibytes: u64) -> io::Result<()> {
        self.stream.write_u64(mebibytes).await?;
        let noise = traffic::noise();
        for _ in 0..mebibytes {
            self.expect(&noise).await?;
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

    async fn expect(&mut self, mut expected: &[u8]) -> io::Result<()> {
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

/// An MCP call, and its result.
pub(crate) struct Call {
    request: String,
    result: String,
}

impl Call {
    pub(crate) fn new() -> Self {
        let headers = "Mcp-Session-Id: 6b8755bfb25d4440\r\nMcp-Protocol-Version: 2025-11-25\r\n";
        Self {
            request: post("/mcp", headers, &traffic::call()),
            result: traffic::result(),
        }
    }
}

fn post(path: &str, headers: &str, body: &str) -> String {
    let usual = "Host: bench\r\nUser-Agent: load\r\nAccept: application/json, text/event-stream\r\nContent-Type: application/json";
    format!(
        "POST {path} HTTP/1.1\r\n{usual}\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

#[derive(Default)]
pub(crate) struct Head {
    pub(crate) length: usize,
    pub(crate) plan: Option<Plan>,
}

pub(crate) async fn read_head(stream: &mut BufReader<TcpStream>) -> io::Result<Head> {
    let (mut head, mut line) = (Head::default(), String::new());
    loop {
        line.clear();
        stream.read_line(&mut line).await?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        match line.split_once(": ") {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                head.length = value.parse().expect("a length is a number");
            }
            Some((name, value)) if name.eq_ignore_ascii_case("x-plan") => {
                head.plan = Plan::parse(value)
            }
            None if line.is_empty() => return Ok(head),
            None => assert!(
                line.starts_with("POST ") || line == "HTTP/1.1 200 OK",
                "{line}"
            ),
            Some(_) => {}
        }
    }
}
