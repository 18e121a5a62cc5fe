//! Recognising files that hold passwords, keys or tokens.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// The names under which tools and people keep credentials.
const NAMES: &str = r"(?ix-u) ^(
      \.env(rc)? | \.env[._-].* | .*\.env
    | [._]netrc | \.git-credentials | \.npmrc | \.pypirc | \.pgpass | \.htpasswd | \.s3cfg | \.boto
    | \.vault-token | \.my\.cnf | \.[a-z]+_history | kubeconfig
    | \.(ssh|aws|azure|gnupg|kube|docker|secrets?)
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)?
    | .*\.(key|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate|secrets?|token)
    | \.?(credentials?|secrets?|passwords?|client_secret.*|service[_-]account.*|api[_-]?keys?)
      \.(json|ya?ml|toml|ini|txt|cfg|conf|properties|xml|csv)
)$";

/// As `NAMES`, but a folder of source code may have these too.
const FILE_NAMES: &str = r"(?i-u)^\.?(credentials?|secrets?|token|passwords?|api[_-]?keys?)$";

/// What is checked in to show how the real file looks.
const TEMPLATES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// Private keys, and tokens whose issuers give them a prefix so that they can be found.
const CONTENTS: &str = r#"(?x-u)
      -----BEGIN\ [A-Z0-9\ ]*PRIVATE\ KEY(\ BLOCK)?----- (\r|\n|(\\r)?\\n["\s\\]*[A-Za-z0-9+/]{16})
    | PuTTY-User-Key-File-[0-9]:\ [a-z] | AGE-SECRET-KEY-1[A-Z0-9]{50}
    | \b(AKIA|ASIA)[A-Z2-7]{16}\b
    | \bgh[pousr]_[A-Za-z0-9]{36} | \bgithub_pat_\w{22} | \bglpat-[\w-]{20}
    | \bxox[abprs]-[0-9]{6} | \b[sr]k_live_[A-Za-z0-9]{20} | \bsk-(ant|proj)-[\w-]{20}
    | \bAIza[\w-]{35}\b | \bnpm_[A-Za-z0-9]{36}\b | \bpypi-AgE[\w-]{40} | \bhf_[A-Za-z]{34}\b
"#;

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Whether a file or a folder is named as secrets are.
pub fn has_secret_name(name: &str, is_folder: bool) -> bool {
    static ANY: LazyLock<Regex> = LazyLock::new(|| compile(NAMES));
    static FILES: LazyLock<Regex> = LazyLock::new(|| compile(FILE_NAMES));
    !TEMPLATES.iter().any(|suffix| name.ends_with(suffix))
        && (ANY.is_match(name.as_bytes()) || (!is_folder && FILES.is_match(name.as_bytes())))
}

/// Whether a file's contents hold a private key or a token.
pub fn holds_secret(contents: &[u8]) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile(CONTENTS));
    PATTERN.is_match(contents)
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
            assert!(holds_secret(text.as_bytes()), "{text}");
        }
        let parser = format!(r#"if (starts(line, "{header}\n")) return 1;"#);
        assert!(!holds_secret(parser.as_bytes()));
    }
}
