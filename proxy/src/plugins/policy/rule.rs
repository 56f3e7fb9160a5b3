//! One rule: how it is written, and whether it matches.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cel::Value;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, SeqAccess, Visitor};

use super::compile::{Program, compile};
use super::functions::{self, Fault};
use super::variables::{Facts, Topic};
use crate::error::Error;

pub(super) struct Rule {
    pub(super) name: String,
    pub(super) effect: Effect,
    program: Program,
}

impl Rule {
    /// The error is in Weir's own words: the interpreter's would quote the traffic.
    pub(super) fn matches(&self, facts: &Facts<'_>) -> Result<bool, Fault> {
        let evaluate = || {
            let variables = facts.for_rule(self.program.rereads);
            let mut scope = self.program.functions.new_inner_scope();
            scope.set_variable_resolver(&variables);
            let result = Value::resolve_val(&self.program.condition, &scope);
            functions::truth(result).map_err(|error| Fault::from(&error))
        };
        catch_unwind(AssertUnwindSafe(evaluate)).unwrap_or(Err(Fault::Panic))
    }

    pub(super) fn reads(&self, topic: Topic) -> bool {
        self.program.topics.contains(&topic)
    }

    pub(super) fn is_constant(&self) -> bool {
        self.program.topics.is_empty()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Effect {
    #[default]
    Allow,
    Deny,
}

/// Reads and compiles the config's `rules`.
pub(super) fn read_all<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Rule>, D::Error> {
    struct Rules;

    impl<'de> Visitor<'de> for Rules {
        type Value = Vec<Rule>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of rules")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Rule>, A::Error> {
            let mut rules = Vec::new();
            while let Some(rule) = items.next_element_seed(After(&rules))? {
                rules.push(rule);
            }
            Ok(rules)
        }
    }

    list.deserialize_seq(Rules)
}

/// Reads the rule after these. It does so as a newtype, within which a mistake has the rule's line.
struct After<'a>(&'a [Rule]);

impl<'de> DeserializeSeed<'de> for After<'_> {
    type Value = Rule;

    fn deserialize<D: Deserializer<'de>>(self, item: D) -> Result<Rule, D::Error> {
        item.deserialize_newtype_struct("Rule", self)
    }
}

impl<'de> Visitor<'de> for After<'_> {
    type Value = Rule;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a rule")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, item: D) -> Result<Rule, D::Error> {
        let written = Written::deserialize(item)?;
        let name = written.name.clone();
        let rule = written.compile(self.0);
        rule.map_err(|error| de::Error::custom(format!("rule `{name}`: {error}")))
    }
}

#[derive(serde::Deserialize)]
struct Written {
    name: String,
    allow: Option<String>,
    deny: Option<String>,
}

impl Written {
    fn compile(self, earlier: &[Rule]) -> Result<Rule, Error> {
        let Self { name, allow, deny } = self;
        if name.trim().is_empty() || name == DEFAULT || earlier.iter().any(|rule| rule.name == name)
        {
            return Err(
                Error::usage("a verdict could not be traced to it by this name")
                    .help("give each rule a name of its own, other than `default`"),
            );
        }
        let (effect, source) = match (allow, deny) {
            (Some(source), None) => (Effect::Allow, source),
            (None, Some(source)) => (Effect::Deny, source),
            _ => {
                return Err(Error::usage("it needs either `allow` or `deny`")
                    .help("give one of them a condition, as in deny: 'tool.name == \"shell\"'"));
            }
        };
        Ok(Rule {
            name,
            effect,
            program: compile(&source)?,
        })
    }
}

/// The rule that a verdict names when none has matched.
pub(super) const DEFAULT: &str = "default";
