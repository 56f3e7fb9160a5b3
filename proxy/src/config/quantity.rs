//! Times, sizes and counts, as people write them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Mistake, Node};

/// `range` is in milliseconds.
pub(super) fn time(node: &Node, range: RangeInclusive<u64>) -> Result<Duration, Mistake> {
    TIME.read(node, range).map(Duration::from_millis)
}

/// A time on the command line.
pub(crate) fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = TIME.parse(text).ok_or(TIME.help)?;
    (time > 0)
        .then(|| Duration::from_millis(time))
        .ok_or("write 1ms or more")
}

pub(super) fn size(node: &Node, range: RangeInclusive<u64>) -> Result<usize, Mistake> {
    SIZE.read(node, range).map(saturate)
}

pub(super) fn count(node: &Node, range: RangeInclusive<u64>) -> Result<usize, Mistake> {
    COUNT.read(node, range).map(saturate)
}

struct Measure {
    name: &'static str,
    help: &'static str,
    /// Lower case matches too. Of the units that divide a bound, the last is used to show it.
    units: &'static [(&'static str, u64)],
}

impl Measure {
    fn read(&self, node: &Node, range: RangeInclusive<u64>) -> Result<u64, Mistake> {
        let value = node.text().and_then(|text| self.parse(text));
        let value = value.ok_or_else(|| node.expected(self.name).help(self.help))?;
        if range.contains(&value) {
            return Ok(value);
        }
        let (least, most) = (self.show(*range.start()), self.show(*range.end()));
        let mistake = node.expected(&format!("{} from {least} to {most}", self.name));
        Err(mistake.help(if value > *range.end() {
            format!("write {most} or less")
        } else {
            format!(
                "write {least} or more; it cannot be switched off, but can be as high as {most}"
            )
        }))
    }

    fn parse(&self, text: &str) -> Option<u64> {
        let text = text.trim();
        let is_numeric = |character: char| matches!(character, '0'..='9' | '.' | '_');
        let unit = text.trim_start_matches(is_numeric);
        let number = text[..text.len() - unit.len()].replace('_', "");
        // In much of the world, `10.000` is ten thousand.
        let may_be_grouped = number
            .split_once('.')
            .is_some_and(|(_, rest)| rest.len() == 3);
        let number: f64 = number.parse().ok()?;
        if number == 0.0 && unit.is_empty() {
            return Some(0);
        }
        let mut units = self.units.iter();
        let (_, factor) = units.find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()))?;
        if *factor == 1 && (number.fract() > 0.0 || may_be_grouped) {
            return None;
        }
        // Every value in range is exact in a float, and the cast saturates for the rest.
        Some((number * *factor as f64).round() as u64)
    }

    fn show(&self, value: u64) -> String {
        let mut units = self.units.iter();
        let unit = units.rfind(|(_, factor)| value >= *factor && value.is_multiple_of(*factor));
        let (name, factor) = unit.unwrap_or(&("", 1));
        format!("{}{name}", value / factor)
    }
}

fn saturate(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}

const TIME: Measure = Measure {
    name: "a time",
    help: "write a number and one of the units ms, s, m, h and d, such as `30s`",
    units: &[
        ("ms", 1),
        ("sec", 1000),
        ("s", 1000),
        ("min", 60_000),
        ("m", 60_000),
        ("h", 3_600_000),
        ("d", 86_400_000),
    ],
};

const SIZE: Measure = Measure {
    name: "a size",
    help: "write a number and one of the units B, KiB, MiB, GiB, kB, MB and GB, such as `8MiB`",
    units: &[
        ("", 1),
        ("B", 1),
        ("kB", 1000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("Ki", 1 << 10),
        ("KiB", 1 << 10),
        ("Mi", 1 << 20),
        ("MiB", 1 << 20),
        ("Gi", 1 << 30),
        ("GiB", 1 << 30),
    ],
};

const COUNT: Measure = Measure {
    name: "a whole number",
    help: "write digits alone, such as `256`",
    units: &[("", 1)],
};
