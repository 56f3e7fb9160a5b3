//! `weir wait`.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use nix::sys::signal::{SigSet, Signal};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::capture::wait::{ADDRESS, COVERED, UNCOVERED};
use crate::config::parse_time;
use crate::error::Error;

/// Wait, inside a workload, until Weir covers it
///
/// Run it as a pod's init container, and the pod's other containers are captured from their first
/// connection. It needs no privileges, and sends nothing beyond loopback.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Wait {
    /// Fail after this long
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = parse_time)]
    timeout: Duration,

    /// Then write the system's root certificates and Weir's CA to this file, for SSL_CERT_FILE
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Wait {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        if process::id() == 1 {
            end_on_a_signal();
        }
        let authority = self.wait()?;
        if let Some(path) = &self.bundle {
            write(path, &bundle(&authority)?).map_err(|error| {
                Error::new(format!("cannot write {}: {error}", path.display())).help(
                    "name a file in a directory that this user can write to, such as an emptyDir",
                )
            })?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Gives the CA's certificate, which is empty unless TLS is intercepted.
    fn wait(&self) -> Result<String, Error> {
        let (start, mut refusal) = (Instant::now(), None);
        let left = || self.timeout.saturating_sub(start.elapsed());
        while !left().is_zero() {
            let answer = ask(left()).unwrap_or_default();
            if let Some(authority) = answer.strip_prefix(COVERED) {
                return Ok(authority.to_owned());
            }
            let reason = answer.strip_prefix(UNCOVERED);
            refusal = reason.map(|it| it.trim_end().to_owned()).or(refusal);
            thread::sleep((start.elapsed() / 8).clamp(SOON, SELDOM).min(left()));
        }
        let (reason, help) = match &refusal {
            Some(reason) => (reason.as_str(), "the log of this node's Weir says more"),
            None => ("no Weir has answered", NO_ANSWER),
        };
        let problem = format!("not covered after {:?}: {reason}", self.timeout);
        Err(Error::new(problem).help(help))
    }
}

/// The kernel drops a signal that a container's first process does not ask for, so a pod that is
/// deleted while it waits would stay for its whole grace period.
fn end_on_a_signal() {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    if signals.thread_block().is_ok() {
        // Without the thread, SIGKILL still ends it.
        let _ = thread::Builder::new().spawn(move || {
            if let Ok(signal) = signals.wait() {
                process::exit(128 + signal as i32);
            }
        });
    }
}

/// The body of the answer, if all of it came. Without Weir, it may be that of the workload's own server.
fn ask(patience: Duration) -> Option<String> {
    let mut stream = TcpStream::connect_timeout(&ADDRESS, patience.min(SELDOM)).ok()?;
    stream.set_read_timeout(Some(patience.min(SILENCE))).ok()?;
    let request = format!("GET / HTTP/1.1\r\nhost: {ADDRESS}\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    let mut response = String::new();
    stream.take(MAX_ANSWER).read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    let length = format!("content-length: {}", body.len());
    (head.lines().any(|line| line == length)).then(|| body.to_owned())
}

fn bundle(authority: &str) -> Result<String, Error> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    let authority: Vec<_> = CertificateDer::pem_slice_iter(authority.as_bytes())
        .flatten()
        .collect();
    // Trust may have been injected here already.
    roots.retain(|root| !authority.contains(root));
    if roots.is_empty() {
        let problem = "found no root certificates, so the bundle would reject every public server";
        return Err(Error::new(problem)
            .help("install ca-certificates here, or name a file of roots in SSL_CERT_FILE"));
    }
    Ok(roots.iter().chain(&authority).map(pem).collect())
}

fn pem(certificate: &CertificateDer<'_>) -> String {
    let lines = certificate.chunks(48).map(|it| STANDARD.encode(it) + "\n");
    let lines: String = lines.collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn write(path: &Path, bundle: &str) -> io::Result<()> {
    fs::write(path, bundle)?;
    // The containers that read it may run as other users, whatever the umask is here.
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

const NO_ANSWER: &str = "check that Weir runs on this node and that the pod has the label that it \
    selects, `weir/capture=enabled` by default; it cannot cover gVisor or Kata";

/// The bounds of the pause between two questions.
const SOON: Duration = Duration::from_millis(10);
const SELDOM: Duration = Duration::from_millis(500);

/// Longer than Weir keeps a question open.
const SILENCE: Duration = Duration::from_secs(30);

const MAX_ANSWER: u64 = 64 << 10;

const EXAMPLES: &str = "\
Examples:
  weir wait && exec python agent.py
  weir wait --timeout 30s --bundle /weir/ca.pem";
