//! A web server for the people at this machine: one request a connection, a thread for each.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use sha2::{Digest, Sha256};

use crate::base::interrupt;

/// Browsers send the cookies of every other server on localhost too.
const LONGEST_HEAD: usize = 64 << 10;
const LONGEST_BODY: usize = 256 << 10;
const MOST_HEADERS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(10);
const POLL_MS: u8 = 100;
const OWN_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on port {0}: {1}; choose another with --port")]
    Listen(u16, io::Error),
    #[error("cannot make a random token: {0}")]
    Token(getrandom::Error),
}

pub struct Server {
    listener: TcpListener,
    port: u16,
    token: Arc<str>,
}

/// One that has passed the guards.
pub struct Request {
    pub is_post: bool,
    pub path: String,
    /// Those of the address, and over them those of a form.
    fields: BTreeMap<String, String>,
}

pub enum Response {
    Page(String),
    SeeOther(String),
    /// The status line's code and phrase, and plain words for the user.
    Refusal(&'static str, String),
}

impl Request {
    /// Empty if it is absent.
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }
}

impl Response {
    pub fn bad_request(why: impl Into<String>) -> Self {
        Self::Refusal("400 Bad Request", why.into())
    }

    fn forbidden(why: &str) -> Self {
        Self::Refusal("403 Forbidden", why.to_owned())
    }

    fn send(self, mut stream: &TcpStream) -> io::Result<()> {
        let text = |kind| format!("Content-Type: text/{kind}; charset=utf-8");
        let (status, header, body) = match self {
            Self::Page(page) => ("200 OK", text("html"), page),
            Self::SeeOther(link) => ("303 See Other", format!("Location: {link}"), String::new()),
            Self::Refusal(status, why) => (status, text("plain"), why + "\n"),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {}\r\nConnection: close\r\n\
             Cache-Control: private, no-cache\r\nReferrer-Policy: same-origin\r\n\
             X-Content-Type-Options: nosniff\r\nX-Frame-Options: DENY\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(response.as_bytes())
    }
}

impl Server {
    /// Port 0 takes any that is free.
    pub fn bind(port: u16) -> Result<Self, Error> {
        let listen = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?.port(), listener))
        };
        let (port, listener) = listen().map_err(|cause| Error::Listen(port, cause))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(Error::Token)?;
        Ok(Self {
            listener,
            port,
            token: hex::encode(secret).into(),
        })
    }

    /// The token travels in every link, as a cookie would reach all other ports of this host.
    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// Answers until Ctrl-C, one request at a time, so that none is left half done.
    pub fn serve(self, mut respond: impl FnMut(&Request) -> Response) {
        let (queue, requests) = mpsc::channel();
        thread::spawn(move || self.accept(&queue));
        while !interrupt::requested() {
            if let Ok((request, reply)) =
                requests.recv_timeout(Duration::from_millis(POLL_MS.into()))
            {
                // The browser may have left by now.
                drop(reply.send(respond(&request)));
            }
        }
    }

    fn accept(&self, queue: &Sender<(Request, Sender<Response>)>) {
        while !interrupt::requested() {
            let mut waiting = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, POLL_MS) != Ok(1) {
                continue;
            }
            let Ok((stream, _)) = self.listener.accept() else {
                // Out of descriptors, perhaps, until an idle connection times out.
                thread::sleep(Duration::from_millis(POLL_MS.into()));
                continue;
            };
            let (token, queue) = (self.token.clone(), queue.clone());
            // Browsers open connections that they never use, which must hold up no other.
            drop(thread::Builder::new().spawn(move || converse(&stream, &token, &queue)));
        }
    }
}

fn converse(
    stream: &TcpStream,
    token: &str,
    queue: &Sender<(Request, Sender<Response>)>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let response = match receive(stream, token)? {
        Ok(request) => {
            let (reply, response) = mpsc::channel();
            drop(queue.send((request, reply)));
            response.recv().map_err(io::Error::other)?
        }
        Err(refusal) => refusal,
    };
    response.send(stream)?;
    // Closing with a refused body unread would reset the connection and lose the answer.
    stream.shutdown(std::net::Shutdown::Write)?;
    io::copy(&mut stream.take(16 * LONGEST_BODY as u64), &mut io::sink()).map(drop)
}

fn receive(mut stream: impl Read, token: &str) -> io::Result<Result<Request, Response>> {
    let mut bytes = Vec::new();
    loop {
        let mut chunk = [0; 4096];
        match stream.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes.extend(&chunk[..length]),
        }
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let start = match head.parse(&bytes) {
            Ok(httparse::Status::Complete(start)) => start,
            Ok(httparse::Status::Partial) if bytes.len() < LONGEST_HEAD => continue,
            _ => return Ok(Err(Response::bad_request("This is not a request."))),
        };
        let (mut request, length) = match admit(&head, token) {
            Ok(admitted) => admitted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut body = vec![0; length];
        bytes[start..].chain(stream).read_exact(&mut body)?;
        (request.fields).extend(form_urlencoded::parse(&body).into_owned());
        return Ok(Ok(request));
    }
}

/// Also gives the length of the body.
fn admit(head: &httparse::Request<'_, '_>, token: &str) -> Result<(Request, usize), Response> {
    let header = |name: &str| {
        let found = (head.headers.iter()).find(|it| it.name.eq_ignore_ascii_case(name));
        found.map(|it| String::from_utf8_lossy(it.value).to_ascii_lowercase())
    };
    let host = header("host").unwrap_or_default();
    if !is_own(&host) {
        return Err(Response::forbidden(
            "This site answers only to 127.0.0.1 and localhost.",
        ));
    }
    if header("origin").is_some_and(|origin| origin != format!("http://{host}")) {
        return Err(Response::forbidden("Other sites may not use this one."));
    }
    let address = head.path.unwrap_or_default();
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let request = Request {
        is_post: head.method == Some("POST"),
        path: path.to_owned(),
        fields: form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect(),
    };
    // Hashed, so that the time of the comparison says nothing about the token.
    if Sha256::digest(request.field("token")) != Sha256::digest(token) {
        return Err(Response::forbidden(
            "The token is missing or old. Open the whole address that `rcabench review` printed.",
        ));
    }
    if !request.is_post && head.method != Some("GET") {
        let why = "Only GET and POST are answered.".to_owned();
        return Err(Response::Refusal("501 Not Implemented", why));
    }
    match header("content-length").map_or(Ok(0), |it| it.parse()) {
        Ok(length @ ..=LONGEST_BODY) => Ok((request, length)),
        _ => Err(Response::Refusal(
            "413 Content Too Large",
            format!("A form may have {} KiB.", LONGEST_BODY >> 10),
        )),
    }
}

/// A page elsewhere can point its own name at loopback, but cannot take one of these. Any port
/// will do, for the sake of SSH tunnels.
fn is_own(host: &str) -> bool {
    let is_port = |rest: &str| {
        rest.strip_prefix(':')
            .is_some_and(|it| it.parse::<u16>().is_ok())
    };
    let mut rests = OWN_NAMES.iter().filter_map(|name| host.strip_prefix(name));
    rests.any(|rest| rest.is_empty() || is_port(rest))
}
