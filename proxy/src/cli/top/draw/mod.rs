//! Divides the screen among the panes, and draws them.

mod bars;
mod canvas;
mod detail;
mod help;
mod lists;
mod table;
mod waterfall;

use ratatui::Frame;
use ratatui::layout::Rect;

use self::canvas::{Canvas, Text, wrap};
use self::table::Table;
use super::app::{Choices, Pane};
use super::listing::Listing;
use super::model::Model;

/// What is shown as it is now, even during a pause.
pub(super) struct Status<'a> {
    pub(super) live: &'a Model,
    /// During a pause, how many events have come since it began.
    pub(super) waiting: Option<u64>,
    pub(super) has_colour: bool,
}

pub(super) fn draw(
    frame: &mut Frame<'_>,
    listing: &Listing<'_>,
    choices: &mut Choices,
    status: &Status<'_>,
) {
    let mut area = frame.area();
    let canvas = &mut Canvas {
        buffer: frame.buffer_mut(),
        has_colour: status.has_colour,
    };
    bars::header(canvas, take(&mut area, 1), listing, choices, status);
    if let Some((notice, style)) = bars::notice(status) {
        let lines = wrap(&notice, area.width.saturating_sub(2).into());
        for line in lines.iter().take(usize::from(area.height / 8).max(1)) {
            canvas.write(take(&mut area, 1), &Text::new(format!(" {line}"), style));
        }
    }
    let height = area.height.saturating_sub(1);
    let body = take(&mut area, height);
    bars::footer(canvas, area, choices, status);

    if let Some(scroll) = &mut choices.help {
        let (area, is_focused) = (body, true);
        return help::draw(canvas, &Table { area, is_focused }, scroll);
    }
    for (pane, area) in arrange(body, listing.workloads.len(), choices.focus) {
        let is_focused = pane == choices.focus;
        let draw = match pane {
            Pane::Workloads => lists::workloads,
            Pane::Sessions => lists::sessions,
            Pane::InFlight => lists::in_flight,
            Pane::Waterfall => waterfall::draw,
            Pane::Detail => detail::draw,
        };
        draw(canvas, &Table { area, is_focused }, listing, choices);
    }
}

/// Heights do not depend on the traffic, so that nothing jumps as calls come and go.
fn arrange(mut area: Rect, workloads: usize, focus: Pane) -> Vec<(Pane, Rect)> {
    let (is_wide, height) = (area.width >= WIDE, area.height);
    if height < SHORT || (focus == Pane::Detail && !is_wide) {
        return vec![(focus, area)];
    }
    let most = height / if focus == Pane::Workloads { 3 } else { 7 };
    let rows = u16::try_from(workloads).map_or(most, |rows| rows.clamp(1, most));
    let mut panes = vec![(Pane::Workloads, take(&mut area, 1 + rows))];
    let height = area.height;
    if !is_wide {
        let sessions = height / if focus == Pane::Sessions { 3 } else { 5 };
        let in_flight = height / if focus == Pane::InFlight { 3 } else { 4 };
        panes.push((Pane::Sessions, take(&mut area, sessions)));
        panes.push((Pane::InFlight, take(&mut area, in_flight)));
        panes.push((Pane::Waterfall, area));
        return panes;
    }
    let width = (area.width * 2 / 5).clamp(48, 96);
    let mut left = Rect { width, ..area };
    let mut right = Rect::new(area.x + width + 1, area.y, area.width - width - 1, height);
    let lists = height * 3 / 5;
    let calls = if focus == Pane::Detail {
        height / 4
    } else {
        lists
    };
    panes.push((Pane::Sessions, take(&mut left, lists)));
    panes.push((Pane::InFlight, left));
    panes.push((Pane::Waterfall, take(&mut right, calls)));
    panes.push((Pane::Detail, right));
    panes
}

/// Cuts lines off the top of `area`.
fn take(area: &mut Rect, lines: u16) -> Rect {
    let height = lines.min(area.height);
    let top = Rect { height, ..*area };
    (area.y, area.height) = (area.y + height, area.height - height);
    top
}

/// From this many columns, there is room for two panes side by side.
const WIDE: u16 = 124;
/// Below this many lines, only the pane that has the keys is shown.
const SHORT: u16 = 14;
