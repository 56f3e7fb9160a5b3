//! A YAML value that knows where it was written.

use super::Mistake;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) line: usize,
    /// The nearest key above it. Empty at the top.
    pub(super) key: String,
    pub(super) value: Value,
}

/// A scalar stays text until its reader says what it wants, so `off` never becomes a boolean.
#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Scalar { text: String, is_quoted: bool },
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub(super) fn null(line: usize, key: &str) -> Self {
        Self {
            line,
            key: key.to_owned(),
            value: Value::Null,
        }
    }

    /// The values of these keys. Any other key is a mistake.
    pub(super) fn fields<const N: usize>(
        &self,
        names: [&str; N],
    ) -> Result<[Option<&Self>; N], Mistake> {
        let entries = self.known_entries(&names)?;
        let mut values = [None; N];
        for (name, slot) in names.iter().zip(&mut values) {
            let mut values = entries.iter().map(|(_, value)| value);
            *slot = values.find(|value| value.key == *name);
        }
        Ok(values)
    }

    pub(super) fn known_entries(&self, names: &[&str]) -> Result<&[(Self, Self)], Mistake> {
        let example = names.first().unwrap_or(&"key");
        let entries = self.entries(example)?;
        match entries
            .iter()
            .find(|(_, value)| !names.contains(&&*value.key))
        {
            Some((key, value)) => Err(Mistake::unknown("key", &value.key, names).at(key.line)),
            None => Ok(entries),
        }
    }

    /// Nothing at all is an empty map, as when a section's keys are all commented out.
    pub(super) fn entries(&self, example: &str) -> Result<&[(Self, Self)], Mistake> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.expected("keys and values").help(format!(
                "write them as `{example}: VALUE`, with a space after the colon"
            ))),
        }
    }

    pub(super) fn items(&self) -> Result<&[Self], Mistake> {
        match &self.value {
            Value::List(items) => Ok(items),
            Value::Null => Ok(&[]),
            _ => Err(self
                .expected("a list")
                .help("put the items in brackets, or each on a line that begins with `- `")),
        }
    }

    pub(super) fn each<T>(
        &self,
        read: impl FnMut(&Self) -> Result<T, Mistake>,
    ) -> Result<Vec<T>, Mistake> {
        self.items()?.iter().map(read).collect()
    }

    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The mistake of being something other than `wanted`.
    pub(super) fn expected(&self, wanted: &str) -> Mistake {
        let found = match &self.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar { text, .. } => {
                format!("`{}`", &text[..text.floor_char_boundary(MAX_QUOTED)])
            }
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "keys and values".to_owned(),
        };
        let problem = match self.key.as_str() {
            "" => format!("a config has {wanted}, but found {found}"),
            key => format!("`{key}` takes {wanted}, but found {found}"),
        };
        Mistake::new(problem).at(self.line)
    }
}

/// A file that is not YAML at all often parses as one long scalar.
const MAX_QUOTED: usize = 80;
