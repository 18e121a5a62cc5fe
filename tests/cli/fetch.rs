//! Getting a target's source without cargo or apt-get, from a mirror on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::{fs, thread};

use sha2::{Digest, Sha256};

use crate::workshop::{Ended, Workshop};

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

/// Answers one request, with the archive if it is for `wanted`, and gives its own URL.
fn serve(wanted: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<String> = lines.take_while(|it| !it.is_empty()).collect();
        let (status, body) = match request[0].split(' ').nth(1) == Some(&wanted) {
            true => ("200 OK", archive()),
            false => ("404 Not Found", Vec::new()),
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )
        .unwrap();
        stream.write_all(&body).unwrap();
    });
    url
}

/// Builds a target with nothing on `PATH` but a shell and `tools`.
fn build(source: &str, tools: &[&str], mirror: &str, proxy: &str) -> Ended {
    let shop = Workshop::empty();
    shop.add_target("toy", ": > program");
    let (manifest, hash) = (
        "targets/toy/target.toml",
        hex::encode(Sha256::digest(archive())),
    );
    let text = format!(
        "{}[source]\n{source}\nsha256 = '{hash}'\n",
        shop.read(manifest)
    );
    shop.write(manifest, &text);
    let bin = shop.path("bin");
    fs::create_dir(&bin).unwrap();
    for tool in ["sh", "cc"].iter().chain(tools) {
        symlink(which::which(tool).unwrap(), bin.join(tool)).unwrap();
    }
    let variables = [
        ("PATH", bin.to_str().unwrap()),
        ("RCABENCH_CRATES_MIRROR", mirror),
        ("RCABENCH_DEBIAN_MIRROR", mirror),
        ("http_proxy", proxy),
        (
            "no_proxy",
            if proxy.is_empty() {
                "127.0.0.1"
            } else {
                "none"
            },
        ),
    ];
    shop.finish(shop.start_with("target build toy", &variables))
}

#[test]
fn with_nothing_to_fetch_by_the_error_gives_the_url() {
    for (source, path) in SOURCES {
        let ended = build(source, &[], "http://127.0.0.1/", "");
        assert_eq!(ended.status, Some(1));
        for phrase in [&format!("http://127.0.0.1{path}"), "--archive"] {
            assert!(ended.stderr.contains(phrase), "{}", ended.stderr);
        }
    }
}

#[test]
#[ignore = "needs curl and wget"]
fn curl_and_wget_fetch_from_a_mirror_and_through_a_proxy() {
    for tool in ["curl", "wget"] {
        for (source, path) in SOURCES {
            let ended = build(source, &[tool], &serve(path.into()), "");
            assert_eq!(ended.status, Some(0), "{}", ended.stderr);

            let empty = serve(String::new());
            let ended = build(source, &[tool], &empty, &serve(format!("{empty}{path}")));
            assert_eq!(ended.status, Some(0), "{}", ended.stderr);

            let ended = build(source, &[tool], &empty, "");
            for phrase in ["404", "https_proxy", "_MIRROR", "--archive"] {
                assert!(ended.stderr.contains(phrase), "{}", ended.stderr);
            }
        }
    }
}
