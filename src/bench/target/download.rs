//! Downloads a URL with `ureq`, through the user's proxy and with retries.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, thread};

use ureq::tls::{self, PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::folder::MAX_FILE_MIB;
use crate::console;

/// The delay before each retry. Cargo also retries three times.
const RETRY_DELAYS: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(2),
    Duration::from_secs(5),
];
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The settings of a package manager for reaching its servers.
#[derive(Clone, Default)]
pub struct HttpSettings {
    /// The proxy, which overrides the proxy variables. An empty one stands for a direct connection.
    pub proxy: Option<String>,
    /// A PEM file of the certificates to trust in the place of the system's.
    pub certificates: Option<PathBuf>,
}

impl HttpSettings {
    /// Fetches `url`, which may also name a local file. `label` titles the progress bar.
    pub fn get(&self, url: &str, label: &str) -> Result<Vec<u8>, String> {
        let failed = |why: String| format!("{}: {why}", without_password(url));
        let received = Arc::new(AtomicU64::new(0));
        if let Some(path) = local_path(url) {
            let bytes = File::open(path).and_then(|file| read_all(file, &received));
            return bytes.map_err(|cause| failed(cause.to_string()));
        }
        let agent = self.agent(url).map_err(failed)?;
        let (sender, outcome) = mpsc::channel();
        let (own_url, counter) = (url.to_owned(), received.clone());
        // Ctrl-C does not interrupt a blocked read, so it runs on a thread that we can abandon.
        thread::spawn(move || sender.send(get_with_retries(&agent, &own_url, &counter)));
        let progress = console::monitor().progress(label, None);
        while !console::is_interrupted() {
            match outcome.recv_timeout(POLL_INTERVAL) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let so_far = indicatif::HumanBytes(received.load(Ordering::Relaxed));
                    progress.set(0, &format!("{so_far} so far"));
                }
                Err(ended) => return Err(failed(ended.to_string())),
                Ok(bytes) => return bytes.map_err(|cause| failed(describe(&cause))),
            }
        }
        Err("interrupted".to_owned())
    }

    fn agent(&self, url: &str) -> Result<Agent, String> {
        #[allow(deprecated, reason = "the other provider takes minutes to compile")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .root_certs(self.roots()?);
        let config = Agent::config_builder()
            .user_agent(concat!("rcabench/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(self.proxy_for(url)?)
            .timeout_connect(Some(IDLE_TIMEOUT))
            .timeout_per_read(Some(IDLE_TIMEOUT));
        Ok(config.build().into())
    }

    fn roots(&self) -> Result<RootCerts, String> {
        let Some(path) = &self.certificates else {
            return Ok(RootCerts::PlatformVerifier);
        };
        let pem = fs::read(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        let certificates = tls::parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        Ok(RootCerts::new_with_certs(&Vec::from_iter(certificates)))
    }

    /// Chooses the proxy by the URL's scheme, as cargo and apt do. ureq would use one for all.
    fn proxy_for(&self, url: &str) -> Result<Option<Proxy>, String> {
        let variable =
            |name: &&str| non_empty_var(name).or_else(|| non_empty_var(&name.to_uppercase()));
        let names: &[&str] = match url.starts_with("https:") {
            true => &["https_proxy", "all_proxy", "http_proxy"],
            false => &["http_proxy", "all_proxy"],
        };
        let address = (self.proxy.clone()).or_else(|| names.iter().find_map(variable));
        let Some(address) = address.filter(|address| !address.is_empty()) else {
            return Ok(None);
        };
        let invalid = |_| format!("the proxy `{}` is no URL", without_password(&address));
        let parsed = Proxy::new(&address).map_err(invalid)?;
        let mut proxy = (Proxy::builder(parsed.protocol()).host(parsed.host())).port(parsed.port());
        if let Some(name) = parsed.username() {
            proxy = (proxy.username(name)).password(parsed.password().unwrap_or_default());
        }
        for host in variable(&"no_proxy").unwrap_or_default().split(',') {
            let host = host.trim().trim_start_matches('.');
            if !host.is_empty() {
                proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
            }
        }
        proxy.build().map(Some).map_err(invalid)
    }
}

fn get_with_retries(
    agent: &Agent,
    url: &str,
    received: &AtomicU64,
) -> Result<Vec<u8>, ureq::Error> {
    let attempt = || {
        let body = agent.get(url).call()?.into_body();
        Ok(read_all(body.into_reader(), received)?)
    };
    for pause in RETRY_DELAYS {
        match attempt() {
            Err(cause) if is_transient(&cause) && !console::is_interrupted() => {
                let (url, cause) = (without_password(url), describe(&cause));
                console::note(&format!("{url}: {cause}; trying again"));
                thread::sleep(pause);
            }
            outcome => return outcome,
        }
    }
    attempt()
}

/// Returns whether a failure could be over by the next attempt.
fn is_transient(cause: &ureq::Error) -> bool {
    use ureq::Error::*;
    match cause {
        StatusCode(status) => matches!(status, 408 | 429 | 500..),
        // An untrusted certificate is reported as `InvalidData`.
        Io(cause) => !matches!(
            cause.kind(),
            ErrorKind::FileTooLarge | ErrorKind::InvalidData
        ),
        Timeout(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_) | Protocol(_) => true,
        _ => false,
    }
}

fn describe(cause: &ureq::Error) -> String {
    match cause {
        ureq::Error::StatusCode(status) => format!("the server answered {status}"),
        ureq::Error::Io(cause) => cause.to_string(),
        // The library's own message would repeat a password in the URL.
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => "this is no HTTP or HTTPS URL".to_owned(),
        other => other.to_string(),
    }
}

fn read_all(mut from: impl Read, received: &AtomicU64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while from.by_ref().take(1 << 16).read_to_end(&mut bytes)? > 0 {
        received.store(bytes.len() as u64, Ordering::Relaxed);
        if bytes.len() as u64 > MAX_FILE_MIB << 20 {
            let why = format!("it is larger than the limit of {MAX_FILE_MIB} MiB");
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }
    }
    Ok(bytes)
}

/// Returns the file that a `file:` URL or an absolute path names.
fn local_path(url: &str) -> Option<PathBuf> {
    let path = url.strip_prefix("file:").unwrap_or(url);
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded.starts_with('/').then(|| PathBuf::from(&*decoded))
}

/// Hides the name and password in a URL, since errors are stored with results.
fn without_password(url: &str) -> String {
    let start = url.find("://").map_or(0, |at| at + "://".len());
    let login_end = url[start..].rfind('@');
    match login_end.filter(|_| local_path(url).is_none()) {
        Some(at) => format!("{}{}", &url[..start], &url[start + at + 1..]),
        None => url.to_owned(),
    }
}

pub fn non_empty_var(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}
