//! A tool server, a model and a source of bulk, all on one port.

use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::client::read_head;
use crate::traffic::{self, Plan, READ, WRITTEN};

pub(crate) async fn serve(listener: std::net::TcpListener) {
    let listener = TcpListener::from_std(listener).expect("register the listener");
    let result = traffic::result();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}",
        result.len()
    );
    let mcp = Rc::new((
        traffic::call(),
        format!("{head}\r\nMcp-Session-Id: 6b8755bfb25d4440\r\n\r\n{result}"),
    ));
    loop {
        let (stream, _) = listener.accept().await.expect("accept");
        // A client that fails says so itself.
        spawn_local(converse(BufReader::new(stream), mcp.clone()));
    }
}

async fn converse(mut stream: BufReader<TcpStream>, mcp: Rc<(String, String)>) -> io::Result<()> {
    if stream.fill_buf().await?.first() == Some(&0) {
        let (mebibytes, noise) = (stream.read_u64().await?, traffic::noise());
        for _ in 0..mebibytes {
            stream.write_all(&noise).await?;
        }
        return Ok(());
    }
    loop {
        let head = read_head(&mut stream).await?;
        let mut body = vec![0; head.length];
        stream.read_exact(&mut body).await?;
        match head.plan {
            None => {
                assert!(body == mcp.0.as_bytes(), "a call was changed");
                stream.write_all(mcp.1.as_bytes()).await?;
            }
            Some(plan) => {
                assert!(
                    body == traffic::prompt(plan.prompt).as_bytes(),
                    "a prompt was changed"
                );
                drop(body);
                reply(stream.get_mut(), plan).await?;
            }
        }
    }
}

async fn reply(stream: &mut TcpStream, plan: Plan) -> io::Result<()> {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).await?;
    let frames = traffic::frames(plan.padding);
    let mut pace = (plan.every > 0).then(|| interval(Duration::from_micros(plan.every as u64)));
    pace.iter_mut()
        .for_each(|pace| pace.set_missed_tick_behavior(MissedTickBehavior::Skip));
    for first in (0..plan.frames).step_by(plan.burst) {
        if let Some(pace) = &mut pace {
            pace.tick().await;
            WRITTEN.with_borrow_mut(|written| {
                written
                    .entry(plan.id)
                    .or_default()
                    .push_back(Instant::now())
            });
        }
        let mut bytes = Vec::with_capacity(plan.burst * (frames[0].len() + 20));
        for index in first..plan.frames.min(first + plan.burst) {
            let frame = &frames[index % frames.len()];
            write!(bytes, "{:x}\r\n", frame.len())?;
            bytes.extend_from_slice(frame);
            bytes.extend_from_slice(b"\r\n");
        }
        if plan.piece == 0 {
            stream.write_all(&bytes).await?;
            continue;
        }
        for piece in bytes.chunks(plan.piece) {
            let read = READ.with(Rc::clone);
            let read = read.notified();
            stream.write_all(piece).await?;
            read.await;
        }
    }
    if plan.linger > 0 {
        sleep(Duration::from_secs(plan.linger as u64)).await;
    }
    stream.write_all(b"0\r\n\r\n").await
}
