//! JSON-RPC, which MCP and A2A share.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// False only if `body` has no key `method`, so that a long prompt is not parsed to learn that it
/// is no call.
pub(super) fn may_be_call(body: &[u8]) -> bool {
    static SPELLINGS: LazyLock<[Finder<'static>; 3]> =
        // Each of the key's letters has an escape that begins in one of the last two ways.
        LazyLock::new(|| [r#""method""#, r"\u006", r"\u007"].map(Finder::new));
    SPELLINGS
        .iter()
        .any(|spelling| spelling.find(body).is_some())
}
