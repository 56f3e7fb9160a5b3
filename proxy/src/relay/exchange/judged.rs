//! A stream whose frames pass only once they have been judged.

use std::future::pending;

use bytes::Bytes;
use tokio::task::yield_now;

use super::coding::Decoder;
use super::frames::{BLOCKS_A_TURN, Frames, View};
use super::whole::kind_of;
use super::{Following, Pipe, Side, Stop, Transit};
use crate::budget::Buffer;
use crate::pipeline::{Bodies, Denial, Inbox};
use crate::session::Uninspected;
use crate::sse::Splitter;

/// Holds back part of a frame, and all frames from the start of a tool call until it is whole.
pub(super) struct Judged<'j, 'a, P> {
    transit: &'a Transit<'a>,
    frames: &'j mut Frames<'a>,
    pipe: &'j mut P,
    held: Buffer,
    /// How much of that is held for a tool call. The rest is part of one frame.
    for_call: usize,
    /// Frames of Weir's own can be sent: the client gets the stream plain, and with no length.
    can_speak: bool,
    /// The client has been sent no part of a line.
    is_at_line_start: bool,
    /// The last byte that it has been sent, other than white space.
    last_mark: Option<u8>,
}

impl<'j, 'a, P: Pipe> Judged<'j, 'a, P> {
    pub(super) fn new(
        transit: &'a Transit<'a>,
        frames: &'j mut Frames<'a>,
        pipe: &'j mut P,
    ) -> Self {
        Self {
            transit,
            frames,
            pipe,
            held: Buffer::new(&transit.link.shares.memory),
            for_call: 0,
            can_speak: false,
            is_at_line_start: true,
            last_mark: None,
        }
    }

    /// Passes on the body, of which `read` has been read already.
    pub(super) async fn carry(mut self, read: Vec<Bytes>, has_length: bool) -> Result<(), Stop> {
        let is_open = !has_length && matches!(self.frames.view, View::Plain);
        let is_empty = read.is_empty() && self.pipe.is_read();
        let reframes = !is_open
            && !is_empty
            && !matches!(self.frames.view, View::Lost)
            && self.transit.chain.has_voice();
        self.can_speak = is_open || reframes;
        let (following, decoder) = match reframes {
            true => (Following::Reframed, self.frames.take_decoder()),
            false => (Following::Released, None),
        };
        self.pipe.start(following).await?;
        match self.pass_all(read, decoder).await {
            Err(Stop::Denied(denial)) => self.end_with(denial).await,
            passed => passed.map(|()| self.pipe.finish()),
        }
    }

    async fn pass_all(
        &mut self,
        read: Vec<Bytes>,
        mut decoder: Option<Box<Decoder>>,
    ) -> Result<(), Stop> {
        let (mut read, mut inbox) = (read.into_iter(), None);
        loop {
            if let Some(opened) = self.transit.chain.take_inbox() {
                inbox = self.can_speak.then_some(opened);
            }
            let data = match read.next() {
                Some(data) => Some(data),
                None => self.listen(&mut inbox).await?,
            };
            match (data, &mut decoder, &self.frames.view) {
                (None, ..) => break,
                (Some(data), Some(decoder), _) => self.pass_decoded(decoder, &data).await?,
                (Some(data), None, View::Plain) => self.pass_plain(data).await?,
                (Some(data), None, _) => self.pass_coded(data).await?,
            }
        }
        self.frames.finish().await?;
        self.release(Bytes::new(), 0).await
    }

    /// Reads on, and meanwhile sends the frames that other exchanges leave for this stream.
    async fn listen(&mut self, inbox: &mut Option<Inbox>) -> Result<Option<Bytes>, Stop> {
        loop {
            let left = async {
                match inbox.as_mut().filter(|_| self.is_at_line_start) {
                    Some(inbox) => inbox.recv().await,
                    None => pending().await,
                }
            };
            let frames = tokio::select! {
                biased;
                Some(frames) = left => frames,
                read = self.transit.listen(Side::Response, self.pipe) => return read,
            };
            self.say(frames).await?;
        }
    }

    async fn pass_decoded(&mut self, decoder: &mut Decoder, mut data: &[u8]) -> Result<(), Stop> {
        for blocks in 1.. {
            match decoder.next(&mut data) {
                Ok(Some(block)) => self.pass_plain(Bytes::copy_from_slice(block)).await?,
                Ok(None) => break,
                Err(reason) => {
                    self.miss(reason)?;
                    return Err(Stop::Broken);
                }
            }
            if blocks % BLOCKS_A_TURN == 0 {
                yield_now().await;
            }
        }
        Ok(())
    }

