//! The review site's HTTP server, which admits only loopback requests that carry its token.
//!
//! `tiny_http` speaks the protocol, but has neither timeouts nor a limit on the size of headers. It
//! therefore listens on a private Unix socket, behind [`relay`], a proxy that applies both limits.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fs, thread};

use sha2::{Digest, Sha256};
use tiny_http::{Header, Method};

use super::pages;
use crate::console;

/// The most that a client may send on one connection, over all its requests.
const MAX_CONNECTION_BYTES: u64 = 1 << 20;
const MAX_BODY_BYTES: usize = 256 << 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const COMMON_HEADERS: [(&str, &str); 4] = [
    ("Cache-Control", "private, no-cache"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on port {0}: {1}; choose another with --port")]
    Listen(u16, io::Error),
    #[error("cannot make a random token: {0}")]
    Token(getrandom::Error),
    #[error("cannot make the site's socket: {0}; set TMPDIR to a writable folder")]
    Socket(#[from] io::Error),
    #[error("the site cannot take more connections; its verdicts are saved, so start it again")]
    Stopped,
}

pub struct HttpServer {
    listener: TcpListener,
    port: u16,
    token: String,
}

/// A request whose host, origin, token and size have been checked.
pub struct HttpRequest {
    pub is_post: bool,
    pub path: String,
    /// The address of the page from which a form was posted, or of the one that is asked for.
    address: String,
    /// The fields of the query and of the posted form. The form wins where both have one.
    fields: BTreeMap<String, String>,
}

pub enum HttpResponse {
    /// A status code and a page.
    Page(u16, String),
    SeeOther(String),
}

/// The queue of checked requests, each with the channel for its response.
type RequestQueue = Sender<(HttpRequest, Sender<HttpResponse>)>;

impl HttpRequest {
    /// Returns the value of a field, which is empty if the field is absent.
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    /// Returns a page that says why the request failed, and leads back to where it came from.
    pub fn refuse(&self, status: u16, why: &str) -> HttpResponse {
        let back = (
            if self.is_post {
                "Back to the finding"
            } else {
                "Try again"
            },
            &*self.address,
        );
        HttpResponse::Page(status, pages::error(why, Some(back), self.field("comment")))
    }
}

impl HttpServer {
    /// Listens on 127.0.0.1 with a new token. Port 0 stands for any free port.
    pub fn bind(port: u16) -> Result<Self, Error> {
        let listen_error = |cause| Error::Listen(port, cause);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(listen_error)?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(Error::Token)?;
        Ok(Self {
            port: listener.local_addr().map_err(listen_error)?.port(),
            listener,
            token: hex::encode(secret),
        })
    }

    /// Returns the URL to open. The token is in every link rather than in a cookie, which the
    /// browser would also send to every other port of this host.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// Answers requests until Ctrl-C. `respond` runs on this thread, so no call is cut short.
    pub fn serve(self, respond: impl Fn(&HttpRequest) -> HttpResponse) -> Result<(), Error> {
        let owner_only = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(owner_only).tempdir()?;
        // A Unix socket's path is limited to 107 bytes, so we use a short alias through /proc.
        let opened = fs::File::open(folder.path())?;
        let socket = PathBuf::from(format!("/proc/self/fd/{}/http", opened.as_raw_fd()));
        let http = tiny_http::Server::from_listener(UnixListener::bind(&socket)?, None);
        let http = http.map_err(io::Error::other)?;
        // Each connection and each request gets a thread, so that a slow client delays no other.
        thread::spawn(move || {
            for client in self.listener.incoming() {
                let socket = socket.clone();
                match client {
                    Ok(client) => spawn(move || relay(&client, &socket)),
                    // We may be out of descriptors until an idle connection times out.
                    Err(_) => thread::sleep(POLL_INTERVAL),
                }
            }
        });
        let (queue, requests) = mpsc::channel();
        thread::spawn(move || {
            for request in http.incoming_requests() {
                let (token, queue) = (self.token.clone(), queue.clone());
                spawn(move || handle(request, &token, &queue));
            }
        });
        while !console::is_interrupted() {
            match requests.recv_timeout(POLL_INTERVAL) {
                Ok((request, reply)) => drop(reply.send(respond(&request))),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Stopped),
            }
        }
        Ok(())
    }
}

/// Runs one client's work in the background. Its failure concerns only that client.
fn spawn(work: impl FnOnce() -> io::Result<()> + Send + 'static) {
    drop(thread::Builder::new().spawn(work));
}

/// Copies bytes between a client and `socket`, until the client falls silent or has sent too much.
fn relay(client: &TcpStream, socket: &Path) -> io::Result<()> {
    client.set_read_timeout(Some(IDLE_TIMEOUT))?;
    client.set_write_timeout(Some(IDLE_TIMEOUT))?;
    client.set_nodelay(true)?;
    // Browsers open connections that they never use, so we wait for the first byte.
    client.peek(&mut [0])?;
    let server = UnixStream::connect(socket)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            io::copy(&mut client.take(MAX_CONNECTION_BYTES), &mut &server).ok();
            server.shutdown(Shutdown::Write)
        })?;
        io::copy(&mut &server, &mut { client }).ok();
        server.shutdown(Shutdown::Both).ok();
        client.shutdown(Shutdown::Write)
    })
}

