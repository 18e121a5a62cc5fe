//! Finds the URLs of crates and of Debian's tarballs: at the mirror that the user names, else at
//! the one that cargo or apt is set up with, else at the registry itself.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::download::{HttpSettings, non_empty_var};
use super::folder;

const CRATES_MIRROR: &str = "RCABENCH_CRATES_MIRROR";
const DEBIAN_MIRROR: &str = "RCABENCH_DEBIAN_MIRROR";
const CRATES_INDEX: &str = "https://index.crates.io";
const DEBIAN: &str = "https://deb.debian.org/debian";

/// Downloads a crate. The error says why that failed, and what could help.
pub fn get_crate(name: &str, version: &str, sha256: &str, label: &str) -> Result<Vec<u8>, String> {
    let config = CargoConfig::read();
    let http = HttpSettings {
        proxy: config.text(&["http", "proxy"]),
        certificates: config.text(&["http", "cainfo"]).map(PathBuf::from),
    };
    let ask_index = || {
        let index = config.sparse_index().unwrap_or_else(|| CRATES_INDEX.into());
        let body = http.get(&join_url(&index, "config.json"), label)?;
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let template = body["dl"].as_str().map(str::to_owned);
        template.ok_or_else(|| "the registry's config.json has no `dl`".to_owned())
    };
    (non_empty_var(CRATES_MIRROR).map_or_else(ask_index, Ok))
        .and_then(|template| http.get(&crate_url(&template, name, version, sha256), label))
        .map_err(|why| with_advice(&why, CRATES_MIRROR))
}

/// Downloads a file of a Debian source package. The error is as that of [`get_crate`].
pub fn get_debian_file(package: &str, file: &str, label: &str) -> Result<Vec<u8>, String> {
    let mirror =
        (non_empty_var(DEBIAN_MIRROR).or_else(apt_mirror)).unwrap_or_else(|| DEBIAN.into());
    // Debian's pool groups packages by their first letter, or by `lib` and the next letter.
    let prefix_len = if package.starts_with("lib") { 4 } else { 1 };
    let path = format!("pool/main/{package:.prefix_len$}/{package}/{file}");
    let http = HttpSettings {
        proxy: apt_proxy(&mirror),
        certificates: None,
    };
    // Mirrors on object storage read a plus sign as a space.
    (http.get(&join_url(&mirror, &path.replace('+', "%2B")), label))
        .map_err(|why| with_advice(&why, DEBIAN_MIRROR))
}

/// Lists the paths at which cargo may already have the crate called `file`.
pub fn in_cargo_cache(file: &str) -> impl Iterator<Item = PathBuf> {
    let caches = cargo_home().and_then(|home| folder::entries(&home.join("registry/cache")).ok());
    (caches.into_iter().flatten()).map(move |cache| cache.join(file))
}

fn with_advice(why: &str, mirror: &str) -> String {
    format!(
        "{why}\nBehind a proxy, set https_proxy and http_proxy, and for its certificate SSL_CERT_FILE. For a mirror, set {mirror} to its URL."
    )
}

fn join_url(base: &str, path: &str) -> String {
    format!("{}/{path}", base.trim_end_matches('/'))
}

/// Expands a registry's download URL template (`dl`). See "Registry Index" in the Cargo Book.
fn crate_url(template: &str, name: &str, version: &str, sha256: &str) -> String {
    let prefix = match name.len() {
        length @ ..=2 => length.to_string(),
        3 => format!("3/{name:.1}"),
        _ => format!("{name:.2}/{:.2}", name.get(2..).unwrap_or_default()),
    };
    let filled = (template.replace("{crate}", name))
        .replace("{version}", version)
        .replace("{prefix}", &prefix)
        .replace("{lowerprefix}", &prefix.to_lowercase())
        .replace("{sha256-checksum}", sha256);
    match filled == template {
        true => join_url(template, &format!("{name}/{version}/download")),
        false => filled,
    }
}

fn cargo_home() -> Option<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    home.or_else(|| Some(env::home_dir()?.join(".cargo")))
}

