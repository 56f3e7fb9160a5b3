//! Quantities, in about three significant figures.

use std::time::Duration;

pub(super) fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match duration.as_micros() {
        ..9_950 => format!("{:.1} ms", duration.as_secs_f64() * 1000.0),
        9_950..999_500 => format!("{:.0} ms", duration.as_secs_f64() * 1000.0),
        999_500..60_000_000 => format!("{:.1} s", duration.as_secs_f64()),
        60_000_000..3_600_000_000 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub(super) fn bytes(count: u64) -> String {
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
