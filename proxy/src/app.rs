//! The `weir` program, for a binary that adds plugins of its own.

use std::error::Error;
use std::fmt;
use std::process::ExitCode;

use serde::de::DeserializeOwned;

use crate::config::Registry;
use crate::pipeline::Plugin;

/// The whole of the `weir` command line, with the built-in plugins and any that are added.
///
/// ```no_run
/// use weir_proxy::Weir;
/// use weir_proxy::plugin::Plugin;
///
/// struct Idle;
///
/// impl Plugin for Idle {
///     type State = ();
/// }
///
/// fn main() -> std::process::ExitCode {
///     Weir::new().plugin("idle", |()| Ok(Idle)).run()
/// }
/// ```
#[must_use]
pub struct Weir {
    registry: Registry,
}

impl Weir {
    /// Weir with the built-in plugins.
    pub fn new() -> Self {
        Self {
            registry: Registry::new(),
        }
    }

    /// Lets the config's `plugins` list `name`, in place of any other plugin of that name.
    ///
    /// `factory` runs if the plugin is listed and not `off`: at start, and again at each reload of
    /// the config, then on a thread that has no async runtime. What must outlive a reload belongs in
    /// the closure. It gets the entry's `config` as a `C`, which is `()` for a plugin that takes
    /// none. A key that `C` lacks, and an error from `factory`, are reported as mistakes in the
    /// config, with their line.
    pub fn plugin<C: DeserializeOwned, P: Plugin>(
        mut self,
        name: &str,
        factory: impl Fn(C) -> Result<P, Box<dyn Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        self.registry.register(name, factory);
        self
    }

    /// Does what the process's arguments ask. Call it from `main`, outside any async runtime.
    pub fn run(self) -> ExitCode {
        crate::cli::main(self.registry)
    }
}

impl Default for Weir {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Weir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plugins = self.registry.names();
        f.debug_struct("Weir").field("plugins", &plugins).finish()
    }
}
