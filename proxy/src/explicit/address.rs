//! The values of `--forward` and `--reverse`. Each error is the fix.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use rustls::pki_types::DnsName;

/// A listener, and the server that it stands before.
#[derive(Clone, Debug)]
pub(crate) struct Reverse {
    pub(crate) listen: SocketAddr,
    pub(super) host: String,
    pub(super) port: u16,
}

impl FromStr for Reverse {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (listen, backend) = text
            .split_once('=')
            .ok_or("write LISTEN=BACKEND, as in 0.0.0.0:8080=127.0.0.1:9000")?;
        let (host, port) = match backend.parse::<SocketAddr>() {
            Ok(address) => Some((address.ip().to_string(), address.port())),
            Err(_) => backend.split_once(':').and_then(|(name, port)| {
                DnsName::try_from(name).ok()?;
                Some((name.to_owned(), port.parse().ok()?))
            }),
        }
        .filter(|(_, port)| *port != 0)
        .ok_or(
            "write the backend as a host and a port, with no scheme or path, as in \
             127.0.0.1:9000, [::1]:9000 or agent:9000",
        )?;
        let listen = parse_listen(listen)?;
        Ok(Self { listen, host, port })
    }
}

impl fmt::Display for Reverse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { listen, host, port } = self;
        match host.contains(':') {
            true => write!(f, "{listen}=[{host}]:{port}"),
            false => write!(f, "{listen}={host}:{port}"),
        }
    }
}

/// A port alone is refused: either guess at its address would surprise someone.
pub(crate) fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Err(format!(
            "say where to listen: 127.0.0.1:{port} for this machine alone, or 0.0.0.0:{port} or \
             [::]:{port} for others too"
        ));
    }
    let local = text.strip_prefix("localhost:").map(str::parse::<u16>);
    let address = match local {
        Some(Ok(port)) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        _ => text.parse::<SocketAddr>(),
    };
    let mut address = address
        .map_err(|_| "listen on an address and a port, as in 127.0.0.1:8080 or [::1]:8080")?;
    address.set_ip(address.ip().to_canonical());
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::HostPattern;

    #[test]
    fn a_reverse_is_an_address_and_a_host() {
        for (text, meaning) in [
            ("[::]:80=[::1]:81", "[::]:80=[::1]:81"),
            ("localhost:80=agent:81", "127.0.0.1:80=agent:81"),
            ("[::ffff:127.0.0.1]:0=10.0.0.1:1", "127.0.0.1:0=10.0.0.1:1"),
        ] {
            assert_eq!(text.parse::<Reverse>().unwrap().to_string(), meaning);
        }
        for (text, fix) in [
            ("127.0.0.1:80", "LISTEN=BACKEND"),
            (":80=a:81", "0.0.0.0:80"),
            ("80=a:81", "127.0.0.1:80"),
            ("a:80=a:81", "an address and a port"),
            ("127.0.0.1:80=81", "a host and a port"),
            ("127.0.0.1:80=:81", "a host and a port"),
            ("127.0.0.1:80=a:0", "a host and a port"),
            ("127.0.0.1:80=http://a:81", "no scheme"),
        ] {
            let error = text.parse::<Reverse>().unwrap_err();
            assert!(error.contains(fix), "{text}: {error}");
        }
    }

    #[test]
    fn clients_are_addresses_and_networks() {
        let mapped = HostPattern::network("::ffff:10.0.0.0/104").unwrap();
        assert_eq!(mapped, HostPattern::network("10.0.0.0/8").unwrap());
        for (text, fix) in [
            ("*", "one address"),
            ("agent", "one address"),
            ("10.1.0.0/8", "10.0.0.0/8"),
        ] {
            assert!(
                HostPattern::network(text).unwrap_err().contains(fix),
                "{text}"
            );
        }
    }
}
