//! The `weir` binary.

/// Against glibc's, it saves a tenth of a request's CPU and holds less memory for each stream.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    weir_proxy::Weir::new().run()
}
