//! Reads a Postgres URL as hosts hand it out, so that the app's own serves as it is.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Check, Fault, Roots};
use crate::error::{Error, Result, describe};

/// What to say to a URL whose scheme is `prisma+postgres` or `prisma`.
pub(in crate::store) const PRISMA_HINT: &str = "a prisma+postgres:// or prisma:// URL speaks HTTP, to Prisma's own \
    client: use the database's postgres:// URL, which the Prisma Console and `prisma dev` also give";

/// Neon and Prisma Postgres. Both have certificates from public authorities, and charge for being kept busy.
const SERVERLESS_DOMAINS: [&str; 2] = [".neon.tech", ".db.prisma.io"];

const DRIVER_KEYS: &str = "application_name channel_binding connect_timeout dbname host hostaddr keepalives \
    keepalives_idle keepalives_interval keepalives_retries load_balance_hosts options password port sslnegotiation \
    target_session_attrs tcp_user_timeout user";
const OWN_KEYS: &str = "connection_limit ssl sslaccept sslcert sslkey sslmode sslrootcert";
/// Any other key is ignored, unless it holds one of these words: it may then ask for protection that it would not get.
const SECURITY_WORDS: [&str; 7] = ["auth", "cert", "channel", "gssenc", "require", "ssl", "tls"];
/// These hold such a word, but ask for no more than every connection has.
const HARMLESS: &str = "gssencmode=disable gssencmode=prefer requiressl=0 ssl_min_protocol_version=tlsv1.2 \
    sslcertmode=allow sslcompression=0 sslcompression=1 sslsni=0 sslsni=1";

pub(super) struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// Prisma's `connection_limit`, which is at least 1.
    pub connection_limit: Option<usize>,
    /// Whether the host is one on which an idle process should leave the database alone.
    pub sleeps: bool,
}

impl Server {
    /// `address` is the URL after its scheme.
    pub fn parse(address: &str) -> Result<Self> {
        // No fault quotes the URL, which holds the password.
        Self::read(address).map_err(|fault| Error::Setup(format!("the Postgres URL is wrong: {}", describe(&*fault))))
    }

    fn read(address: &str) -> Result<Self, Fault> {
        let (credentials, location) = split(address.strip_prefix("//").ok_or("it must start with postgres://")?);
        let (place, query) = location.split_once('?').unwrap_or((location, ""));
        let (mut own, mut passed) = (HashMap::new(), String::new());
        for pair in query.split('&') {
            let Some((key, value)) = url::form_urlencoded::parse(pair.as_bytes()).next() else { continue };
            let key = key.to_ascii_lowercase();
            if listed(OWN_KEYS, &key) {
                own.insert(key, value);
            } else if listed(DRIVER_KEYS, &key) {
                passed += &format!("{key}={}&", pair.split_once('=').unwrap_or_default().1);
            } else if pair.contains('@') {
                // What was taken for the host may be the middle of a password.
                return Err("its host is unclear: write ? as %3F in the password, and @ as %40 after the host".into());
            } else if SECURITY_WORDS.iter().any(|word| key.contains(word)) && !listed(HARMLESS, pair) {
                return Err(format!("{key:?} concerns security, and is not supported: use sslmode instead").into());
            }
        }
        // The driver ends the credentials at the first `@`, wherever that is.
        let [credentials, location] = [credentials, &format!("{place}?{passed}")].map(|part| part.replace('@', "%40"));
        let at = if credentials.is_empty() { "" } else { "@" };
        let mut config: Config = format!("postgres://{credentials}{at}{location}").parse()?;
        if config.get_application_name().is_none() {
            config.application_name("oncehook");
        }

        let setting = |key: &str| own.get(key).map(|value| &**value);
        let sleeps = config.get_hosts().iter().any(is_serverless);
        let (mode, check) = security(setting, sleeps)?;
        config.ssl_mode(mode);
        let roots = match setting("sslrootcert") {
            None if sleeps => Roots::Public,
            None | Some("system") => Roots::System,
            Some(given) => Roots::Given(given),
        };
        let tls = tls::connector(check, roots, setting("sslcert"), setting("sslkey"))?;
        let limit = setting("connection_limit").map(str::parse::<NonZeroUsize>).transpose();
        let limit = limit.map_err(|_| "connection_limit must be a whole number, 1 or more")?;
        Ok(Self { config, tls, connection_limit: limit.map(usize::from), sleeps })
    }
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry.eq_ignore_ascii_case(word))
}

