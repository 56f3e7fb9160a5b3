//! Certificates for a test's servers, and a place for Weir's own CA.

use std::fs;
use std::path::Path;
use std::process::Command;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

use crate::{Network, Weir, succeed};

/// A directory with `origin.pem`, a CA; `server.pem` and `server.key`, which it has issued for
/// [`HOSTS`](Self::HOSTS); and `public.pem`, a CA that stands for a distribution's roots.
#[derive(Debug)]
pub struct Pki(TempDir);

impl Pki {
    /// The server's names.
    pub const HOSTS: [&str; 3] = ["api.test", "pinned.test", "other.test"];

    /// Makes new keys.
    pub fn create() -> Self {
        let pki = Self(TempDir::new().expect("make a directory"));
        let (origin, key) = (
            authority("Origin"),
            KeyPair::generate().expect("make a key"),
        );
        let mut server = CertificateParams::new(Self::HOSTS.map(String::from)).expect("name it");
        server.use_authority_key_identifier_extension = true;
        let server = server.signed_by(&key, &origin).expect("sign");
        for (name, pem) in [
            ("origin.pem", origin.pem()),
            ("server.pem", server.pem()),
            ("server.key", key.serialize_pem()),
            ("public.pem", authority("Public").pem()),
        ] {
            put(pki.0.path(), name, pem);
        }
        pki
    }

    /// The path of `name` in the directory.
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// What the file `name` holds.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect("read the file")
    }

    /// Options for a Weir that trusts `origin.pem`, and has `tls` as further keys of that section.
    pub fn options(&self, tls: &str) -> [String; 2] {
        let config = format!("tls: {{upstream_ca: [origin.pem], {tls}}}");
        put(self.0.path(), "weir.yaml", config);
        [
            format!("--config={}", self.path("weir.yaml")),
            format!("--state-dir={}", self.path("state")),
        ]
    }

    /// The certificate of that Weir's CA.
    pub fn weirs_ca(&self) -> String {
        succeed(Command::new(Weir::binary()).args(["ca", "--state-dir", &self.path("state")]))
    }

    /// Gives a container's `root` the server's names, and `public.pem` as Debian's bundle.
    pub fn furnish(&self, root: &Path) {
        let hosts = format!("{} {}\n", Network::SERVER_V4, Self::HOSTS.join(" "));
        put(root, "etc/hosts", hosts);
        put(
            root,
            "etc/ssl/certs/ca-certificates.crt",
            self.read("public.pem"),
        );
    }
}

/// Writes the file at `path` below `root`, and the directories that lead to it.
pub fn put(root: &Path, path: &str, contents: impl AsRef<[u8]>) {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().expect("it is below the root")).expect("make directories");
    fs::write(path, contents).expect("write the file");
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate().expect("make a key");
    CertifiedIssuer::self_signed(parameters, key).expect("sign")
}
