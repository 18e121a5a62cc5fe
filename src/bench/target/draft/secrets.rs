//! Recognises files that hold passwords, keys or tokens, so that a new target leaves them out.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::bench::target::{compile_regex, folder::is_code};

/// The names under which tools and people keep credentials.
const SECRET_NAMES: &str = r"(?ix-u) ^(
      \.env(rc)? | \.env[._-].* | .*\.env
    | [._]netrc | \.git-credentials | \.npmrc | \.pypirc | \.pgpass | \.htpasswd | \.s3cfg | \.boto
    | \.vault-token | \.my\.cnf | \.[a-z]+_history | kubeconfig
    | \.(ssh|aws|azure|gnupg|kube|docker|secrets?)
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)?
    | .*\.(key|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate|secrets?|token)
    | \.?(credentials?|secrets?|passwords?|client_secret.*|service[_-]account.*|api[_-]?keys?)
      \.(json|ya?ml|toml|ini|txt|cfg|conf|properties|xml|csv)
)$";

/// Names that mark a secret only on a file, since a folder of source code may have them too.
const SECRET_FILE_NAMES: &str =
    r"(?i-u)^(\.?(credentials?|secrets?|token|passwords?|api[_-]?keys?)|\.[a-z]+env)$";

/// The marks that editors, tools and people add to a file's name when they keep a copy of it.
const COPY_MARKS: &str = r"(?ix-u) ^\#
    | ( [~\#] | \.~[0-9]+~ | [._\ -][0-9][0-9_-]{3,} | \ \([0-9]+\)
      | [._\ -](bak|bk|backup|orig|old|new|prev|save|saved|copy|tmp|sw[op])[0-9]* )+$";

/// The suffixes of files that are checked in to show how the real file looks.
const TEMPLATE_SUFFIXES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// Private keys, and tokens whose issuers give them a prefix so that they can be found.
const SECRET_CONTENTS: &str = r#"(?x-u)
      -----BEGIN\ [A-Z0-9\ ]*PRIVATE\ KEY(\ BLOCK)?----- (\r|\n|(\\r)?\\n["\s\\]*[A-Za-z0-9+/]{16})
    | PuTTY-User-Key-File-[0-9]:\ [a-z] | AGE-SECRET-KEY-1[A-Z0-9]{50}
    | \b(AKIA|ASIA)[A-Z2-7]{16}\b
    | \bgh[pousr]_[A-Za-z0-9]{36} | \bgithub_pat_\w{22} | \bglpat-[\w-]{20}
    | \bxox[abprs]-[0-9]{6} | \b[sr]k_live_[A-Za-z0-9]{20} | \bsk-(ant|proj)-[\w-]{20}
    | \bAIza[\w-]{35}\b | \bnpm_[A-Za-z0-9]{36}\b | \bpypi-AgE[\w-]{40} | \bhf_[A-Za-z]{34}\b
"#;

/// A URL with a password, which the first group holds.
const URL: &str = r#"(?-u)[a-z]://[^\s/:@"'<>]*:([^\s/@"'<>]+)@[\w\[]"#;

/// The placeholders that stand for a password in a manual or a template.
const PLACEHOLDER: &str =
    r"(?i-u)^([$%{\[(].*|(my|your)?_?(pass(w(or)?d)?|pwd?|secret|token)|[x*.]+)$";

/// Returns whether the name suggests a secret or a backup copy of one, and not a template.
pub fn has_secret_name(name: &str, is_folder: bool) -> bool {
    static ANY: LazyLock<Regex> = LazyLock::new(|| compile_regex(SECRET_NAMES));
    static FILES: LazyLock<Regex> = LazyLock::new(|| compile_regex(SECRET_FILE_NAMES));
    static COPY: LazyLock<Regex> = LazyLock::new(|| compile_regex(COPY_MARKS));
    let original = COPY.replace_all(name.as_bytes(), &b""[..]);
    // Vim hides its copy with a dot in front.
    let unhidden = (original.strip_prefix(b".")).filter(|_| original.len() < name.len());
    let is_secret = |name: &[u8]| ANY.is_match(name) || (!is_folder && FILES.is_match(name));
    !(TEMPLATE_SUFFIXES.iter()).any(|suffix| original.ends_with(suffix.as_bytes()))
        && (is_secret(name.as_bytes()) || is_secret(&original) || unhidden.is_some_and(is_secret))
}

/// Returns whether the contents of the file at `path` hold a private key, a token or a URL with a
/// password. Such URLs are allowed in source code, since URL parsers are full of examples.
pub fn holds_secret(path: &Path, contents: &[u8]) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile_regex(SECRET_CONTENTS));
    static URLS: LazyLock<Regex> = LazyLock::new(|| compile_regex(URL));
    static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| compile_regex(PLACEHOLDER));
    let mut urls = URLS.captures_iter(contents);
    PATTERN.is_match(contents) || (!is_code(path) && urls.any(|url| !EXAMPLE.is_match(&url[1])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_files_and_templates_are_not_named_as_secrets() {
        for name in [".env", ".env.local", "Prod.ENV", "id_rsa", "a.key", "token"] {
            assert!(has_secret_name(name, false), "{name}");
        }
        for name in [".env.example", "env.c", "secrets.h", "id_rsa.pub", "key.c"] {
            assert!(!has_secret_name(name, false), "{name}");
        }
        assert!(has_secret_name(".ssh", true) && !has_secret_name("token", true));
    }

    #[test]
    fn a_key_is_a_secret_and_the_code_that_parses_one_is_not() {
        let header = ["-----BEGIN RSA", "PRIVATE KEY-----"].join(" ");
        let filler = "A".repeat(36);
        for text in [
            format!("{header}\n{filler}"),
            format!(r#"{{"key": "{header}\n{filler}"}}"#),
            format!("token = ghp_{filler}"),
        ] {
            assert!(holds_secret("a.c".as_ref(), text.as_bytes()), "{text}");
        }
        let parser = format!(r#"if (starts(line, "{header}\n")) return 1;"#);
        assert!(!holds_secret("a.c".as_ref(), parser.as_bytes()));
    }

    #[test]
    fn a_copy_of_a_secret_is_a_secret() {
        let secrets = ".env~ prod.env.bak credentials.json.bak secrets.yaml.orig .flaskenv #.env# \
                       terraform.tfstate.backup a.tfstate.1700000000.backup id_rsa_old .id_rsa.swp";
        for name in secrets.split(' ') {
            assert!(has_secret_name(name, false), "{name}");
        }
        for name in ["token.c.orig", ".env.example~", "password.5", "getenv"] {
            assert!(!has_secret_name(name, false), "{name}");
        }
    }

    #[test]
    fn a_password_in_a_url_is_a_secret_unless_it_is_an_example() {
        let holds = |name: &str, login: &str| {
            let text = format!("url = https://{login}@example.invalid/x.git");
            holds_secret(name.as_ref(), text.as_bytes())
        };
        assert!(holds(".gitmodules", "me:hunter2") && !holds("url.c", "me:hunter2"));
        for login in ["git", "user:password", "ci:${TOKEN}"] {
            assert!(!holds("README", login), "{login}");
        }
    }
}
