//! A pane: a rule with its title and the names of its columns, and rows below.

use std::ops::Range;

use ratatui::layout::Rect;

use super::canvas::{Canvas, Text, wrap};
use crate::cli::top::cursor::Cursor;
use crate::view::Style;

pub(super) struct Table {
    pub(super) area: Rect,
    pub(super) is_focused: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Column {
    name: &'static str,
    width: u16,
    /// Its part of the room that is left over, and the width at which it wants no more.
    growth: (u16, u16),
    is_number: bool,
    /// In a narrow pane, the column with the highest goes first. Zero stays.
    spare: u8,
}

impl Column {
    pub(super) const fn text(name: &'static str, width: u16) -> Self {
        Self {
            name,
            width,
            growth: (0, width),
            is_number: false,
            spare: 0,
        }
    }

    pub(super) const fn number(name: &'static str, width: u16) -> Self {
        let mut column = Self::text(name, width);
        column.is_number = true;
        column
    }

    pub(super) const fn grows(mut self, share: u16, most: u16) -> Self {
        self.growth = (share, most);
        self
    }

    pub(super) const fn spare(mut self, rank: u8) -> Self {
        self.spare = rank;
        self
    }
}

impl Table {
    /// Draws the rows around the cursor. `row` is given an index, and the width of each column.
    pub(super) fn draw<K: Clone + PartialEq, const N: usize>(
        &self,
        canvas: &mut Canvas<'_>,
        (title, count): (Text, usize),
        columns: [Column; N],
        (cursor, is_marked): (&mut Cursor<K>, bool),
        row: impl Fn(usize, [u16; N]) -> [Text; N],
    ) {
        let body = self.body();
        let widths = fit(&columns, body.width);
        let window = cursor.window(body.height.into());
        let position = (window.len() < count).then(|| format!("{}/{count}", cursor.index() + 1));
        let title_end = self.rule(canvas, title, position);
        let areas = |y| {
            let mut x = body.x;
            widths.map(|width| {
                let area = Rect::new(x, y, width, 1).intersection(self.area);
                x = x.saturating_add(width + if width > 0 { GAP } else { 0 });
                area
            })
        };
        for (column, area) in columns.iter().zip(areas(self.area.y)) {
            let name = Text::new(format!(" {} ", column.name), Style::Dim);
            let length = column.name.len() as u16;
            let x = if column.is_number {
                area.right().saturating_sub(length)
            } else {
                area.x
            };
            if count > 0 && length > 0 && area.width >= length && x > title_end {
                canvas.write(
                    Rect::new(x - 1, area.y, length + 2, 1).intersection(self.area),
                    &name,
                );
            }
        }
        for (index, line) in window.zip(body.rows()) {
            for ((column, area), text) in columns.iter().zip(areas(line.y)).zip(row(index, widths))
            {
                match column.is_number {
                    true => canvas.write_right(area, &text),
                    false => canvas.write(area, &text),
                }
            }
            if index == cursor.index() && (is_marked || self.is_focused) {
                let line = Rect::new(self.area.x, line.y, self.area.width, 1);
                canvas.write(line, &Text::new("▸", Style::Bold));
                if self.is_focused {
                    canvas.highlight(line);
                }
            }
        }
    }

    /// Draws the lines of `window`, and says how far down they are.
    pub(super) fn page(
        &self,
        canvas: &mut Canvas<'_>,
        title: Text,
        lines: &[Text],
        window: Range<usize>,
    ) {
        let (first, last, count) = (window.start + 1, window.end, lines.len());
        let position = (window.len() < count).then(|| format!("lines {first}–{last} of {count}"));
        self.rule(canvas, title, position);
        for (line, area) in lines[window].iter().zip(self.body().rows()) {
            canvas.write(area, line);
        }
    }

    /// Says why there are no rows.
    pub(super) fn explain(&self, canvas: &mut Canvas<'_>, why: &str) {
        let body = self.body();
        for (line, area) in wrap(why, body.width.into()).iter().zip(body.rows()) {
            canvas.write(area, &Text::new(line, Style::Dim));
        }
    }

    /// Below the rule, and inside the margins.
    pub(super) fn body(&self) -> Rect {
        let Rect {
            x,
            y,
            width,
            height,
        } = self.area;
        Rect::new(
            x + 2,
            y + 1,
            width.saturating_sub(3),
            height.saturating_sub(1),
        )
    }

    /// Returns where the title ends.
    fn rule(&self, canvas: &mut Canvas<'_>, title: Text, position: Option<String>) -> u16 {
        let (stroke, style) = match self.is_focused {
            true => ("━", Style::Plain),
            false => ("─", Style::Dim),
        };
        canvas.write(
            self.area,
            &Text::new(stroke.repeat(self.area.width.into()), style),
        );
        let position = position.map(|position| format!(" {position}"));
        let title = Text::new(format!("{stroke} "), style)
            .then(title)
            .and(position.unwrap_or_default() + " ", Style::Dim);
        canvas.write(self.area, &title);
        let width = u16::try_from(title.width()).unwrap_or(u16::MAX);
        self.area.x.saturating_add(width)
    }
}

/// The width of each column. One that is left out has none.
fn fit<const N: usize>(columns: &[Column; N], room: u16) -> [u16; N] {
    let mut widths = columns.map(|column| column.width);
    let used = |widths: &[u16; N]| {
        let shown = widths.iter().filter(|width| **width > 0);
        shown
            .map(|width| width + GAP)
            .sum::<u16>()
            .saturating_sub(GAP)
    };
    while used(&widths) > room {
        let spare = (0..N).filter(|index| widths[*index] > 0 && columns[*index].spare > 0);
        match spare.max_by_key(|index| columns[*index].spare) {
            Some(index) => widths[index] = 0,
            None => break,
        }
    }
    let mut left = room.saturating_sub(used(&widths));
    loop {
        let before = left;
        for (width, column) in widths
            .iter_mut()
            .zip(columns)
            .filter(|(width, _)| **width > 0)
        {
            let (share, most) = column.growth;
            let more = share.min(left).min(most.saturating_sub(*width));
            (*width, left) = (*width + more, left - more);
        }
        if left == before {
            return widths;
        }
    }
}

const GAP: u16 = 2;
