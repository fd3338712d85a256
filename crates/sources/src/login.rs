//! How to reach a source, and the rules that keep an ordinary role from borrowing the server's identity.

use std::fs::File;
use std::io::Read;

use inflow_engine::address::{Address, Secret};
use inflow_engine::options::SourceOptions;
use inflow_engine::{Code, Error, Result};

/// Far more than any password or bundle of certificates.
const LARGEST_FILE: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// The source's name, for messages.
    pub name: String,
    pub address: Address,
    pub password: Option<Secret>,
    pub options: SourceOptions,
    /// The source's owner is a superuser.
    pub trusted: bool,
}

impl Login {
    /// Run at every connect, since `ALTER SERVER` goes around our own calls.
    pub(crate) fn check_rights(&self) -> Result<()> {
        if self.trusted {
            return Ok(());
        }
        let local = [
            ("socket", self.address.socket.is_some()),
            ("sslrootcert", self.address.root_cert_file().is_some()),
            ("password_file", self.options.password_file.is_some()),
        ];
        if let Some((setting, _)) = local.into_iter().find(|(_, used)| *used) {
            return Err(Error::new(Code::NO_RIGHT, format!("source \"{}\" cannot use {setting}", self.name))
                .detail("It names a path on this server, and the source's owner is not a superuser.")
                .hint("Have a superuser add the source, and grant you USAGE on its foreign server."));
        }
        if self.password.is_none() { Err(self.password_required()) } else { Ok(()) }
    }

    pub(crate) fn password_required(&self) -> Error {
        Error::new(Code::PASSWORD_REQUIRED, format!("source \"{}\" must log in with a password", self.name))
            .detail("Its owner is not a superuser, so it may not rely on this server's address or account.")
            .hint("Give a password, for an account that the source checks it for.")
    }

    /// The password itself, or the first line of `password_file`.
    pub(crate) fn read_password(&self) -> Result<Option<Secret>> {
        let Some(path) = &self.options.password_file else { return Ok(self.password.clone()) };
        let bytes = read_file(path, "password_file")?;
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
        let line = text
            .and_then(|text| text.trim_start_matches('\u{feff}').split(['\r', '\n']).next())
            .filter(|line| !line.is_empty());
        let password = line.ok_or_else(|| {
            Error::invalid(
                format!("password_file \"{path}\" does not begin with a password"),
                "Its first line must be the password, in UTF-8.",
            )
        })?;
        Ok(Some(Secret::new(password.to_owned())))
    }

    /// The certificates to trust, each as PEM or DER: those of `sslrootcert`, else the system's.
    pub(crate) fn root_certificates(&self) -> Result<Vec<Vec<u8>>> {
        let roots = match self.address.root_cert_file() {
            Some(path) => vec![read_file(path, "sslrootcert")?],
            None => {
                let mut store = rustls::RootCertStore::empty();
                let system = rustls_native_certs::load_native_certs().certs;
                system.into_iter().filter(|root| store.add(root.clone()).is_ok()).map(|root| root.to_vec()).collect()
            }
        };
        Ok(roots)
    }
}

fn read_file(path: &str, setting: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for ever.
    let read =
        std::fs::metadata(path).and_then(|metadata| match metadata.is_file() && metadata.len() <= LARGEST_FILE {
            true => File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes),
            false => Err(std::io::Error::other("it is not a plain file of at most 4 MB")),
        });
    read.map(|_| bytes).map_err(|cause| {
        Error::new(Code::UNREADABLE_FILE, format!("could not read {setting} \"{path}\": {cause}"))
            .hint("The file must be on the PostgreSQL server, and readable by the user that it runs as.")
    })
}
