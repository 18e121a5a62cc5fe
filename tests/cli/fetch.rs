//! Tests getting a target's source from a mirror on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use sha2::{Digest, Sha256};

use crate::test_dir::{Ended, TestDir};

const SOURCES: [(&str, &str); 2] = [
    ("crate = 'toy'\nversion = '1.0.0'", "/toy/1.0.0/download"),
    (
        "debian = 'libtoy'\nsuite = 'bookworm'\nfile = 'libtoy_1.orig.tar.gz'",
        "/pool/main/libt/libtoy/libtoy_1.orig.tar.gz",
    ),
];

fn archive() -> Vec<u8> {
    let packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let (mut tar, mut header) = (tar::Builder::new(packed), tar::Header::new_gnu());
    header.set_size(0);
    header.set_mode(0o644);
    tar.append_data(&mut header, "toy-1.0.0/empty", &[][..])
        .unwrap();
    tar.into_inner().unwrap().finish().unwrap()
}

/// A server on loopback.
struct Server {
    url: String,
    /// The path or URL of each request.
    asked: Receiver<String>,
}

impl Server {
    /// Starts a server that gives each of `answers` to one request, and then ends.
    fn answering(answers: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (log, asked) = mpsc::channel();
        thread::spawn(move || {
            for answer in answers {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                drop(log.send(request[0].split(' ').nth(1).unwrap().to_owned()));
                stream.write_all(&answer).unwrap();
            }
        });
        Self { url, asked }
    }

    fn with_archive() -> Self {
        Self::answering(vec![answer(200, &archive())])
    }

    fn requests(&self) -> Vec<String> {
        self.asked.try_iter().collect()
    }
}

fn answer(status: u16, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

/// Creates the target `toy`, and a folder `bin` that holds nothing but a shell and a compiler.
fn with_source(source: &str) -> TestDir {
    let dir = TestDir::empty();
    dir.add_target("toy", ": > program");
    let (manifest, hash) = ("targets/toy/target.toml", Sha256::digest(archive()));
    let (text, hash) = (dir.read(manifest), hex::encode(hash));
    dir.write(
        manifest,
        &format!("{text}[source]\n{source}\nsha256 = '{hash}'\n"),
    );
    fs::create_dir(dir.path("bin")).unwrap();
    for tool in ["sh", "cc"] {
        symlink(which::which(tool).unwrap(), dir.path("bin").join(tool)).unwrap();
    }
    dir
}

fn build(dir: &TestDir, mirror: &str, more: &[(&str, &str)], status: i32) -> Ended {
    let [bin, cargo] = ["bin", "cargo"].map(|name| dir.path(name));
    let variables = [
        ("PATH", bin.to_str().unwrap()),
        ("CARGO_HOME", cargo.to_str().unwrap()),
        ("RCABENCH_CRATES_MIRROR", mirror),
        ("RCABENCH_DEBIAN_MIRROR", mirror),
        ("no_proxy", "localhost, 127.0.0.1"),
    ];
    let ended = dir.finish(dir.start_with("target build toy", &[&variables, more].concat()));
    assert_eq!(ended.status, Some(status), "{}", ended.stderr);
    ended
}

#[test]
fn a_source_comes_from_a_mirror_or_a_folder_with_no_other_tool() {
    for (source, path) in SOURCES {
        let mirror = Server::with_archive();
        build(&with_source(source), &mirror.url, &[], 0);
        assert_eq!(mirror.requests(), [path]);

        let dir = with_source(source);
        dir.write(&format!("mirror{path}"), "");
        fs::write(dir.path(&format!("mirror{path}")), archive()).unwrap();
        build(
            &dir,
            &format!("file://{}", dir.path("mirror").display()),
            &[],
            0,
        );
    }
}

#[test]
fn a_busy_server_and_a_broken_connection_are_tried_again() {
    let whole = answer(200, &archive());
    let cut_short = whole[..whole.len() - 9].to_vec();
    let mirror = Server::answering(vec![answer(503, b""), cut_short, whole]);
    build(&with_source(SOURCES[0].0), &mirror.url, &[], 0);
    assert_eq!(mirror.requests().len(), 3);
}

#[test]
fn a_missing_or_wrong_file_is_asked_for_once_and_the_error_has_no_password() {
    let (source, path) = SOURCES[1];
    for (status, why) in [(404, path), (200, "sent a file with the SHA-256")] {
        let mirror = Server::answering(vec![answer(status, b"other"); 2]);
        let url = mirror.url.replace("//", "//me:hunter2@");
        let said = build(&with_source(source), &url, &[], 1).stderr;
        assert!(said.contains(why) && said.contains("--archive"), "{said}");
        assert!(!said.contains("hunter2"), "{said}");
        assert_eq!(mirror.requests(), [path]);
    }
}

#[test]
fn the_proxy_of_the_urls_scheme_is_used_unless_the_host_is_exempt() {
    let (source, path) = SOURCES[1];
    let (mirror, proxy) = (Server::with_archive(), Server::with_archive());
    let proxies = [("http_proxy", &*proxy.url), ("https_proxy", &mirror.url)];
    let with_no_exemption = [&proxies[..], &[("no_proxy", "none")]].concat();
    build(&with_source(source), &mirror.url, &with_no_exemption, 0);
    assert_eq!(proxy.requests(), [format!("{}{path}", mirror.url)]);
    build(&with_source(source), &mirror.url, &proxies, 0);
    assert_eq!(mirror.requests(), [path]);
}

#[test]
fn cargos_replacement_of_the_registry_is_followed() {
    let files = Server::with_archive();
    let config = format!(r#"{{"dl": "{}/{{crate}}-{{version}}.crate"}}"#, files.url);
    let index = Server::answering(vec![answer(200, config.as_bytes())]);
    let dir = with_source(SOURCES[0].0);
    let replacement = "[source.crates-io]\nreplace-with = 'ours'\n[registries.ours]\nindex";
    let url = &index.url;
    dir.write(
        "cargo/config.toml",
        &format!("{replacement} = 'sparse+{url}/index/'"),
    );
    build(&dir, "", &[], 0);
    assert_eq!(index.requests(), ["/index/config.json"]);
    assert_eq!(files.requests(), ["/toy-1.0.0.crate"]);
}

#[test]
#[ignore = "needs apt-get"]
fn apts_mirror_and_proxy_are_followed() {
    let (source, path) = SOURCES[1];
    let (dir, mirror, proxy) = (
        with_source(source),
        Server::with_archive(),
        Server::with_archive(),
    );
    for tool in ["apt-get", "apt-config", "dpkg"] {
        symlink(which::which(tool).unwrap(), dir.path("bin").join(tool)).unwrap();
    }
    dir.write(
        "sources.list",
        &format!("deb {}/debian bookworm main\n", mirror.url),
    );
    let [list, none, config] = ["sources.list", "bin", "apt.conf"].map(|name| dir.path(name));
    let settings = format!(
        "Dir::Etc::SourceList {list:?};\nDir::Etc::SourceParts {none:?};\n\
         Acquire::http::Proxy::127.0.0.1 {:?};\n",
        proxy.url
    );
    dir.write("apt.conf", &settings);
    let variables = [
        ("APT_CONFIG", config.to_str().unwrap()),
        ("no_proxy", "none"),
    ];
    build(&dir, "", &variables, 0);
    assert_eq!(proxy.requests(), [format!("{}/debian{path}", mirror.url)]);
}
