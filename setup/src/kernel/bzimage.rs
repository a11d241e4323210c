//! What is inside a bzImage, by its set-up header (Documentation/arch/x86/boot.rst).

use crate::cache::{Cache, fingerprint};
use crate::{archives, tree};
use error::{Context, Error, Result};
use object::{LittleEndian, ReadRef, U16, U32};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const SECTOR: u64 = 0x200;
const SETUP_SECTORS_AT: u64 = 0x1f1;
const MAGIC_AT: u64 = 0x202;
const MAGIC: &[u8; 4] = b"HdrS";
const VERSION_POINTER_AT: u64 = 0x20e;
const PAYLOAD_OFFSET_AT: u64 = 0x248;
const PAYLOAD_LENGTH_AT: u64 = 0x24c;
/// The word behind the compressed file, which gives its unpacked size.
const PAYLOAD_TRAILER: u64 = 4;
/// The version text lies within so many bytes.
const MAX_SETUP: u64 = 1 << 16;

pub fn release_of(image: &Path) -> Result<String> {
    let mut start = Vec::new();
    File::open(image)
        .and_then(|file| file.take(MAX_SETUP).read_to_end(&mut start))
        .input(format_args!("read {}", image.display()))?;
    release(&start).ok_or_else(|| {
        Error::Input(format!(
            "{} is not a kernel: give a build tree, an x86 bzImage or vmlinuz, a .deb or .rpm, or a folder of those",
            image.display()
        ))
    })
}

/// The first word of the version text.
fn release(image: &[u8]) -> Option<String> {
    if image.read_at::<[u8; 4]>(MAGIC_AT).ok()? != MAGIC {
        return None;
    }
    let pointer = image.read_at::<U16<LittleEndian>>(VERSION_POINTER_AT).ok()?.get(LittleEndian);
    let version = image.get(SECTOR as usize + usize::from(pointer)..)?;
    let word = version.split(|byte| !byte.is_ascii_graphic() || *byte == b'/').next()?;
    if word.is_empty() { None } else { Some(String::from_utf8_lossy(word).into_owned()) }
}

/// The compressed ELF file.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at| Some(u64::from(image.read_at::<U32<LittleEndian>>(at).ok()?.get(LittleEndian)));
    let setup_sectors = u64::from(*image.read_at::<u8>(SETUP_SECTORS_AT).ok()?);
    let start = (1 + setup_sectors) * SECTOR + word(PAYLOAD_OFFSET_AT)?;
    image.read_bytes_at(start, word(PAYLOAD_LENGTH_AT)?.checked_sub(PAYLOAD_TRAILER)?).ok()
}

/// The ELF file in `image`.
pub fn unpacked(cache: &Cache, image: &Path) -> Result<PathBuf> {
    let entry = cache.ensure(&format!("vmlinux-{}", fingerprint(image)?), |entry| {
        let image = tree::read(image)?;
        let payload =
            payload(&image).ok_or("it is cut short").machine("read the kernel's image")?;
        let mut elf = Vec::new();
        archives::unpacked(payload)
            .and_then(|mut file| file.read_to_end(&mut elf))
            .machine("unpack the kernel")?;
        if !elf.starts_with(&object::elf::ELFMAG) {
            return Err("it is packed in an unknown way").machine("unpack the kernel");
        }
        tree::write(&entry.join("vmlinux"), elf)
    })?;
    Ok(entry.join("vmlinux"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_is_found_only_in_a_whole_image() {
        let mut image = vec![0; 2 * SECTOR as usize + 3];
        image[SETUP_SECTORS_AT as usize] = 1;
        image[PAYLOAD_OFFSET_AT as usize] = 3;
        image[PAYLOAD_LENGTH_AT as usize] = 10;
        image.extend(b"packed");
        assert_eq!(payload(&image), Some(&b"packed"[..]));
        assert!((0..image.len()).all(|len| payload(&image[..len]).is_none()));
    }
}
