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
    Ok(hexadecimal(&hasher.finalize()))
}

/// Of bytes in memory.
pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hexadecimal(&Sha256::digest(bytes))
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