/// The user's cargo configuration file. It is empty if there is none.
struct CargoConfig(toml::Value);

impl CargoConfig {
    fn read() -> Self {
        let read = |name| fs::read_to_string(cargo_home()?.join(name)).ok();
        let text = read("config").or_else(|| read("config.toml"));
        let table = text.and_then(|text| toml::from_str(&text).ok());
        Self(toml::Value::Table(table.unwrap_or_default()))
    }

    /// Returns a setting from its variable, such as `CARGO_HTTP_PROXY`, or else from the file.
    fn text(&self, keys: &[&str]) -> Option<String> {
        let variable = format!("CARGO_{}", keys.join("_").replace('-', "_").to_uppercase());
        let in_file = (keys.iter()).try_fold(&self.0, |table, key| table.get(key));
        non_empty_var(&variable).or_else(|| Some(in_file?.as_str()?.to_owned()))
    }

    /// Follows cargo's `replace-with` chain from crates.io, if it ends at a sparse index.
    fn sparse_index(&self) -> Option<String> {
        const MAX_REPLACEMENTS: usize = 16;
        let replacement = |name: &String| self.text(&["source", name, "replace-with"]);
        let chain = std::iter::successors(Some("crates-io".to_owned()), replacement);
        let name = chain.take(MAX_REPLACEMENTS).last()?;
        let index = (self.text(&["source", &name, "registry"]))
            .or_else(|| self.text(&["registries", &name, "index"]))?;
        Some(index.strip_prefix("sparse+")?.to_owned())
    }
}

/// Returns a program's standard output, which is empty if the program is not installed.
fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    String::from_utf8_lossy(&output.map(|ended| ended.stdout).unwrap_or_default()).into_owned()
}

/// Finds the Debian mirror from which this machine installs.
fn apt_mirror() -> Option<String> {
    let format = "$(COMPONENT) $(REPO_URI)";
    let arguments = ["indextargets", "--no-release-info", "--format", format];
    let listed = output_of("apt-get", &arguments);
    let mut sources = listed.lines().filter_map(|line| line.strip_prefix("main "));
    let source = sources.find(|uri| uri.ends_with("/debian/") || uri.contains("/debian.list"))?;
    // Debian's cloud images name a file that lists mirrors.
    let Some(list) = source.strip_prefix("mirror+file:") else {
        return Some(source.to_owned());
    };
    let mirrors = fs::read_to_string(list.trim_end_matches('/')).ok()?;
    let mut first_words = (mirrors.lines()).filter_map(|line| line.split_whitespace().next());
    Some(first_words.find(|word| !word.starts_with('#'))?.to_owned())
}

/// Finds the proxy that apt would use for `mirror`. An empty one stands for a direct connection.
fn apt_proxy(mirror: &str) -> Option<String> {
    let url: ureq::http::Uri = mirror.parse().ok()?;
    let (scheme, host) = (url.scheme_str()?, url.host()?);
    let settings = output_of("apt-config", &["dump", "--format", "%f %v%n", "Acquire"]);
    let setting = |name: &String| {
        let mut pairs = settings.lines().filter_map(|line| line.split_once(' '));
        pairs.find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty())
    };
    let names = [scheme, "http"].map(|scheme| format!("Acquire::{scheme}::Proxy"));
    let names = names.map(|general| [format!("{general}::{host}"), general]);
    match names.iter().flatten().find_map(setting)?.1 {
        "DIRECT" | "false" => Some(String::new()),
        proxy => Some(proxy.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::crate_url;

    #[test]
    fn a_registrys_template_is_filled_in_or_extended() {
        let url = |template, name| crate_url(template, name, "1.0.0", "f00");
        assert_eq!(url("/dl/", "toy"), "/dl/toy/1.0.0/download");
        assert_eq!(url("/{prefix}/{crate}-{version}", "toy"), "/3/t/toy-1.0.0");
        let by_hash = "/{lowerprefix}/{sha256-checksum}";
        assert_eq!(url(by_hash, "Lua-src"), "/lu/a-/f00");
    }
}
