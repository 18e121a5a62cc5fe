//! The hash by which stored results name inputs and programs.

use sha2::{Digest, Sha256};

/// Returns the SHA-256 hash of `bytes` in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
