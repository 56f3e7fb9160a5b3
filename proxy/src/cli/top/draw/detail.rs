//! The pane of the selected call's event.

use super::canvas::{Canvas, Text, wrap};
use super::table::Table;
use super::waterfall::{outcome, subject};
use crate::cli::top::app::Choices;
use crate::cli::top::fields;
use crate::cli::top::listing::Listing;
use crate::view::{Record, Style};

pub(super) fn draw(
    canvas: &mut Canvas<'_>,
    table: &Table,
    listing: &Listing<'_>,
    choices: &mut Choices,
) {
    let (title, body) = (Text::new("Detail", Style::Bold), table.body());
    let Some(step) = listing.steps.get(choices.calls.index()) else {
        table.page(canvas, title, &[], 0..0);
        return table.explain(canvas, "The selected call's event is shown here.");
    };
    let record = &step.call.record;
    let mut lines = vec![
        subject(record)
            .and("  ", Style::Plain)
            .then(outcome(listing, step.call)),
    ];
    for (remark, style) in record.remarks() {
        let wrapped = wrap(&remark, body.width.into());
        lines.extend(wrapped.iter().map(|line| Text::new(line, style)));
    }
    lines.push(Text::default());
    list(record, body.width.into(), &mut lines);
    let window = choices.detail.window(lines.len(), body.height.into());
    table.page(canvas, title, &lines, window);
}

/// Paths and values in two columns. A path too long for its column has a line to itself.
fn list(record: &Record, width: usize, lines: &mut Vec<Text>) {
    let fields = fields::of(&record.line);
    let measure = |path: &str| Text::new(path, Style::Dim).width();
    let widths = fields.iter().map(|(path, _)| measure(path) + 2);
    let indent = widths.filter(|it| *it <= width * 2 / 5).max().unwrap_or(0);
    for (path, value) in &fields {
        let mut label = path.as_str();
        if measure(path) + 2 > indent {
            lines.extend(
                wrap(path, width)
                    .iter()
                    .map(|line| Text::new(line, Style::Dim)),
            );
            label = "";
        }
        for line in wrap(value, width - indent) {
            let padding = " ".repeat(indent - measure(label));
            lines.push(
                Text::new(std::mem::take(&mut label), Style::Dim)
                    .and(padding + &line, Style::Plain),
            );
        }
    }
}
