//! Decompresses the copy of a body that plugins read, at a bounded cost.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use zstd::stream::raw::{DParameter, Operation};

use crate::budget::{Lease, Share};
use crate::session::Uninspected;

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
    /// Any other, or more than one.
    Unknown,
}

impl Coding {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let values = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .chain(headers.get_all(TRANSFER_ENCODING));
        let names = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let mut codings = names
            .map(Self::named)
            .filter(|&coding| coding != Self::Identity);
        match (codings.next(), codings.next()) {
            (None, _) => Self::Identity,
            (Some(coding), None) => coding,
            _ => Self::Unknown,
        }
    }

    fn named(name: &[u8]) -> Self {
        const NAMES: &[(&str, Coding)] = &[
            ("chunked", Coding::Identity),
            ("identity", Coding::Identity),
            ("", Coding::Identity),
            ("gzip", Coding::Gzip),
            ("x-gzip", Coding::Gzip),
            ("deflate", Coding::Deflate),
            ("br", Coding::Brotli),
            ("zstd", Coding::Zstd),
        ];
        let is_it =
            |(known, _): &&(&str, _)| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
        NAMES
            .iter()
            .find(is_it)
            .map_or(Self::Unknown, |(_, coding)| *coding)
    }
}

/// Decodes one body, a block at a time.
pub(super) struct Decoder {
    coding: Coding,
    /// `None` before a stream begins. Another may follow one that has ended.
    engine: Option<Engine>,
    block: [u8; BLOCK],
    /// The last block was full, so the engine may have more without more input.
    has_more: bool,
    /// Output that is still allowed. Input earns it, which bounds the work that a byte can cause.
    credit: usize,
    most_credit: usize,
    /// How much more of its window the engine can come to use. It is leased as it fills.
    window_left: usize,
    memory: Lease,
}

enum Engine {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(zstd::stream::raw::Decoder<'static>),
}

impl Decoder {
    /// `None` if the body is not compressed. `limit` is on the messages that it decodes to.
    pub(super) fn new(
        coding: Coding,
        memory: &Share,
        limit: usize,
    ) -> Result<Option<Box<Self>>, Uninspected> {
        let (tables, window) = match coding {
            Coding::Identity => return Ok(None),
            Coding::Unknown => return Err(Uninspected::UnknownCoding),
            Coding::Gzip | Coding::Deflate => (48 << 10, 0),
            Coding::Brotli => (64 << 10, 16 << 20),
            Coding::Zstd => (256 << 10, 1 << ZSTD_WINDOW_LOG),
        };
        let mut memory = memory.lease();
        memory.grow(BLOCK + tables)?;
        let most_credit = limit.saturating_add(SPARE_CREDIT);
        Ok(Some(Box::new(Self {
            coding,
            engine: None,
            block: [0; BLOCK],
            has_more: false,
            credit: most_credit,
            most_credit,
            window_left: window,
            memory,
        })))
    }

    /// Consumes input until it gives a block. `None` when it has none to give without more.
    pub(super) fn next(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, Uninspected> {
        while self.has_more || !input.is_empty() {
            let engine = match &mut self.engine {
                Some(engine) => engine,
                none => none.insert(Engine::new(self.coding, input).ok_or(Uninspected::Malformed)?),
            };
            let step = engine
                .run(input, &mut self.block)
                .ok_or(Uninspected::Malformed)?;
            if step.read == 0 && step.written == 0 && !step.ended && !input.is_empty() {
                return Err(Uninspected::Malformed);
            }
            *input = &input[step.read..];
            self.has_more = step.written == BLOCK && !step.ended;
            self.engine.take_if(|_| step.ended);
            self.pay(&step)?;
            if step.written > 0 {
                return Ok(Some(&self.block[..step.written]));
            }
        }
        Ok(None)
    }

    /// Whether the input so far is whole, rather than cut short.
    pub(super) fn is_ended(&self) -> bool {
        self.engine.is_none()
    }

    fn pay(&mut self, step: &Step) -> Result<(), Uninspected> {
        let earned = self
            .credit
            .saturating_add(step.read * MOST_RATIO)
            .min(self.most_credit);
        // Starting an engine for each of many tiny streams is work too.
        let spent = step.written + if step.ended { BLOCK / 4 } else { 0 };
        self.credit = earned.checked_sub(spent).ok_or(Uninspected::TooLarge)?;
        let filled = step.written.min(self.window_left);
        self.window_left -= filled;
        Ok(self.memory.grow(filled)?)
    }
}

struct Step {
    read: usize,
    written: usize,
    ended: bool,
}

impl Engine {
    fn new(coding: Coding, beginning: &[u8]) -> Option<Self> {
        Some(match coding {
            Coding::Gzip => Self::Flate(Decompress::new_gzip(15)),
            // `deflate` means zlib's format, which begins with method 8, but some servers send it bare.
            Coding::Deflate => Self::Flate(Decompress::new(beginning.first()? & 0x8F == 8)),
            Coding::Brotli => {
                let alloc = StandardAlloc::default();
                Self::Brotli(Box::new(BrotliState::new_strict(alloc, alloc, alloc)))
            }
            Coding::Zstd => {
                let mut decoder = zstd::stream::raw::Decoder::new().ok()?;
                decoder
                    .set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG))
                    .ok()?;
                Self::Zstd(decoder)
            }
            Coding::Identity | Coding::Unknown => return None,
        })
    }

    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Option<Step> {
        let (read, written, ended) = match self {
            Self::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let status = flate
                    .decompress(input, output, FlushDecompress::None)
                    .ok()?;
                let (read, written) = (flate.total_in() - before.0, flate.total_out() - before.1);
                (read as usize, written as usize, status == Status::StreamEnd)
            }
            Self::Brotli(state) => {
                let (mut read, mut written) = (0, 0);
                let (left, room) = (&mut input.len(), &mut output.len());
                match BrotliDecompressStream(
                    left,
                    &mut read,
                    input,
                    room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                ) {
                    BrotliResult::ResultFailure => return None,
                    result => (read, written, matches!(result, BrotliResult::ResultSuccess)),
                }
            }
            Self::Zstd(decoder) => {
                let status = decoder.run_on_buffers(input, output).ok()?;
                (
                    status.bytes_read,
                    status.bytes_written,
                    status.remaining == 0,
                )
            }
        };
        Some(Step {
            read,
            written,
            ended,
        })
    }
}

const BLOCK: usize = 16 << 10;

/// The 8 MiB that RFC 9659 allows in HTTP.
const ZSTD_WINDOW_LOG: u32 = 23;

/// Token streams, whose frames differ in a few bytes, compress about 30 to 1. Bombs pass 1000.
const MOST_RATIO: usize = 256;

/// Lets a frame that is far over its limit be skipped, so that the next one is still read.
const SPARE_CREDIT: usize = 16 << 20;