/// Checks a request, has the main thread answer it, and sends the response.
fn handle(mut request: tiny_http::Request, token: &str, queue: &RequestQueue) -> io::Result<()> {
    let response = match check(&mut request, token) {
        Ok(checked) => {
            let (reply, response) = mpsc::channel();
            drop(queue.send((checked, reply)));
            response.recv().map_err(io::Error::other)?
        }
        Err(refusal) => refusal,
    };
    let (status, (name, value), body) = match response {
        HttpResponse::Page(status, page) => (
            status,
            ("Content-Type", "text/html; charset=utf-8".to_owned()),
            page,
        ),
        HttpResponse::SeeOther(link) => (303, ("Location", link), String::new()),
    };
    let mut response = tiny_http::Response::from_data(body).with_status_code(status);
    for (name, value) in COMMON_HEADERS.into_iter().chain([(name, &*value)]) {
        response.add_header(Header::from_bytes(name, value).expect("links are percent-encoded"));
    }
    request.respond(response.with_chunked_threshold(usize::MAX))
}

/// Reads a request's fields if it may be served. The error is the page that refuses it.
fn check(request: &mut tiny_http::Request, token: &str) -> Result<HttpRequest, HttpResponse> {
    let forbid = |why| Err(HttpResponse::Page(403, pages::error(why, None, "")));
    let header = |name| {
        let mut headers = request.headers().iter();
        let found = headers.find(|header| header.field.equiv(name));
        found.map(|header| header.value.as_str().to_ascii_lowercase())
    };
    let host = header("host").unwrap_or_default();
    if !is_loopback(&host) {
        return forbid("This site answers only to 127.0.0.1 and localhost.");
    }
    if header("origin").is_some_and(|origin| origin != format!("http://{host}")) {
        return forbid("Other sites may not use this one.");
    }
    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    let parse = |form: &[u8]| BTreeMap::from_iter(form_urlencoded::parse(form).into_owned());
    let mut checked = HttpRequest {
        is_post: *request.method() == Method::Post,
        path: path.to_owned(),
        address: format!("?{query}"),
        fields: parse(query.as_bytes()),
    };
    // Comparing hashes keeps the token safe from timing attacks.
    if Sha256::digest(checked.field("token")) != Sha256::digest(token) {
        let why =
            "The token is missing or old. Open the whole address that `rcabench review` printed.";
        return forbid(why);
    }
    if !checked.is_post && *request.method() != Method::Get {
        return Err(checked.refuse(501, "Only GET and POST are answered."));
    }
    let length @ ..=MAX_BODY_BYTES = request.body_length().unwrap_or(0) else {
        return Err(checked.refuse(413, "Nothing was saved: a form may have 256 KiB."));
    };
    let mut body = vec![0; length];
    let read = request.as_reader().read_exact(&mut body);
    read.map_err(|_| checked.refuse(400, "Nothing was saved: the form was cut short."))?;
    checked.fields.extend(parse(&body));
    Ok(checked)
}

/// Returns whether a `Host` header names loopback, which defeats DNS rebinding. Any port is
/// accepted, so that SSH tunnels work.
fn is_loopback(host: &str) -> bool {
    match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => LOOPBACK_NAMES.contains(&name),
        _ => LOOPBACK_NAMES.contains(&host),
    }
}
