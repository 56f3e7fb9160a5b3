//! The `weir` binary.

fn main() -> std::process::ExitCode {
    weir_proxy::Weir::new().run()
}
