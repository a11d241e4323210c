//! What is inside a bzImage, by its set-up header (Documentation/arch/x86/boot.rst).

use crate::kernel::fingerprint;
use crate::process::output;
use crate::{Kernel, Setup, tree};
use error::{Context, Error, Result};
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const SECTOR: usize = 0x200;
const SETUP_SECTORS_AT: usize = 0x1f1;
const MAGIC_AT: usize = 0x202;
const VERSION_POINTER_AT: usize = 0x20e;
const PAYLOAD_OFFSET_AT: usize = 0x248;
const PAYLOAD_LENGTH_AT: usize = 0x24c;
const UNPACKERS: [(&str, &str); 2] = [("KERNEL_XZ", "xz"), ("KERNEL_ZSTD", "zstd")];

pub(crate) fn release_of(image: &Path) -> Result<String> {
    let mut start = vec![0; 1 << 16];
    fs::File::open(image)
        .and_then(|file| file.read_at(&mut start, 0))
        .input(format_args!("read {}", image.display()))?;
    let version = &start[(SECTOR
        + usize::from(u16::from_le_bytes([
            start[VERSION_POINTER_AT],
            start[VERSION_POINTER_AT + 1],
        ])))
    .min(start.len())..];
    let release = version
        .split(|byte| !byte.is_ascii_graphic() || *byte == b'/')
        .next()
        .filter(|word| start[MAGIC_AT..].starts_with(b"HdrS") && !word.is_empty());
    let wrong = || {
        Error::Input(format!(
            "{} is not a kernel: give a build tree, an x86 bzImage or vmlinuz, or a Debian package",
            image.display()
        ))
    };
    release.map(|word| String::from_utf8_lossy(word).into_owned()).ok_or_else(wrong)
}

/// The compressed ELF file, without the word behind it that gives its size.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start =
        (usize::from(*image.get(SETUP_SECTORS_AT)?) + 1) * SECTOR + word(PAYLOAD_OFFSET_AT)?;
    image.get(start..)?.get(..word(PAYLOAD_LENGTH_AT)?.checked_sub(4)?)
}

impl Setup {
    /// The file for QEMU's `-kernel`. An emulated guest takes seconds to unpack itself, so Debian's kernels are
    /// unpacked once and started at their PVH entry. A user's own would leave a copy in the cache at every build.
    pub fn bootable(&self, kernel: &Kernel) -> PathBuf {
        let has = |option| kernel.debian.is_some() && kernel.has_option(option) == Some(true);
        let unpacker = UNPACKERS.into_iter().find(|(option, _)| has(option) && has("PVH"));
        let unpacked = unpacker.and_then(|(_, program)| {
            let result = self.unpacked(&kernel.image, program);
            result.inspect_err(|error| log::debug!("the kernel will unpack itself: {error}")).ok()
        });
        unpacked.unwrap_or_else(|| kernel.image.clone())
    }

    fn unpacked(&self, image: &Path, unpacker: &str) -> Result<PathBuf> {
        let entry =
            self.cache.ensure(&format!("vmlinux-{}", fingerprint(image)?), "", |entry| {
                let (image, packed) = (tree::read(image)?, entry.join("packed"));
                let short = || Error::Machine("its image is cut short".into());
                tree::write(&packed, payload(&image).ok_or_else(short)?)?;
                let unpacked = output(Command::new(unpacker).arg("-dc").arg(&packed))?;
                fs::remove_file(packed).machine("remove the packed kernel")?;
                tree::write(&entry.join("vmlinux"), unpacked)
            })?;
        Ok(entry.join("vmlinux"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_is_found_only_in_a_whole_image() {
        let mut image = vec![0; 2 * SECTOR + 3];
        (image[SETUP_SECTORS_AT], image[PAYLOAD_OFFSET_AT], image[PAYLOAD_LENGTH_AT]) = (1, 3, 10);
        image.extend(b"packed");
        assert_eq!(payload(&image), Some(&b"packed"[..]));
        assert!((0..image.len()).all(|len| payload(&image[..len]).is_none()));
    }
}
