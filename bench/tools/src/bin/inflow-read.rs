//! Reads a query's rows in MySQL's binary protocol, which its own client cannot, and prints how many there were.
//!
//! Usage: inflow-read URL QUERY

use std::error::Error;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, url, query] = &arguments[..] else { return Err("give a URL and a query".into()) };
    let mut conn = Conn::from_url(url).await?;
    println!("{}", conn.exec_fold(query.as_str(), (), 0u64, |rows, _: Row| rows + 1).await?);
    Ok(())
}
