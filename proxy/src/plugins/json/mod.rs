//! Reads the few fields that a parser wants out of JSON, in one pass and without allocating.
//!
//! serde would refuse a whole message for a repeated key, a `NaN`, a lone surrogate or one field of
//! the wrong type. Servers accept those, so traffic could use them to pass unread. Here the last of
//! a repeated key wins, a field of the wrong type is absent, and only broken structure is an error.

mod ambiguity;
mod cursor;
mod stencil;
#[cfg(test)]
mod tests;
mod value;

pub(super) use ambiguity::{Reach, ambiguity, loosely_unescaped};
pub(super) use cursor::{Cursor, Malformed};
pub(super) use stencil::Stencil;
pub(super) use value::{Json, unescape};

/// A view of a JSON value. The default is that of a value that is absent.
pub(super) trait Shape<'a>: Default {
    /// Consumes one value, of any type. After an error `self` has what came before the error.
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed>;

    /// Reads a whole document.
    fn parse(&mut self, document: &'a [u8]) -> Result<(), Malformed> {
        let mut cursor = Cursor::new(document.strip_prefix(BYTE_ORDER_MARK).unwrap_or(document));
        self.read(&mut cursor)?;
        cursor.end()
    }
}

/// Declares structs that are the [`Shape`] of an object: each field has its keys and its own shape.
macro_rules! shapes {
    ($($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_meta:meta])* $($key:literal)|+ => $field:ident: $shape:ty,)+
    })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default)]
        $visibility struct $name<'a> {
            $($(#[$field_meta])* $visibility $field: $shape,)+
        }

        impl<'a> $crate::plugins::json::Shape<'a> for $name<'a> {
            #[inline]
            fn read(
                &mut self,
                cursor: &mut $crate::plugins::json::Cursor<'a>,
            ) -> Result<(), $crate::plugins::json::Malformed> {
                cursor.object(|key, cursor| {
                    $(if $(key == $key.as_bytes())||+ {
                        // A `null` under one spelling does not undo a value under another.
                        if [$($key),+].len() > 1 && cursor.is_at_null() {
                            return cursor.skip();
                        }
                        self.$field = Default::default();
                        return self.$field.read(cursor);
                    })+
                    cursor.skip()
                })
            }
        }
    )+};
}
pub(super) use shapes;

/// An array. Most have one element, so the first is read in passing and the others on demand.
#[derive(Clone, Copy, Default)]
pub(super) struct List<'a, T> {
    first: Option<T>,
    /// From just after the first element.
    rest: &'a [u8],
}

impl<'a, T: Shape<'a> + Copy> List<'a, T> {
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(&T)) {
        // Unlike `iter`, this does not copy the first element, which may be hundreds of bytes.
        if let Some(first) = &self.first {
            visit(first);
            if !self.rest.starts_with(b"]") {
                self.others().for_each(|other| visit(&other));
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        self.first.into_iter().chain(self.others())
    }

    fn others(&self) -> impl Iterator<Item = T> {
        let mut cursor = Cursor::new(self.rest);
        std::iter::from_fn(move || {
            let mut element = T::default();
            (cursor.eat(b',') && element.read(&mut cursor).is_ok()).then_some(element)
        })
    }
}

impl<'a, T: Shape<'a>> Shape<'a> for List<'a, T> {
    #[inline]
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        if !cursor.eat(b'[') {
            return cursor.skip();
        }
        if cursor.eat(b']') {
            return Ok(());
        }
        self.first.insert(T::default()).read(cursor)?;
        self.rest = cursor.rest();
        while cursor.eat(b',') {
            cursor.skip()?;
        }
        cursor.expect(b']')
    }
}

/// An array, or a single value that stands for an array of one.
#[derive(Clone, Copy, Default)]
pub(super) struct OneOrMany<'a, T> {
    pub(super) list: List<'a, T>,
    pub(super) is_array: bool,
}

impl<'a, T: Shape<'a>> Shape<'a> for OneOrMany<'a, T> {
    #[inline]
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        self.is_array = cursor.peek() == Some(b'[');
        if self.is_array {
            return self.list.read(cursor);
        }
        self.list.first.insert(T::default()).read(cursor)
    }
}

/// A value that is wanted both as it was written and by its fields.
#[derive(Clone, Copy, Default)]
pub(super) struct Both<'a, T> {
    pub(super) json: Json<'a>,
    pub(super) fields: T,
}

impl<'a, T: Shape<'a>> Shape<'a> for Both<'a, T> {
    #[inline]
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        self.json = Json(cursor.span(|cursor| self.fields.read(cursor))?);
        Ok(())
    }
}

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
