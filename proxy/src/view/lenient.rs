//! Reads JSON that another release may have written: a value of the wrong kind is as good as absent.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Number;

/// A type that says which kinds of JSON value it can be made from.
pub(super) trait Lenient: Sized {
    fn read<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Self>, D::Error> {
        reader.deserialize_any(AnyValue(PhantomData))
    }

    fn from_text(_: &str) -> Option<Self> {
        None
    }

    fn from_number(_: Number) -> Option<Self> {
        None
    }

    fn from_flag(_: bool) -> Option<Self> {
        None
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| None)
    }

    fn from_object<'de, A: MapAccess<'de>>(object: A) -> Result<Option<Self>, A::Error> {
        IgnoredAny.visit_map(object).map(|_| None)
    }
}

/// `None` if `json` is not JSON, or is of the wrong kind.
pub(super) fn parse<T: Lenient>(json: &str) -> Option<T> {
    serde_json::from_str::<Maybe<T>>(json).ok()?.0
}

/// Reads a struct from an object. A field's key is its name, unless another follows `=`.
macro_rules! object {
    ($type:ty { $($field:ident $(= $key:literal)?),+ $(,)? }) => {
        impl $crate::view::lenient::Lenient for $type {
            fn from_object<'de, A>(mut object: A) -> Result<Option<Self>, A::Error>
            where
                A: serde::de::MapAccess<'de>,
            {
                use $crate::view::lenient::{Key, Maybe};
                let mut this = Self::default();
                while let Some(Key(key)) = object.next_key()? {
                    $(if key == [$($key,)? stringify!($field)][0] {
                        this.$field = object.next_value::<Maybe<_>>()?.0.unwrap_or_default();
                        continue;
                    })+
                    object.next_value::<serde::de::IgnoredAny>()?;
                }
                Ok(Some(this))
            }
        }
    };
}
pub(super) use object;

#[derive(Deserialize)]
pub(super) struct Key<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// Lets serde read a [`Lenient`] type.
pub(super) struct Maybe<T>(pub(super) Option<T>);

impl<'de, T: Lenient> Deserialize<'de> for Maybe<T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        T::read(reader).map(Self)
    }
}

struct AnyValue<T>(PhantomData<T>);

impl<'de, T: Lenient> Visitor<'de> for AnyValue<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Option<T>, E> {
        Ok(T::from_text(text))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Option<T>, E> {
        Ok(T::from_number(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Option<T>, E> {
        Ok(T::from_number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Option<T>, E> {
        Ok(Number::from_f64(number).and_then(T::from_number))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Option<T>, E> {
        Ok(T::from_flag(flag))
    }

    fn visit_unit<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Option<T>, A::Error> {
        T::from_list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Option<T>, A::Error> {
        T::from_object(object)
    }
}

impl<T: Lenient> Lenient for Option<T> {
    fn read<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Self>, D::Error> {
        T::read(reader).map(Some)
    }
}

impl<T: Lenient> Lenient for Box<T> {
    fn read<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Self>, D::Error> {
        Ok(T::read(reader)?.map(Box::new))
    }
}

impl<T: Lenient> Lenient for Vec<T> {
    fn from_list<'de, A: SeqAccess<'de>>(mut list: A) -> Result<Option<Self>, A::Error> {
        let mut items = Vec::new();
        while let Some(Maybe(item)) = list.next_element()? {
            items.extend(item.filter(|_| items.len() < MAX_ITEMS));
        }
        Ok(Some(items))
    }
}

/// An object whose keys are data, in their order.
impl<T: Lenient> Lenient for Vec<(String, T)> {
    fn from_object<'de, A: MapAccess<'de>>(mut object: A) -> Result<Option<Self>, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, Maybe(value))) = object.next_entry()? {
            entries.extend(value.map(|value| (key, value)));
        }
        Ok(Some(entries))
    }
}

/// Protocols give ids and codes as either strings or numbers.
impl Lenient for String {
    fn from_text(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }

    fn from_number(number: Number) -> Option<Self> {
        Some(number.to_string())
    }
}

impl Lenient for u64 {
    fn from_number(number: Number) -> Option<Self> {
        number.as_u64()
    }
}

impl Lenient for bool {
    fn from_flag(flag: bool) -> Option<Self> {
        Some(flag)
    }
}

/// In milliseconds, to the microsecond.
impl Lenient for Duration {
    fn from_number(number: Number) -> Option<Self> {
        let milliseconds = number.as_f64().filter(|number| *number >= 0.0)?;
        Some(Self::from_micros((milliseconds * 1000.0).round() as u64))
    }
}

impl Lenient for SystemTime {
    fn from_text(text: &str) -> Option<Self> {
        humantime::parse_rfc3339(text).ok()
    }
}

/// Far more than Weir writes. An item takes a hundred times the memory of its shortest text.
const MAX_ITEMS: usize = 1024;
