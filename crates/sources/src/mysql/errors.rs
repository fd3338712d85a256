//! The driver's errors, each with a SQLSTATE and a hint. The SQLSTATE decides whether a job is tried again.

use std::io::ErrorKind;

use inflow_engine::{Code, Error};
use mysql_async::{DriverError, IoError, ServerError};

use super::connect::DEFAULT_PORT;
use crate::Login;

/// An error on a connection that was working.
pub(super) fn convert(cause: mysql_async::Error, login: &Login) -> Error {
    let name = &login.name;
    match cause {
        mysql_async::Error::Server(error) => {
            let (code, hint) = classify(&error);
            Error::new(code, format!("source \"{name}\" says: {}", error.message))
                .detail(format!("Its error number is {}.", error.code))
                .hint(hint)
        }
        mysql_async::Error::Driver(DriverError::MixedParams) => {
            Error::new(Code::SYNTAX, "a query or filter cannot have parameters")
                .hint("Write the value in place of each ? or :name.")
        }
        mysql_async::Error::Driver(DriverError::PacketTooLarge) => {
            Error::new(Code::PAST_LIMIT, format!("source \"{name}\" sent a row of more than 1 GB"))
                .hint("Leave its largest column out with the option exclude.")
        }
        other => {
            Error::new(Code::CONNECTION_LOST, format!("lost the connection to source \"{name}\": {}", reason(&other)))
                .hint("Nothing is lost: the next run goes on from the last commit.")
        }
    }
}

pub(super) fn on_connect(cause: mysql_async::Error, login: &Login) -> Error {
    let (code, hint) = match &cause {
        mysql_async::Error::Server(error) => match classify(error) {
            (Code::SOURCE_ERROR, _) => (Code::CONNECTION_REJECTED, "The source's own log may say more."),
            known => known,
        },
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            (Code::CONNECTION_REJECTED, "Turn TLS on at the source, or lower sslmode in the URL.")
        }
        cause if is_tls(cause) => (
            Code::CONNECTION_REJECTED,
            "The certificate must be in date, be signed by sslrootcert or by an authority that this system trusts, and name the URL's host.",
        ),
        mysql_async::Error::Driver(
            DriverError::UnknownAuthPlugin { .. }
            | DriverError::CleartextPluginDisabled
            | DriverError::MysqlOldPasswordDisabled,
        ) => (Code::BAD_AUTHORIZATION, "Use an account with caching_sha2_password, mysql_native_password or ed25519."),
        _ => {
            (Code::CANNOT_CONNECT, "Check the host and the port, and that a MySQL or MariaDB server is running there.")
        }
    };
    let address = &login.address;
    let place = address.socket.clone().unwrap_or_else(|| {
        format!("{}:{}", address.host.as_deref().unwrap_or_default(), address.port.unwrap_or(DEFAULT_PORT))
    });
    Error::new(code, format!("could not connect to source \"{}\" at {place}: {}", login.name, reason(&cause)))
        .hint(hint)
}

pub(super) fn unexpected(login: &Login) -> Error {
    Error::new(
        Code::PROTOCOL_VIOLATION,
        format!("source \"{}\" gave an answer that MySQL and MariaDB do not give", login.name),
    )
    .hint("Check that the URL names one of those.")
}

pub(super) fn is_tls(cause: &mysql_async::Error) -> bool {
    match cause {
        mysql_async::Error::Io(IoError::Tls(_)) => true,
        mysql_async::Error::Io(IoError::Io(error)) => error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        _ => false,
    }
}

fn reason(cause: &mysql_async::Error) -> String {
    match cause {
        mysql_async::Error::Server(error) => error.message.clone(),
        mysql_async::Error::Io(IoError::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => {
            "it was closed".into()
        }
        mysql_async::Error::Io(IoError::Io(error)) => error.to_string(),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => "the server does not offer TLS".into(),
        mysql_async::Error::Driver(error) => error.to_string(),
        other => other.to_string(),
    }
}

fn classify(error: &ServerError) -> (Code, &'static str) {
    match error.code {
        1045 | 1698 => {
            (Code::BAD_PASSWORD, "Check the user in the URL, its password, and whether its account requires TLS.")
        }
        1820 | 1862 | 3118 | 4151 => {
            (Code::BAD_AUTHORIZATION, "Unlock the account at the source, or renew its password.")
        }
        1129 | 1130 => (Code::CONNECTION_REJECTED, "Allow this server's address at the source."),
        3159 => (Code::CONNECTION_REJECTED, "Put sslmode=require in the URL."),
        1044 | 1142 | 1143 | 1227 | 1356 | 1370 => {
            (Code::NO_RIGHT, "Check the name, and GRANT SELECT on it to the source's user.")
        }
        1046 | 1049 | 1102 => {
            (Code::UNKNOWN_DATABASE, "Check the database in the URL, or name the table as database.table.")
        }
        1103 | 1109 | 1146 => {
            (Code::UNKNOWN_TABLE, "Names may be case-sensitive there. inflow.discover() lists the source's tables.")
        }
        1054 => (Code::UNKNOWN_COLUMN, "Check the stream's where or query. They use the source's column names."),
        1052 => {
            (Code::AMBIGUOUS_COLUMN, "In a join, filter in a subquery, or write table.column > {incremental_value}.")
        }
        1064 | 1065 | 1149 | 1295 => {
            (Code::SYNTAX, "A where is one condition, and a query one SELECT, in the source's own SQL.")
        }
        1792 => (Code::SYNTAX, "pg_inflow only reads. A query is one SELECT."),
        1305 | 1630 => (Code::UNKNOWN_FUNCTION, "A where or a query is written in the source's own SQL."),
        1040 | 1203 | 1226 => {
            (Code::TOO_MANY_CONNECTIONS, "Lower the source's max_connections, or raise the limit at the source.")
        }
        1205 => (Code::LOCK_NOT_AVAILABLE, "Another session there holds a lock on the table."),
        1213 | 1412 | 1615 => (Code::TRY_AGAIN, "The table was being changed. Run the stream again."),
        1047 | 1053 | 1152 | 1154..=1161 | 1317 | 1927 | 4031 => (
            Code::CONNECTION_LOST,
            "The source ended the read. Nothing is lost: the next run goes on from the last commit.",
        ),
        1969 | 3024 => (Code::SOURCE_ERROR, "Raise the limit on a statement's time for the source's user."),
        _ => (Code::SOURCE_ERROR, "inflow.plan() shows the statement, to try at the source."),
    }
}