    /// Judges and releases frames one by one.
    async fn pass_plain(&mut self, mut data: Bytes) -> Result<(), Stop> {
        let chain = &self.transit.chain;
        // Clients that expect JSON read it whatever its type, and here it would be no frame.
        if self.last_mark.is_none()
            && self.held.is_empty()
            && kind_of(&data) == Some(Bodies::Json)
            && matches!(self.frames.splitter, Splitter::Events(_))
            && chain.has_voice()
        {
            self.miss(Uninspected::Malformed)?;
        }
        loop {
            let mut rest = &data[..];
            let Some(found) = self.frames.splitter.next(&mut rest) else {
                return self.pass_rest(data).await;
            };
            let judged = match self.frames.dispatcher.dispatch(found)? {
                Some(judging) => judging.await.map(drop),
                None => Ok(()),
            };
            if let (Ok(frame), Ok(())) = (found, &judged) {
                chain.passes(frame.data);
            }
            let judged = judged.and_then(|()| self.frames.check_lines());
            let frame = data.split_to(data.len() - rest.len());
            match judged {
                Ok(()) if chain.holds_call() => self.hold_for_call(&frame)?,
                Ok(()) => self.release(frame, 1).await?,
                Err(denial) => {
                    let substitute = self.can_speak.then(|| chain.substitute(&denial));
                    let frames = substitute.flatten().ok_or(denial)?;
                    self.held.clear();
                    self.say(frames).await?;
                }
            }
        }
    }

    /// Compressed frames cannot be told apart on the wire, so these go read by read.
    async fn pass_coded(&mut self, data: Bytes) -> Result<(), Stop> {
        if self.frames.scan(&data).await? > 0 {
            // The frame that the held reads ended in has now been judged.
            self.release(Bytes::new(), 0).await?;
        }
        self.pass_rest(data).await
    }

    /// Deals with bytes that end no frame.
    async fn pass_rest(&mut self, data: Bytes) -> Result<(), Stop> {
        self.frames.check_lines()?;
        if self.frames.splitter.is_mid_frame() && !matches!(self.frames.view, View::Lost) {
            // Twice the limit on a frame's fields leaves room for the names, line ends and comments.
            let limit = self.transit.settings().limits.frame.saturating_mul(2);
            match self.hold(&data, limit.saturating_add(self.for_call)) {
                Ok(()) => return Ok(()),
                Err(reason) => self.miss(reason)?,
            }
        } else if self.for_call > 0 {
            return Ok(self.hold_for_call(&data)?);
        }
        self.release(data, 0).await
    }

    /// A call is held only for an enforcer, so what cannot be held is refused.
    fn hold_for_call(&mut self, data: &[u8]) -> Result<(), Denial> {
        let held = self.hold(data, self.transit.settings().limits.body);
        self.for_call = self.held.len();
        held.or_else(|reason| self.miss(reason))
    }

    fn hold(&mut self, data: &[u8], limit: usize) -> Result<(), Uninspected> {
        if self.held.len() + data.len() > limit {
            return Err(Uninspected::TooLarge);
        }
        Ok(self.held.extend(data)?)
    }

    /// Sends what was held and then `data`, which complete this many events.
    async fn release(&mut self, data: Bytes, events: usize) -> Result<(), Stop> {
        if !self.held.is_empty() {
            let empty = Buffer::new(&self.transit.link.shares.memory);
            let held = std::mem::replace(&mut self.held, empty);
            self.for_call = 0;
            self.send(Bytes::from_owner(held)).await?;
        }
        self.send(data).await?;
        self.pipe.write(Bytes::new(), events);
        Ok(())
    }

    /// Gives the stream the ending that its protocol has for an error. Without one it is cut.
    async fn end_with(mut self, denial: Box<Denial>) -> Result<(), Stop> {
        self.held.clear();
        let chain = &self.transit.chain;
        if !self.can_speak || !chain.has_voice() {
            return Err(Stop::Denied(denial));
        }
        if let Splitter::Elements(_) = self.frames.splitter {
            let before = match self.last_mark {
                None => "[",
                Some(b'[' | b',') => "",
                Some(_) => ",",
            };
            let error = chain.notice(&denial).body;
            self.send(format!("{before}{error}]").into()).await?;
        } else {
            let frames = chain.last_frames(&denial);
            self.say(frames.ok_or(Stop::Denied(denial))?).await?;
        }
        self.pipe.finish_early().await;
        Ok(())
    }

    /// Sends frames of Weir's own. The client may have had the start of a comment.
    async fn say(&mut self, mut frames: String) -> Result<(), Stop> {
        if !self.is_at_line_start {
            frames.insert(0, '\n');
        }
        self.send(frames.into()).await
    }

    async fn send(&mut self, data: Bytes) -> Result<(), Stop> {
        if let Some(last) = data.last() {
            self.is_at_line_start = matches!(last, b'\n' | b'\r');
        }
        self.last_mark = data.trim_ascii_end().last().copied().or(self.last_mark);
        self.pipe.release(data).await
    }

    fn miss(&self, reason: Uninspected) -> Result<(), Denial> {
        self.transit.chain.cannot_inspect(Bodies::Json, reason)
    }
}
