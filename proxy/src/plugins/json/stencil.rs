//! Recognises a document that differs from an earlier one only in some values.

use memchr::memchr;

use super::Cursor;

/// A document with holes. Comparing against it costs a tenth of what parsing does.
pub(in crate::plugins) struct Stencil {
    /// The document, less the values that may differ.
    fixed: Vec<u8>,
    /// Where each of those was in `fixed`, and whether it was a string.
    holes: Vec<(usize, bool)>,
}

impl Stencil {
    /// `document` is valid JSON. `may_differ` is asked of each key whose value is a string or a
    /// number, with its quotes, and whether the value is a string.
    pub(in crate::plugins) fn cut(
        document: &[u8],
        may_differ: impl Fn(&[u8], bool) -> bool,
    ) -> Option<Self> {
        let (mut fixed, mut holes) = (Vec::with_capacity(document.len()), Vec::new());
        let mut rest = document;
        while let Some(quote) = memchr(b'"', rest) {
            let mut cursor = Cursor::new(&rest[quote..]);
            let key = cursor.span(Cursor::skip).ok()?;
            let first = cursor.eat(b':').then(|| cursor.peek()).flatten();
            fixed.extend(&rest[..rest.len() - cursor.rest().len()]);
            let is_string = first == Some(b'"');
            if (is_string || first.is_some_and(|byte| byte.is_ascii_digit()))
                && may_differ(key, is_string)
            {
                holes.push((fixed.len(), is_string));
                cursor.skip().ok()?;
            }
            rest = cursor.rest();
        }
        fixed.extend(rest);
        Some(Self { fixed, holes })
    }

    /// Whether `document` is valid JSON that differs only in the holes, with values of the same type.
    pub(in crate::plugins) fn fits(&self, mut document: &[u8]) -> bool {
        let mut from = 0;
        for &(to, is_string) in &self.holes {
            let Some(value @ [first, ..]) = document.strip_prefix(&self.fixed[from..to]) else {
                return false;
            };
            let mut cursor = Cursor::new(value);
            let is_same_type = if is_string {
                *first == b'"'
            } else {
                first.is_ascii_digit()
            };
            if !is_same_type || cursor.skip().is_err() {
                return false;
            }
            (document, from) = (cursor.rest(), to);
        }
        *document == self.fixed[from..]
    }
}
