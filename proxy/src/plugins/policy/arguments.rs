//! A tool call's arguments as a CEL value, within bounds that traffic cannot stretch.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::functions::Fault;

pub(super) struct Arguments {
    value: Box<dyn Val>,
    values: u64,
    bytes: u64,
}

impl Arguments {
    /// serde_json bounds the depth, at 128.
    pub(super) fn parse(json: &[u8]) -> Result<Self, Fault> {
        let json = match json.trim_ascii() {
            b"" | b"null" => b"{}",
            json => json,
        };
        let (values, fault) = (Cell::new(0), Cell::new(Fault::NotJson));
        let builder = Builder {
            values: &values,
            fault: &fault,
        };
        let mut reader = serde_json::Deserializer::from_slice(json);
        let value = builder.deserialize(&mut reader).map_err(|_| fault.get())?;
        reader.end().map_err(|_| Fault::NotJson)?;
        Ok(Self {
            value,
            values: values.get(),
            bytes: json.len() as u64,
        })
    }

    pub(super) fn value(&self) -> &(dyn Val + 'static) {
        &*self.value
    }

    /// Whether they are small enough to be read again inside this many loops over them.
    pub(super) fn affords(&self, rereads: u32) -> bool {
        let once = self.bytes + self.values * VALUE_BYTES;
        rereads == 0 || self.values.saturating_pow(rereads).saturating_mul(once) <= MAX_REREAD
    }
}

/// The spelling that keys share if a server that ignores case, as Go's do, takes them for one.
pub(super) fn folded(key: &str) -> impl Iterator<Item = char> {
    let upper = key.chars().flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase)
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    values: &'a Cell<u64>,
    /// Why it has failed, if it has.
    fault: &'a Cell<Fault>,
}

impl Builder<'_> {
    fn fail<E: Error>(self, fault: Fault) -> E {
        self.fault.set(fault);
        E::custom(fault)
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(self.fail(Fault::TooLarge));
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Box<dyn Val>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    /// An `int` if it can be, since that is what a number in a rule is.
    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(match i64::try_from(value) {
            Ok(value) => Box::new(CelInt::from(value)),
            Err(_) => Box::new(CelUInt::from(value)),
        })
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            list.push(item);
        }
        Ok(Box::new(CelList::from(list)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let (mut map, mut seen) = (HashMap::new(), HashSet::new());
        while let Some(key) = entries.next_key::<String>()? {
            if !seen.insert(folded(&key).collect::<String>()) {
                return Err(self.fail(Fault::RepeatedKey));
            }
            map.insert(key.into(), entries.next_value_seed(self)?);
        }
        Ok(Box::new(CelMap::from(map)))
    }
}

/// A value takes far more memory than its JSON. This many take a few megabytes.
const MAX_VALUES: u64 = 1 << 16;
/// Looking at a value costs about as much as scanning this many bytes.
const VALUE_BYTES: u64 = 64;
/// A rule runs on the thread that carries traffic, and scans this much in a fraction of a second.
const MAX_REREAD: u64 = 1 << 28;
