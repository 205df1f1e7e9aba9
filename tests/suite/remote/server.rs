//! A loopback HTTP server that records what it is asked, and misbehaves on demand.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    /// With names in lower case.
    pub headers: HashMap<String, String>,
    /// How many requests for this path came before.
    pub nth: usize,
    /// The client's port, which tells connections apart.
    pub port: u16,
}

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    /// How many bytes of the body are left out before the connection is closed.
    missing: usize,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { status, headers: vec![("content-length", body.len().to_string())], body, missing: 0 }
    }

    /// The whole of a file, with an ETag that follows its content.
    pub fn whole(file: &[u8]) -> Self {
        Self::new(200, file).with("etag", etag(file))
    }

    /// What a sound server answers.
    pub fn ranged(request: &Request, file: &[u8]) -> Self {
        Self::capped(request, file, usize::MAX)
    }

    /// No more than `most` bytes of the range.
    pub fn capped(request: &Request, file: &[u8], most: usize) -> Self {
        let (first, last) = request.headers["range"]["bytes=".len()..].split_once('-').unwrap();
        let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
        if first >= file.len() {
            return Self::new(416, "");
        }
        let last = last.min(file.len() - 1).min(first.saturating_add(most - 1));
        let range = format!("bytes {first}-{last}/{}", file.len());
        Self::new(206, &file[first..=last]).with("content-range", range).with("etag", etag(file))
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self = self.without(name);
        self.headers.push((name, value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self
    }

    pub fn cut_in_half(self) -> Self {
        Self { missing: self.body.len() / 2, ..self }
    }

    pub fn chunked(mut self) -> Self {
        self.body = [format!("{:x}\r\n", self.body.len()).as_bytes(), &self.body, b"\r\n0\r\n\r\n"].concat();
        self.without("content-length").with("transfer-encoding", "chunked")
    }
}

fn etag(file: &[u8]) -> String {
    format!("\"{:x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(file))
}

/// `None` drops the connection.
type Handler = dyn Fn(&Request) -> Option<Reply> + Send + Sync;

/// It lasts as long as the process, so no later test meets a reused port.
pub struct Server {
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(handler: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let (log, handler) = (server.log.clone(), Arc::new(handler));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, handler) = (log.clone(), handler.clone());
                thread::spawn(move || serve(&stream, &log, &*handler));
            }
        });
        server
    }

    /// Serves a folder as web servers do, with an ETag that follows each file and not its content.
    pub fn of_folder(root: PathBuf) -> Self {
        Self::start(move |request| {
            let path = root.join(&request.path[1..]);
            let (Ok(about), Ok(file)) = (path.metadata(), std::fs::read(&path)) else {
                return Some(Reply::new(404, ""));
            };
            let etag = format!("\"{}-{}.{}\"", about.ino(), about.ctime(), about.ctime_nsec());
            Some(Reply::ranged(request, &file).with("etag", etag))
        })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().clone()
    }
}

fn serve(mut stream: &TcpStream, log: &Mutex<Vec<Request>>, handler: &Handler) -> io::Result<()> {
    let port = stream.peer_addr()?.port();
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(first) = lines.next() {
        let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else { break };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = lines.by_ref().map_while(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        });
        let headers = headers.collect();
        let mut log = log.lock();
        let nth = log.iter().filter(|earlier| earlier.path == path).count();
        let request =
            Request { method: method.into(), path: path.into(), query: query.into(), headers, nth, port };
        log.push(request.clone());
        drop(log);

        let Some(reply) = handler(&request) else { break };
        let mut head = format!("HTTP/1.1 {} \r\n", reply.status);
        head.extend(reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        stream.write_all(
            &[head.as_bytes(), b"\r\n", &reply.body[..reply.body.len() - reply.missing]].concat(),
        )?;
        if reply.missing > 0 {
            break;
        }
    }
    Ok(())
}
