//! Reads a plugin's own config type from a [`Node`], so that its mistakes have lines too.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

use super::Mistake;
use super::node::{Node, Value};

/// Defines methods that take a scalar as text, even if it looks like a number.
macro_rules! as_text {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
            let text = self.text().ok_or_else(|| self.expected("text"))?;
            self.locate(visitor.visit_str(text))
        }
    )+};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.locate(match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Scalar { text, is_quoted } if *is_quoted => visitor.visit_str(text),
            Value::Scalar { text, .. } => visit_plain(text, visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.known_entries(&[]) {
            Ok(_) => visitor.visit_unit(),
            Err(_) => Err(self.expected("nothing").help("remove it")),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.locate(visitor.visit_newtype_struct(self))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.locate(SeqDeserializer::new(self.items()?.iter()).deserialize_any(visitor))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.locate(map(self.entries("key")?).deserialize_any(visitor))
    }

    /// Refuses an unknown key whether or not the type says `deny_unknown_fields`: a misspelt
    /// rule that is silently ignored is a policy that fails open.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.locate(map(self.known_entries(fields)?).deserialize_any(visitor))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.locate(match &self.value {
            Value::Scalar { text, .. } => visitor.visit_enum(text.as_str().into_deserializer()),
            Value::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(map(entries)))
            }
            _ => Err(self.expected(&format!("one of `{}`", variants.join("`, `")))),
        })
    }

    as_text! { deserialize_char deserialize_str deserialize_string deserialize_identifier }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 bytes byte_buf tuple tuple_struct
        ignored_any
    }
}

impl IntoDeserializer<'_, Mistake> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Node {
    fn locate<T>(&self, result: Result<T, Mistake>) -> Result<T, Mistake> {
        result.map_err(|mistake| mistake.at(self.line))
    }
}

fn map<'de>(
    entries: &[(Node, Node)],
) -> MapDeserializer<'de, impl Iterator<Item = (&Node, &Node)>, Mistake> {
    MapDeserializer::new(entries.iter().map(|(key, value)| (key, value)))
}

/// Gives an unquoted scalar the type that it has in YAML 1.2, in which `no` and `off` are text.
fn visit_plain<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Mistake> {
    if let Ok(number) = text.parse() {
        return visitor.visit_u64(number);
    }
    if let Ok(number) = text.parse() {
        return visitor.visit_i64(number);
    }
    match (text, text.parse::<f64>()) {
        ("true" | "True" | "TRUE", _) => visitor.visit_bool(true),
        ("false" | "False" | "FALSE", _) => visitor.visit_bool(false),
        (_, Ok(number)) if number.is_finite() => visitor.visit_f64(number),
        _ => visitor.visit_str(text),
    }
}
