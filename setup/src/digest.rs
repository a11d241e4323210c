//! SHA-256, in hexadecimal.

use error::{Context, Result};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

/// Of the files, one behind the other.
pub fn of_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<String> {
    let mut hasher = Sha256::new();
    for path in paths {
        let doing = format!("read {}", path.as_ref().display());
        let mut file = BufReader::with_capacity(1 << 20, File::open(path).machine(&doing)?);
        while let bytes @ [_, ..] = file.fill_buf().machine(&doing)? {
            hasher.update(bytes);
            let len = bytes.len();
            file.consume(len);
        }
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Of bytes in memory.
pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A short name for whatever `parts` are.
pub fn short<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0xff]);
    }
    hex::encode(&hasher.finalize()[..8])
}
