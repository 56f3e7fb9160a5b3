//! OpenSSL makes the operator's files here, and judges what Weir signs.

mod leaves;
mod own;
mod scope;
mod store;
mod verifier;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustls::pki_types::ServerName;
use tempfile::TempDir;

use super::Authority;
use super::issuer::encode;

/// A directory to run `openssl` in.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    fn openssl(&self, arguments: &str) {
        let output = Command::new("openssl")
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .output()
            .expect("run openssl");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "openssl {arguments}: {complaint}");
    }

    /// Makes `name.crt` and `name.key`, with no extension but the key identifiers and those in `more`.
    #[track_caller]
    fn certify(&self, name: &str, more: &str) {
        let key = if more.contains("key ") { "" } else { P256 };
        let subject = if more.contains("-subj") {
            String::new()
        } else {
            format!("-subj /CN={name}")
        };
        self.write(
            "openssl.cnf",
            "[req]\ndistinguished_name=name\nx509_extensions=all\n[name]\n\
             [all]\nsubjectKeyIdentifier=hash\nauthorityKeyIdentifier=keyid\n",
        );
        self.openssl(&format!(
            "req -config openssl.cnf -x509 -noenc -days 90 -keyout {name}.key -out {name}.crt \
             {key} {subject} {more}"
        ));
    }

    /// Has OpenSSL, at its strictest, verify the chain that `authority` gives for `host`.
    #[track_caller]
    fn assert_verifies(&self, authority: &Authority, host: &str) {
        let name = ServerName::try_from(host).unwrap();
        let chain = &authority.leaf(&name).unwrap().cert;
        self.write("trusted.pem", authority.certificate());
        self.write(
            "sent.pem",
            chain.iter().map(|der| encode(der)).collect::<String>(),
        );
        let kind = match name {
            ServerName::IpAddress(_) => "ip",
            _ => "hostname",
        };
        self.openssl(&format!(
            "verify -x509_strict -check_ss_sig -auth_level 2 -purpose sslserver -verify_{kind} {host} \
             -trusted trusted.pem -untrusted sent.pem sent.pem"
        ));
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl ToString>, words: &[&str]) {
    let error = result.err().expect("an error").to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const CA: &str = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign";
