//! `Mcp-Param-*` headers, which repeat a tool's arguments for gateways to act on.

use std::collections::HashSet;

use super::request::decode;
use crate::pipeline::Request;
use crate::plugins::json::{Cursor, Json, Malformed, Shape};

/// Whether each has the value of an argument. Only the tool's schema says of which.
pub(super) fn agree(request: &Request<'_>, arguments: Json<'_>) -> bool {
    let headers = request.headers.iter();
    let said = headers
        .filter(|(name, _)| name.as_str().starts_with("mcp-param-"))
        .map(|(_, value)| decode(str::from_utf8(value.as_bytes()).ok()?));
    let Some(mut unmatched) = said.collect::<Option<HashSet<_>>>() else {
        return false;
    };
    let mut objects = vec![arguments];
    for _ in 0..DEEPEST {
        if unmatched.is_empty() {
            break;
        }
        for object in std::mem::take(&mut objects) {
            for value in object.shape::<Values<'_>>().0 {
                if value.is_object() {
                    objects.push(value);
                } else if let Some(text) = value.whole_text() {
                    unmatched.remove(&*text);
                } else if value.is_some() && !value.is_array() {
                    let written = String::from_utf8_lossy(value.bytes());
                    unmatched.remove(&*written);
                    // `42.0` is mirrored as `42`.
                    if let Ok(number) = written.parse::<f64>() {
                        unmatched.remove(&number.to_string());
                    }
                }
            }
        }
    }
    unmatched.is_empty()
}

/// The values of an object's members.
#[derive(Default)]
struct Values<'a>(Vec<Json<'a>>);

impl<'a> Shape<'a> for Values<'a> {
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        cursor.object(|_, cursor| {
            let mut value = Json::default();
            value.read(cursor).map(|()| self.0.push(value))
        })
    }
}

/// Each level of objects costs another pass over the arguments.
const DEEPEST: usize = 8;
