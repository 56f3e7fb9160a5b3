//! The config's `tls`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{HostPattern, Mistake, Node, or_default};

/// What is intercepted, and who trusts whom.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TlsConfig {
    pub(crate) intercept: Vec<HostPattern>,
    pub(crate) bypass: Vec<HostPattern>,
    /// Files of certificates that are trusted upstream, beside the system's.
    pub(crate) upstream_ca: Vec<PathBuf>,
    pub(crate) trust: Trust,
    /// `None` is the CA in the state directory.
    pub(crate) ca: Option<CaFiles>,
    pub(super) quic: Quic,
}

impl TlsConfig {
    pub(crate) fn refuses_quic(&self) -> bool {
        self.quic == Quic::Refuse && !self.intercept.is_empty()
    }

    pub(super) fn read(node: &Node, config: &Path) -> Result<Self, Mistake> {
        let [intercept, bypass, upstream_ca, trust, ca, quic] =
            node.fields(["intercept", "bypass", "upstream_ca", "trust", "ca", "quic"])?;
        let hosts = |list: &Node| list.each(HostPattern::read);
        Ok(Self {
            intercept: or_default(intercept, hosts)?,
            bypass: or_default(bypass, hosts)?,
            upstream_ca: or_default(upstream_ca, |list| {
                list.each(|item| read_path(item, config))
            })?,
            trust: or_default(trust, |node| Trust::deserialize(node))?,
            ca: or_default(ca, |node| CaFiles::read(node, config))?,
            quic: or_default(quic, |node| Quic::deserialize(node))?,
        })
    }
}

/// How a workload comes to trust the CA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Trust {
    /// The operator sees to it.
    #[default]
    None,
    /// Weir adds the CA to the workload's bundles.
    Inject,
}

/// What becomes of UDP to port 443 while anything is intercepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Quic {
    #[default]
    Refuse,
    Allow,
}

/// The operator's own CA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CaFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl CaFiles {
    fn read(node: &Node, config: &Path) -> Result<Option<Self>, Mistake> {
        match node.fields(["certificate", "key"])? {
            [None, None] => Ok(None),
            [Some(certificate), Some(key)] => Ok(Some(Self {
                certificate: read_path(certificate, config)?,
                key: read_path(key, config)?,
            })),
            _ => Err(Mistake::new("`ca` takes both `certificate` and `key`")
                .at(node.line)
                .help("give the path of each; they may be the same file")),
        }
    }
}

/// A relative path starts at the config's directory, so that it does not matter where Weir starts.
pub(super) fn read_path(node: &Node, config: &Path) -> Result<PathBuf, Mistake> {
    match node.text() {
        // Without quoting it, since it may be a private key.
        Some(text) if text.contains("-----BEGIN") => {
            let problem = format!("`{}` takes a path, but found PEM text", node.key);
            Err(Mistake::new(problem)
                .at(node.line)
                .help("put the text in a file, and give that file's path"))
        }
        Some(text) if !text.is_empty() => Ok(config.with_file_name("").join(text)),
        _ => Err(node.expected("a path").help("name a PEM file")),
    }
}
