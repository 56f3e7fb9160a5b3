//! A body that plugins get frame by frame.

use std::ops::Range;

use bytes::Bytes;
use tokio::task::yield_now;

use super::coding::{Coding, Decoder};
use super::judged::Judged;
use super::{Following, Pipe, Side, Stop, Transit};
use crate::pipeline::{Bodies, Denial, EVERY_STAGE, Judging, Message};
use crate::session::Uninspected;
use crate::sse::{Found, Splitter};

/// Splits a body as it passes.
pub(super) struct Frames<'a> {
    pub(super) splitter: Splitter,
    pub(super) dispatcher: Dispatcher<'a>,
    pub(super) view: View,
}

/// How the splitter gets to see the body.
pub(super) enum View {
    Plain,
    Decoded(Box<Decoder>),
    Lost,
}

impl<'a> Frames<'a> {
    pub(super) fn events(transit: &'a Transit<'a>, coding: Coding) -> Result<Self, Denial> {
        transit.chain.record(|outcome| outcome.frames = Some(0));
        let splitter =
            Splitter::events(transit.settings().limits.frame, &transit.link.shares.memory);
        Self::new(transit, splitter, coding)
    }

    pub(super) fn elements(transit: &'a Transit<'a>, coding: Coding) -> Result<Self, Denial> {
        let splitter =
            Splitter::elements(transit.settings().limits.frame, &transit.link.shares.memory);
        Self::new(transit, splitter, coding)
    }

    fn new(transit: &'a Transit<'a>, splitter: Splitter, coding: Coding) -> Result<Self, Denial> {
        let dispatcher = Dispatcher {
            transit,
            stages: EVERY_STAGE,
        };
        let view = match Decoder::new(
            coding,
            &transit.link.shares.memory,
            transit.settings().limits.frame,
        ) {
            Ok(decoder) => decoder.map_or(View::Plain, View::Decoded),
            Err(reason) => dispatcher.miss(reason).map(|()| View::Lost)?,
        };
        Ok(Self {
            splitter,
            dispatcher,
            view,
        })
    }

    /// Gives the frames of a buffered event stream to the plugins at these positions.
    pub(super) async fn replay(
        transit: &'a Transit<'a>,
        body: &[u8],
        stages: Range<usize>,
    ) -> Result<(), Denial> {
        let mut frames = Self::events(transit, Coding::Identity)?;
        frames.dispatcher.stages = stages;
        frames.scan(body).await?;
        frames.finish().await
    }

    /// Passes on the body, of which `read` has been read already.
    pub(super) async fn carry(
        &mut self,
        pipe: &mut impl Pipe,
        read: Vec<Bytes>,
        has_length: bool,
    ) -> Result<(), Stop> {
        let transit = self.dispatcher.transit;
        if transit.settings().pipeline.holds() {
            return Box::pin(Judged::new(transit, self, pipe).carry(read, has_length)).await;
        }
        pipe.start(Following::Original).await?;
        while let Some(data) = transit.listen(Side::Response, pipe).await? {
            let events = self.scan(&data).await?;
            pipe.write(data, events);
        }
        self.finish().await?;
        pipe.finish();
        Ok(())
    }

    /// From here on the caller decodes the body.
    pub(super) fn take_decoder(&mut self) -> Option<Box<Decoder>> {
        match std::mem::replace(&mut self.view, View::Plain) {
            View::Decoded(decoder) => Some(decoder),
            view => {
                self.view = view;
                None
            }
        }
    }

    /// Dispatches the frames that end in `data`, and says how many there were.
    pub(super) async fn scan(&mut self, mut data: &[u8]) -> Result<usize, Denial> {
        match self.view {
            View::Plain => {
                self.dispatcher
                    .dispatch_all(&mut self.splitter, &mut data)
                    .await
            }
            View::Decoded(_) => Box::pin(self.scan_decoded(data)).await,
            View::Lost => Ok(0),
        }
    }

    async fn scan_decoded(&mut self, mut data: &[u8]) -> Result<usize, Denial> {
        let (mut events, mut blocks) = (0, 0_u32);
        while let View::Decoded(decoder) = &mut self.view {
            match decoder.next(&mut data) {
                Ok(Some(mut block)) => {
                    events += self
                        .dispatcher
                        .dispatch_all(&mut self.splitter, &mut block)
                        .await?
                }
                Ok(None) => break,
                Err(reason) => {
                    self.view = View::Lost;
                    self.dispatcher.miss(reason)?;
                }
            }
            blocks += 1;
            if blocks % BLOCKS_A_TURN == 0 {
                yield_now().await;
            }
        }
        Ok(events)
    }

    /// Refuses a model's reply in which some client may find other frames than the splitter has.
    pub(super) fn check_lines(&self) -> Result<(), Denial> {
        match self.splitter.has_stray_line() && self.dispatcher.transit.chain.judges_calls() {
            true => self.dispatcher.miss(Uninspected::Malformed),
            false => Ok(()),
        }
    }

    pub(super) async fn finish(&mut self) -> Result<(), Denial> {
        let found = self
            .splitter
            .finish()
            .filter(|_| !matches!(self.view, View::Lost));
        if let Some(judging) = found.map_or(Ok(None), |found| self.dispatcher.dispatch(found))? {
            judging.await?;
        }
        self.check_lines()?;
        match self.dispatcher.transit.chain.holds_call() {
            true => self.dispatcher.miss(Uninspected::Malformed),
            false => Ok(()),
        }
    }
}

pub(super) struct Dispatcher<'a> {
    transit: &'a Transit<'a>,
    stages: Range<usize>,
}

impl Dispatcher<'_> {
    async fn dispatch_all(
        &self,
        splitter: &mut Splitter,
        data: &mut &[u8],
    ) -> Result<usize, Denial> {
        let mut events = 0;
        while let Some(found) = splitter.next(data) {
            events += 1;
            if let Some(judging) = self.dispatch(found)? {
                judging.await?;
            }
        }
        Ok(events)
    }

    /// Gives a future only if some plugin has something to say.
    pub(super) fn dispatch<'m>(&'m self, found: Found<'m>) -> Result<Option<Judging<'m>>, Denial> {
        let chain = &self.transit.chain;
        chain.count_frame();
        let message = match found {
            Ok(frame) => Message {
                data: frame.data,
                event: frame.event,
                id: frame.id,
                streamed: true,
                terminated: frame.terminated,
            },
            Err(reason) => return self.miss(reason).map(|()| None),
        };
        Ok(chain.offer(message, self.stages.clone()))
    }

    fn miss(&self, reason: Uninspected) -> Result<(), Denial> {
        self.transit.chain.cannot_inspect(Bodies::Json, reason)
    }
}

/// One read can decode to megabytes. Other connections get a turn after each 256 KiB.
pub(super) const BLOCKS_A_TURN: u32 = 16;
