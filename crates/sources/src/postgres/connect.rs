//! Logging in to another server. Nothing is taken from this one's environment or files unless the source names it.

use std::time::Duration;

use inflow_engine::address::{Address, SslMode};
use inflow_engine::{Code, Result};
use tokio::task::JoinHandle;
use tokio_postgres::config::{self, ChannelBinding, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{errors, tls};
use crate::Login;

pub(super) const DEFAULT_PORT: u16 = 5432;

const NEGOTIATIONS: &[(&str, SslNegotiation)] =
    &[("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
const BINDINGS: &[(&str, ChannelBinding)] =
    &[("disable", ChannelBinding::Disable), ("prefer", ChannelBinding::Prefer), ("require", ChannelBinding::Require)];

pub(super) struct Connection {
    pub client: Client,
    /// Moves the bytes. It ends once the client is dropped.
    pub task: JoinHandle<()>,
    /// For the second connection that stops a query.
    pub tls: MakeRustlsConnect,
    /// As it connected, for the connection that is sent the log.
    pub config: Config,
}

pub(crate) fn validate(address: &Address) -> Result<()> {
    address.check_server(&["sslmode", "sslrootcert", "sslnegotiation", "channel_binding", "socket"])?;
    address.choice("channel_binding", BINDINGS)?;
    address.choice("sslnegotiation", NEGOTIATIONS)?;
    address.check_direct_tls()
}

pub(super) async fn open(login: &Login) -> Result<Connection> {
    let address = &login.address;
    let (host, port) = (address.host.as_deref().unwrap_or_default(), address.port.unwrap_or(DEFAULT_PORT));
    let binding = address.choice("channel_binding", BINDINGS)?.unwrap_or(ChannelBinding::Prefer);
    let mut config = Config::new();
    config
        .user(address.user.as_deref().unwrap_or_default())
        .dbname(address.database.as_deref().or(address.user.as_deref()).unwrap_or_default())
        .port(port)
        .application_name("pg_inflow")
        .keepalives_idle(Duration::from_secs(30))
        .channel_binding(binding)
        .ssl_negotiation(address.choice("sslnegotiation", NEGOTIATIONS)?.unwrap_or(SslNegotiation::Postgres));
    match &address.socket {
        Some(folder) => config.host_path(folder),
        None => config.host(host),
    };
    let tls = tls::connector(login, binding == ChannelBinding::Require)?;
    if login.trusted {
        return either_way(login, config, &tls).await;
    }

    // The name is looked up once, so that the server that is seen to ask for a password is the one that gets it.
    let no_address = |cause: &dyn std::fmt::Display| {
        crate::errors::not_connected(login, DEFAULT_PORT, cause, (Code::CANNOT_CONNECT, "Check the host."))
    };
    let mut outcome = Err(no_address(&"it has no address"));
    for place in tokio::net::lookup_host((host, port)).await.map_err(|cause| no_address(&cause))? {
        outcome = either_way(login, config.clone().hostaddr(place.ip()).clone(), &tls).await;
        if !outcome.as_ref().is_err_and(|error| error.code == Code::CANNOT_CONNECT) {
            break;
        }
    }
    outcome
}

/// With TLS and without, as `sslmode` allows and in its order.
async fn either_way(login: &Login, mut config: Config, tls: &MakeRustlsConnect) -> Result<Connection> {
    use config::SslMode::{Disable, Require};
    let address = &login.address;
    let (first, second) = match address.ssl_mode {
        _ if address.socket.is_some() => (Disable, None),
        SslMode::Disable => (Disable, None),
        SslMode::Allow => (Disable, Some(Require)),
        SslMode::Prefer => (Require, Some(Disable)),
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Require, None),
    };
    let mut outcome = log_in(login, config.ssl_mode(first).clone(), tls).await?;
    if let (Err(cause), Some(second)) = (&outcome, second) {
        // A certificate that was to be checked, and failed, is no reason to send the password in the clear.
        let is_unsecured = errors::lacks_tls(cause) || (errors::is_tls(cause) && !address.checks_certificate());
        if is_unsecured || cause.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) {
            let again = log_in(login, config.ssl_mode(second).clone(), tls).await?;
            if !again.as_ref().is_err_and(errors::lacks_tls) {
                outcome = again;
            }
        }
    }
    outcome.map_err(|cause| errors::on_connect(&cause, login))
}

async fn log_in(
    login: &Login,
    mut config: Config,
    tls: &MakeRustlsConnect,
) -> Result<std::result::Result<Connection, tokio_postgres::Error>> {
    // The driver does not say whether the password was asked for, so it is first held back.
    if !login.trusted {
        match config.connect(tls.clone()).await {
            Ok(_) => return Err(login.password_required()),
            Err(cause) if errors::wants_password(&cause) => {}
            Err(cause) => return Ok(Err(cause)),
        }
    }
    if let Some(password) = login.read_password()? {
        config.password(password.reveal());
    }
    Ok(config.connect(tls.clone()).await.map(|(client, connection)| {
        // Whatever ends it shows as an error of the next call.
        Connection { client, task: tokio::spawn(async { drop(connection.await) }), tls: tls.clone(), config }
    }))
}
