//! A slow link to a port on loopback, for kernels that lack netem. It prints the port that it listens on.
//!
//! Usage: inflow-relay PORT ROUND-TRIP-MILLISECONDS MEGABITS-A-SECOND

use std::error::Error;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

const PIECE: usize = 32 << 10;

/// Each piece takes its turn on the wire, and then `delay` to arrive.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration, bytes_a_second: f64) {
    let (sender, pieces) = sync_channel::<(Instant, Vec<u8>)>(64);
    spawn(move || {
        for (due, piece) in pieces {
            sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&piece).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    spawn(move || {
        let (mut buffer, mut free_at) = (vec![0; PIECE], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            free_at = free_at.max(Instant::now()) + Duration::from_secs_f64(length as f64 / bytes_a_second);
            if sender.send((free_at + delay, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
}

fn main() -> Result<(), Box<dyn Error>> {
    let numbers = std::env::args().skip(1).map(|number| number.parse()).collect::<Result<Vec<u16>, _>>()?;
    let [port, round_trip, megabits] = numbers[..] else { return Err("give a port, a delay and a rate".into()) };
    let (delay, rate) = (Duration::from_millis(round_trip.into()) / 2, f64::from(megabits) * 1e6 / 8.0);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    for client in listener.incoming() {
        let (client, server) = (client?, TcpStream::connect(("127.0.0.1", port))?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        relay(client.try_clone()?, server.try_clone()?, delay, rate);
        relay(server, client, delay, rate);
    }
    Ok(())
}
