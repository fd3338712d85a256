//! A source's URL. No error from here repeats the URL, since it may hold a password.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::options::choose;
use crate::{Error, Result};

/// Text that must never be printed. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Secret {
        Secret(text)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// As in libpq.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub scheme: String,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub database: Option<String>,
    pub socket: Option<String>,
    pub ssl_mode: SslMode,
    /// A file of trusted certificates, or `system`.
    pub ssl_root_cert: Option<String>,
    /// The URL without its password.
    pub public_url: String,
}

const FORM: &str = "Write it as mysql://user@host:port/database, and pass the password as password => '...'. \
                    Inside a URL, characters such as @ / : ? # must be percent-encoded.";

impl Address {
    /// Splits a URL into its public parts and its password.
    pub fn parse(text: &str) -> Result<(Address, Option<Secret>)> {
        let malformed =
            |cause: &dyn fmt::Display| Error::invalid(format!("the source's URL is not valid: {cause}"), FORM);
        let mut url = Url::parse(text.trim()).map_err(|error| malformed(&error))?;
        if !url.has_authority() {
            return Err(malformed(&"it has no \"://\""));
        }
        // An unescaped / ? or # in a password pushes the rest of it into a part that we would store and show.
        if url.fragment().is_some() || url.path().contains('@') || url.query().is_some_and(|query| query.contains('@'))
        {
            return Err(malformed(&"it has a # or a misplaced @"));
        }
        let rest = format!("{}?{}", url.path(), url.query().unwrap_or_default()).to_ascii_lowercase();
        if rest.contains("password=") || rest.contains("pwd=") {
            return Err(malformed(&"a password cannot be a parameter"));
        }
        let decode = |text: &str| -> Result<Option<String>> {
            let decoded = percent_decode_str(text).decode_utf8().map_err(|_| malformed(&"an escape is not UTF-8"))?;
            if decoded.contains('\0') {
                return Err(malformed(&"it holds a NUL character"));
            }
            Ok(Some(decoded.into_owned()).filter(|text| !text.is_empty()))
        };

        let password = decode(url.password().unwrap_or_default())?.map(Secret);
        if url.password().is_some() {
            url.set_password(None).map_err(|()| malformed(&"it has a password and no host"))?;
        }
        let mut address = Address {
            scheme: url.scheme().to_owned(),
            host: url.host().map(|host| match host {
                Host::Ipv6(address) => address.to_string(),
                other => other.to_string(),
            }),
            port: url.port(),
            user: decode(url.username())?,
            database: decode(url.path().trim_matches('/'))?,
            socket: None,
            ssl_mode: SslMode::Prefer,
            ssl_root_cert: None,
            public_url: url.to_string(),
        };

        let mut ssl_mode = None;
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            match name {
                "sslmode" => ssl_mode = Some(choose("sslmode", value, SSL_MODES)?),
                "sslrootcert" => address.ssl_root_cert = decode(value)?,
                "socket" => address.socket = decode(value)?,
                _ => {
                    return Err(Error::invalid(
                        format!("unknown parameter \"{name}\" in the source's URL"),
                        "The parameters are sslmode, sslrootcert and socket.",
                    )
                    .suggest(name, ["sslmode", "sslrootcert", "socket"]));
                }
            }
        }
        address.ssl_mode = match (ssl_mode, address.ssl_root_cert.as_deref()) {
            (None | Some(SslMode::VerifyFull), Some("system")) => SslMode::VerifyFull,
            (Some(_), Some("system")) => {
                return Err(Error::invalid("sslrootcert=system needs sslmode=verify-full", "Leave sslmode out."));
            }
            (mode, _) => mode.unwrap_or(SslMode::Prefer),
        };
        Ok((address, password))
    }

    /// The file of trusted certificates, if the URL names one.
    pub fn root_cert_file(&self) -> Option<&str> {
        self.ssl_root_cert.as_deref().filter(|&name| name != "system")
    }
}

const SSL_MODES: &[(&str, SslMode)] = &[
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_decoded_and_moved_out() {
        let (address, password) =
            Address::parse("mysql://re%40der:p%2F%40ss@[::1]:3307/my%20db?sslmode=require").unwrap();
        assert_eq!(password.unwrap().reveal(), "p/@ss");
        assert_eq!(address.public_url, "mysql://re%40der@[::1]:3307/my%20db?sslmode=require");
        assert_eq!(address.user.as_deref(), Some("re@der"));
        assert_eq!((address.host.as_deref(), address.port), (Some("::1"), Some(3307)));
        assert_eq!((address.database.as_deref(), address.ssl_mode), (Some("my db"), SslMode::Require));
    }

    #[test]
    fn a_badly_escaped_password_is_refused_and_not_repeated() {
        for url in [
            "mysql://u:hunter/2@h/db",
            "mysql://u:12/hunter@h/db",
            "mysql://u:12?hunter@h/db",
            "mysql://u:12#hunter@h/db",
            "mysql://u@h/db?password=hunter",
            "mysql://u@h/db;Password=hunter",
            "mysql://u@h/db?sslmode=disable;pwd=hunter",
            "u:hunter@h/db",
            "mysql://u:hunter%ff@h/db",
        ] {
            let error = Address::parse(url).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter"), "{error:?}");
        }
    }
}
