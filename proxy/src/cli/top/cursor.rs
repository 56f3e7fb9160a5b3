//! A selection in a list whose rows come and go.

use std::ops::Range;

/// It rests on the newest row until it is moved, and from then on stays with one item.
pub(super) struct Cursor<K> {
    pinned: Option<K>,
    /// The rows that were last shown, which are what a key refers to.
    keys: Vec<K>,
    index: usize,
    offset: usize,
    page: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Motion {
    Rows(isize),
    Pages(isize),
    First,
    Last,
}

impl<K: Clone + PartialEq> Cursor<K> {
    /// Takes the rows as they now are. If the chosen item has gone, its neighbour is chosen.
    pub(super) fn show(&mut self, keys: Vec<K>, newest: usize) {
        let wanted = match &self.pinned {
            None => newest,
            Some(pinned) => (keys.iter().position(|key| key == pinned)).unwrap_or(self.index),
        };
        // In a list that has been scrolled, the chosen row stays where it is on the screen.
        if self.pinned.is_some() && self.offset > 0 {
            self.offset = (self.offset + wanted).saturating_sub(self.index);
        }
        self.index = wanted.min(keys.len().saturating_sub(1));
        self.keys = keys;
        if self.pinned.is_some() {
            self.pin();
        }
    }

    pub(super) fn step(&mut self, motion: Motion) {
        self.index = motion.apply(self.index, self.page, self.keys.len().saturating_sub(1));
        self.pin();
    }

    /// Stays with the item that it is on.
    pub(super) fn pin(&mut self) {
        self.pinned = self.selected().cloned().or(self.pinned.take());
    }

    /// Goes to an item, or back to following the newest.
    pub(super) fn choose(&mut self, key: Option<K>) {
        self.pinned = key;
    }

    pub(super) fn pinned(&self) -> Option<&K> {
        self.pinned.as_ref()
    }

    pub(super) fn selected(&self) -> Option<&K> {
        self.keys.get(self.index)
    }

    pub(super) fn index(&self) -> usize {
        self.index
    }

    /// The rows to draw in `height` lines, which include the chosen one.
    pub(super) fn window(&mut self, height: usize) -> Range<usize> {
        self.page = height;
        let offset = self.offset.min(self.keys.len().saturating_sub(height));
        self.offset = offset
            .max((self.index + 1).saturating_sub(height))
            .min(self.index);
        self.offset..self.keys.len().min(self.offset + height)
    }
}

impl<K> Default for Cursor<K> {
    fn default() -> Self {
        Self {
            pinned: None,
            keys: Vec::new(),
            index: 0,
            offset: 0,
            page: 0,
        }
    }
}

/// A position in text that may be longer than its pane.
#[derive(Default)]
pub(super) struct Scroll {
    offset: usize,
    page: usize,
    last: usize,
}

impl Scroll {
    pub(super) fn step(&mut self, motion: Motion) {
        self.offset = motion.apply(self.offset, self.page, self.last);
    }

    pub(super) fn window(&mut self, lines: usize, height: usize) -> Range<usize> {
        (self.page, self.last) = (height, lines.saturating_sub(height));
        self.offset = self.offset.min(self.last);
        self.offset..lines.min(self.offset + height)
    }
}

impl Motion {
    fn apply(self, from: usize, page: usize, last: usize) -> usize {
        let rows = match self {
            Self::Rows(rows) => rows,
            Self::Pages(pages) => pages * page.max(1).cast_signed(),
            Self::First => isize::MIN,
            Self::Last => isize::MAX,
        };
        from.saturating_add_signed(rows).min(last)
    }
}
