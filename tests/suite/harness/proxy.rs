//! A TCP proxy on loopback that can cut a connection or go silent, at once or after so many bytes from the server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

#[derive(Clone, Copy)]
struct Fault {
    after: usize,
    cut: bool,
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    /// Each open connection that is not broken, by its number.
    clients: Vec<(usize, TcpStream)>,
    /// How many more pieces may pass from the server.
    ration: Option<usize>,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Proxy {
    pub fn to(host: &str, port: u16) -> Proxy {
        let upstream = (host.to_owned(), port);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate() {
                let Ok(server) = TcpStream::connect(&upstream) else { continue };
                let _ = (server.set_nodelay(true), client.set_nodelay(true));
                let (mut from_client, mut to_server, shared) =
                    (client.try_clone().unwrap(), server.try_clone().unwrap(), shared.clone());
                shared.0.lock().unwrap().clients.push((number, client.try_clone().unwrap()));
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from_client, &mut to_server);
                    let _ = to_server.shutdown(Shutdown::Both);
                });
                std::thread::spawn(move || {
                    relay(server, client, number, &shared);
                    shared.0.lock().unwrap().clients.retain(|(open, _)| *open != number);
                });
            }
        });
        proxy
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }

    /// Once, for the first connection to get that far.
    pub fn cut_after(&self, bytes: usize) {
        self.change(|state| state.fault = Some(Fault { after: bytes, cut: true }));
    }

    /// As `cut_after`, but the connection stays open.
    pub fn silent_after(&self, bytes: usize) {
        self.change(|state| state.fault = Some(Fault { after: bytes, cut: false }));
    }

    /// Every connection that is open now.
    pub fn cut(&self) {
        self.change(|state| state.clients.drain(..).for_each(|(_, client)| drop(client.shutdown(Shutdown::Both))));
    }

    /// As `cut`, but they stay open.
    pub fn silence(&self) {
        self.change(|state| state.clients.clear());
    }

    /// Lets only so many more pieces, of up to 4 kB, pass from the server. `None` lifts the limit.
    pub fn ration(&self, pieces: Option<usize>) {
        self.change(|state| state.ration = pieces);
    }
}

fn relay(mut server: TcpStream, mut client: TcpStream, number: usize, (state, changed): &(Mutex<State>, Condvar)) {
    let (mut buffer, mut passed) = ([0; 4096], 0);
    loop {
        let length = server.read(&mut buffer).unwrap_or(0);
        passed += length;
        let mut state = changed.wait_while(state.lock().unwrap(), |state| state.ration == Some(0)).unwrap();
        state.ration = state.ration.map(|pieces| pieces - 1);
        if !state.clients.iter().any(|(open, _)| *open == number) {
            return;
        }
        match state.fault.take_if(|fault| length > 0 && passed > fault.after) {
            Some(Fault { cut: true, .. }) => break,
            Some(_) => return,
            None => drop(state),
        }
        if length == 0 || client.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}
