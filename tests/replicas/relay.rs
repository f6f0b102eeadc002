//! A TCP relay in front of the database, which a test can cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use parking_lot::Mutex;

pub struct Relay {
    pub url: String,
    /// `None` while it is cut.
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
    bytes: Arc<AtomicUsize>,
}

impl Relay {
    pub fn to(database: &str) -> Self {
        let mut url = url::Url::parse(database).unwrap();
        let target = url.socket_addrs(|| Some(5432)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        let streams = Arc::new(Mutex::new(Some(Vec::new())));
        let bytes = Arc::new(AtomicUsize::new(0));
        let relay = Self {
            bytes: bytes.clone(),
            url: url.into(),
            streams: streams.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(open) = &mut *streams.lock() else {
                    continue;
                };
                let server = TcpStream::connect(&target[..]).unwrap();
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).ok();
                    let bytes = bytes.clone();
                    thread::spawn(move || {
                        let mut buffer = [0; 16 << 10];
                        while let Ok(count @ 1..) = from.read(&mut buffer)
                            && to.write_all(&buffer[..count]).is_ok()
                        {
                            bytes.fetch_add(count, Ordering::Relaxed);
                        }
                        to.shutdown(Shutdown::Both)
                    });
                }
                open.push(client);
            }
        });
        relay
    }

    /// How many have passed, in both directions.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    pub fn cut(&self) {
        for stream in self.streams.lock().take().into_iter().flatten() {
            stream.shutdown(Shutdown::Both).ok();
        }
    }

    pub fn mend(&self) {
        self.streams.lock().get_or_insert_default();
    }
}
