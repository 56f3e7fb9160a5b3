//! Compressed bodies pass as they are, and plugins read a copy.

use std::io::Write;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};

use super::*;
use crate::limits::Limits;

#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Each piece compressed and flushed, and then the end of the stream.
pub(super) fn compress(coding: &str, pieces: &[&str]) -> Vec<Vec<u8>> {
    let (output, level) = (Output::default(), Compression::default());
    let take = || std::mem::take(&mut *output.0.lock().unwrap());
    let mut encoder: Box<dyn Write> = match coding {
        "gzip" => Box::new(GzEncoder::new(output.clone(), level)),
        "deflate" => Box::new(ZlibEncoder::new(output.clone(), level)),
        "Deflate" => Box::new(DeflateEncoder::new(output.clone(), level)),
        "br" => Box::new(brotli::CompressorWriter::new(output.clone(), 4096, 2, 22)),
        _ => Box::new(zstd::Encoder::new(output.clone(), 1).unwrap().auto_finish()),
    };
    let mut compressed = Vec::new();
    for piece in pieces {
        encoder
            .write_all(piece.as_bytes())
            .and_then(|()| encoder.flush())
            .unwrap();
        compressed.push(take());
    }
    drop(encoder);
    compressed.push(take());
    compressed
}

/// `Deflate` stands for the bare format that some servers send.
const CODINGS: [&str; 5] = ["gzip", "deflate", "Deflate", "br", "zstd"];

pub(super) fn coded(head: &str, coding: &str) -> String {
    head.replacen("\r\n", &format!("\r\nContent-Encoding: {coding}\r\n"), 1)
}

fn with_body(head: String, coding: &str, body: &[u8]) -> Vec<u8> {
    let head = coded(&head, coding).replace("Length: 0", &format!("Length: {}", body.len()));
    [head.as_bytes(), body].concat()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s6_each_flushed_frame_is_dispatched_as_it_passes() {
    let large = format!("data: {}\n\n", "x".repeat(3 << 20));
    for (coding, cut) in CODINGS
        .into_iter()
        .flat_map(|coding| [(coding, 7), (coding, 1 << 20)])
    {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, GET).await;
        server.pass(&mut client, coded(SSE, coding)).await;
        rig.probe.seen();
        let expected: [&[&str]; 4] = [&["frame 1"], &["frame 3145728 bytes"], &["frame 2"], &[]];
        for (piece, expected) in compress(coding, &["data: 1\n\n", &large, "data: 2\n\n"])
            .iter()
            .zip(expected)
        {
            for part in piece.chunks(cut) {
                server.pass(&mut client, chunk(part)).await;
            }
            settle().await;
            assert_eq!(rig.probe.seen(), expected, "{coding}");
        }
        server.pass(&mut client, LAST_CHUNK).await;
        assert!(
            rig.event("response").await["uninspected"].is_null(),
            "{coding}"
        );
        assert_eq!(rig.memory_held(), 0);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s6_requests_and_buffered_responses_are_decoded() {
    let two_members = [compress("gzip", &["[1"]), compress("gzip", &["]"])].concat();
    let bodies = CODINGS.map(|coding| (coding, compress(coding, &["[1]"])));
    for (coding, body) in bodies.into_iter().chain([("gzip", two_members)]) {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client
            .pass(&mut server, with_body(post(""), coding, &body.concat()))
            .await;
        server
            .pass(&mut client, with_body(json(""), coding, &body.concat()))
            .await;
        assert_eq!(
            rig.probe.seen(),
            ["request [1]", "body [1]", "finish complete"],
            "{coding}"
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_cannot_be_decoded_is_relayed_and_marked() {
    let bomb = compress("zstd", &[&" ".repeat(40 << 20), "data: 1\n\n"]).concat();
    let cases = [
        ("zstd", &bomb[..], "too_large"),
        ("gzip", b"not gzip", "malformed"),
        ("br", &[0xFF; 9], "malformed"),
        ("compress", b"?", "unknown_coding"),
        ("gzip, br", b"?", "unknown_coding"),
    ];
    for (coding, body, reason) in cases {
        for head in [
            json(""),
            json("").replace("application/json", "text/event-stream"),
        ] {
            let rig = Rig::limited(Limits {
                body: 1 << 20,
                ..Limits::default()
            });
            let (mut client, mut server) = rig.connect().await;
            client.pass(&mut server, post("")).await;
            server
                .pass(&mut client, with_body(head, coding, body))
                .await;
            assert_eq!(
                rig.event("response").await["uninspected"],
                reason,
                "{coding}"
            );
            assert_eq!(rig.probe.seen(), ["request", "finish complete"]);
        }
    }
}
