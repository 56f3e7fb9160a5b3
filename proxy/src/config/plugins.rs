//! The config's list of plugins, and the registry that gives its names a meaning.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::node::Value;
use super::{Mistake, Node, ibac};
use crate::pipeline::{Mode, Pipeline, Plugin, Stage};
use crate::plugins::{A2aParser, InferenceParser, McpParser, Policy};

/// The plugins that a config may list.
#[derive(Clone)]
pub(crate) struct Registry(BTreeMap<String, Factory>);

/// It also gets the config file's path, where relative paths start.
type Factory = Arc<dyn Fn(&Listed, &Path) -> Result<Stage, Mistake> + Send + Sync>;

impl Registry {
    /// The built-in plugins.
    pub(crate) fn new() -> Self {
        let mut registry = Self(BTreeMap::new());
        registry.register("mcp", |()| Ok(McpParser::default()));
        registry.register("a2a", |()| Ok(A2aParser::default()));
        registry.register("inference", |()| Ok(InferenceParser));
        registry.register("policy", |policy: Policy| Ok(policy));
        let ibac = |listed: &Listed, file: &Path| {
            let plugin = ibac::read(&listed.config, file)?;
            Ok(Stage::new(&listed.name, listed.mode, plugin))
        };
        registry.0.insert("ibac".to_owned(), Arc::new(ibac));
        registry
    }

    /// Adds a plugin, in place of any other of that name.
    pub(crate) fn register<C: DeserializeOwned, P: Plugin>(
        &mut self,
        name: &str,
        factory: impl Fn(C) -> Result<P, Box<dyn Error + Send + Sync>> + Send + Sync + 'static,
    ) {
        let factory = move |listed: &Listed, _: &Path| {
            let plugin = factory(C::deserialize(&listed.config)?)
                .map_err(|error| Mistake::new(error.to_string()))?;
            Ok(Stage::new(&listed.name, listed.mode, plugin))
        };
        self.0.insert(name.to_owned(), Arc::new(factory));
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    pub(super) fn pipeline(
        &self,
        list: &[Listed],
        file: &Path,
        content: bool,
    ) -> Result<Pipeline, Mistake> {
        let mut stages = Vec::new();
        let mut lines = Vec::new();
        for listed in list {
            let Listed { name, line, .. } = listed;
            let unknown = || Mistake::unknown("plugin", name, &self.names()).at(*line);
            let factory = self.0.get(name).ok_or_else(unknown)?;
            // A plugin that is off is not made, so that one that cannot start can be switched off.
            if listed.mode != Mode::Off {
                let place = |mistake: Mistake| mistake.within(&format!("plugin `{name}`"));
                stages.push(factory(listed, file).map_err(|mistake| place(mistake).at(*line))?);
                lines.push(*line);
            }
        }
        Pipeline::new(stages, content).map_err(|misconfigured| {
            Mistake::new(misconfigured.problem)
                .at(lines[misconfigured.position])
                .help(misconfigured.help)
        })
    }
}

/// One item of the config's `plugins`.
#[derive(Debug)]
pub(super) struct Listed {
    name: String,
    line: usize,
    mode: Mode,
    config: Node,
}

impl Listed {
    pub(super) fn defaults() -> Vec<Self> {
        let names = ["mcp", "a2a", "inference"];
        names.map(|name| Self::named(name, 1)).into()
    }

    pub(super) fn read_all(node: &Node) -> Result<Vec<Self>, Mistake> {
        match node.value {
            // This could mean either the default list or none.
            Value::Null => Err(node
                .expected("a list")
                .help("write `plugins: []` for none, or remove the key for the default list")),
            _ => node.each(Self::read),
        }
    }

    fn read(node: &Node) -> Result<Self, Mistake> {
        if let Some(name) = node.text() {
            return Ok(Self::named(name, node.line));
        }
        let how = "write `- NAME`, or `- name: NAME` with `mode` and `config` below it";
        let [name, mode, config] = node.fields(["name", "mode", "config"]).map_err(|mistake| {
            if has_name(node) {
                mistake
            } else {
                mistake.help(how)
            }
        })?;
        let Some((name, line)) = name.and_then(|name| Some((name.text()?, name.line))) else {
            return Err(Mistake::new("a plugin has no name").at(node.line).help(how));
        };
        let mut listed = Self::named(name, line);
        if let Some(mode) = mode {
            listed.mode = read_mode(mode)?;
        }
        if let Some(config) = config {
            listed.config = config.clone();
        }
        Ok(listed)
    }

    fn named(name: &str, line: usize) -> Self {
        Self {
            name: name.to_owned(),
            line,
            mode: Mode::default(),
            config: Node::null(line, "config"),
        }
    }
}

fn has_name(node: &Node) -> bool {
    let entries = node.entries("name").unwrap_or_default();
    entries.iter().any(|(_, value)| value.key == "name")
}

fn read_mode(node: &Node) -> Result<Mode, Mistake> {
    match node.text() {
        Some("enforce") => Ok(Mode::Enforce),
        Some("observe") => Ok(Mode::Observe),
        Some("off") => Ok(Mode::Off),
        Some(other) => {
            Err(Mistake::unknown("mode", other, &["enforce", "observe", "off"]).at(node.line))
        }
        None => Err(node
            .expected("a mode")
            .help("write `enforce`, `observe` or `off`")),
    }
}
