//! Quantities, as people read them.

use std::time::{Duration, SystemTime};

use crate::session::Usage;

pub(crate) fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match duration.as_micros() {
        ..9_950 => format!("{:.1} ms", duration.as_secs_f64() * 1000.0),
        9_950..999_500 => format!("{:.0} ms", duration.as_secs_f64() * 1000.0),
        999_500..60_000_000 => format!("{:.1} s", duration.as_secs_f64()),
        60_000_000..3_600_000_000 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub(crate) fn bytes(count: u64) -> String {
    let mut scaled = count as f64;
    let mut unit = "B";
    for larger in ["kB", "MB", "GB", "TB"] {
        if scaled >= 999.5 {
            (scaled, unit) = (scaled / 1000.0, larger);
        }
    }
    let decimals = usize::from(unit != "B" && scaled < 9.95);
    format!("{scaled:.decimals$} {unit}")
}

/// Leaves out a count that is unknown.
pub(crate) fn tokens(usage: Usage) -> String {
    let counts = [(usage.input_tokens, "in"), (usage.output_tokens, "out")];
    let known = counts.map(|(count, side)| Some(format!("{} {side}", count?)));
    known.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The time of day in UTC, to the millisecond.
pub(crate) fn clock(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    let since = since.unwrap_or_default();
    let (seconds, milliseconds) = (since.as_secs(), since.subsec_millis());
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{hour:02}:{minute:02}:{second:02}.{milliseconds:03}")
}

/// The day in UTC, as in `2026-12-25`.
pub(crate) fn date(time: SystemTime) -> String {
    let time = humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH));
    time.to_string()[.."1970-01-01".len()].to_owned()
}