/// Parts the credentials from the rest. People paste passwords with a raw `@`, `/` or `?`, and a database's name or a
/// setting may hold an `@` too. So the credentials end at the first `@` that `hosts[/database][?settings]` follows.
fn split(address: &str) -> (&str, &str) {
    let ends_in_value = |query: &str| {
        let pair = query.rsplit('&').next().unwrap_or_default();
        pair.starts_with(|first: char| first.is_ascii_alphabetic()) && pair.contains('=')
    };
    let is_location = |(credentials, rest): &(&str, &str)| {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        !(if credentials.is_empty() { place } else { hosts }).contains('@')
            && !database.contains(['/', ':'])
            && query.split_once('@').is_none_or(|(before, _)| ends_in_value(before))
            && format!("postgres://{hosts}").parse::<Config>().is_ok()
    };
    let at_each = address.match_indices('@').map(|(at, _)| (&address[..at], &address[at + 1..]));
    std::iter::once(("", address))
        .chain(at_each)
        .find(|split| !split.1.contains('@') || is_location(split))
        .unwrap_or_default()
}

fn is_serverless(host: &Host) -> bool {
    let under = |name: &str, domain| format!(".{}", name.trim_end_matches('.')).to_ascii_lowercase().ends_with(domain);
    matches!(host, Host::Tcp(name) if SERVERLESS_DOMAINS.iter().any(|domain| under(name, *domain)))
}

/// Gives `sslmode` the meaning that it has in libpq, except that a host with a `public` certificate is verified.
fn security<'a>(setting: impl Fn(&str) -> Option<&'a str>, public: bool) -> Result<(SslMode, Check), Fault> {
    let mode = match (setting("sslmode"), setting("ssl")) {
        (None, Some("true" | "1")) => "require",
        (None, Some("false" | "0")) => "disable",
        (mode, ssl) => mode.or(ssl).unwrap_or("prefer"),
    };
    let roots = setting("sslrootcert");
    let strict = roots == Some("system") || setting("sslaccept") == Some("strict") || public;
    let if_given = if roots.is_some() { Check::Chain } else { Check::Nothing };
    Ok(match mode {
        "disable" => (SslMode::Disable, Check::Nothing),
        "allow" | "prefer" | "require" | "verify-ca" if strict => (SslMode::Require, Check::ChainAndName),
        "allow" | "prefer" => (SslMode::Prefer, if_given),
        "require" => (SslMode::Require, if_given),
        "no-verify" => (SslMode::Require, Check::Nothing),
        "verify-ca" if roots.is_some() => (SslMode::Require, Check::Chain),
        // Anyone can get a public root's signature, so there only the name proves anything.
        "verify-ca" | "verify-full" => (SslMode::Require, Check::ChainAndName),
        _ => return Err("sslmode must be disable, allow, prefer, require, no-verify, verify-ca or verify-full".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_is_taken_for_the_host() {
        let pieces = ["@", "/", "?", ":", "#", "&", "=", "%z", "[", ",", " ", "x", "12", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let password: String = (0..6).map(|_| pieces[random.usize(..pieces.len())]).collect();
            match Server::parse(&format!("//me:{password}@db:6543/app?user=a@b&sslmode=disable")) {
                Ok(Server { config, .. }) => {
                    let read = (config.get_password(), config.get_hosts(), config.get_dbname());
                    assert_eq!(read, (Some(password.as_bytes()), &[Host::Tcp("db".into())][..], Some("app")));
                }
                Err(error) => assert!(
                    password.contains('x') && password.contains('=') && error.to_string().contains("%3F"),
                    "{password}"
                ),
            }
        }
        for address in [
            "//me:pw@db/my@app",
            "//me:12/x@db",
            "//db?password=a@b",
            "//me@db/?dbname=a@b",
            "//me:@@db",
            "//me:p@ss/w?rd#:%[&= é@db/app",
        ] {
            assert_eq!(Server::parse(address).unwrap().config.get_hosts(), [Host::Tcp("db".into())], "{address}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn the_host_can_be_a_sockets_folder() {
        let config = Server::parse("//me:p@ss@/app?host=/cloudsql/shop:europe-west1:db").unwrap().config;
        assert_eq!(config.get_hosts(), [Host::Unix("/cloudsql/shop:europe-west1:db".into())]);
        assert_eq!(config.get_password(), Some(&b"p@ss"[..]));
    }

    #[test]
    fn the_url_says_how_to_pool() {
        for (address, expected) in [
            ("//me@EP-1-pooler.eu-west-2.aws.Neon.Tech./app?connection_limit=3", (Some(3), true)),
            ("//me@db.prisma.io:5432/?pool=true", (None, true)),
            ("//me@pooled.db.prisma.io", (None, true)),
            ("//me:neon.tech@not-neon.tech/neon.tech", (None, false)),
        ] {
            let server = Server::parse(address).unwrap();
            assert_eq!((server.connection_limit, server.sleeps), expected, "{address}");
        }
        assert_eq!(Server::parse("//a.neon.tech?hostaddr=127.0.0.1").unwrap().config.get_hostaddrs().len(), 1);
    }
}
