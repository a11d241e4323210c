//! The package for dynamic device personalization (DDP), which programs a real card's parser.
//!
//! Without one `ice` offers no RDMA. It checks a package's structure and leaves signatures to the card, so ours has
//! only what the driver itself reads.

use card::{Layout, layouts, le};

/// The function's serial number.
pub const SERIAL: u64 = 0x0200_00ff_ff00_0001;
/// `ice` tries the name with the serial number first, so this hides no real package from a real card.
pub const PATH: &str = "intel/ice/ddp/ice-020000ffff000001.pkg";

const NAME: &[u8] = b"rnicsim";
/// That of the package, 1.3, and that of its format, 1.0.
const VERSION: [u8; 4] = [1, 3, 0, 0];
const FORMAT: u32 = 1;
const BUFFER: usize = 4096;
const SEGMENT_TYPE: u32 = 0x10;

// The types of sections.
const IDENTITY: u32 = 1;
const PARSER_ENTRIES: u32 = 56;
const PARSER_LABELS: u32 = 0x8000_0018;

layouts! {
    /// A file's header, and that of its one segment. That has no devices and no NVM versions, and one buffer.
    struct Headers[68] {
        format: u32 = le(0, 4),
        segments: u32 = le(4, 4),
        segment_offset: usize = le(8, 4),
        segment_type: u32 = le(12, 4),
        segment_format: u32 = le(16, 4),
        segment_size: usize = le(20, 4),
        buffers: u32 = le(64, 4),
    }

    /// How a buffer starts. A [`Section`] for each follows.
    struct Contents[4] { sections: usize = le(0, 2), end: usize = le(2, 2) }

    struct Section[8] { r#type: u32 = le(0, 4), offset: usize = le(4, 2), size: usize = le(6, 2) }

    /// How a section starts that is a list.
    struct Count[4] { count: u16 = le(0, 2) }
}

/// A package's version, name and tracking number.
pub type Identity = [u8; 36];

fn padded(parts: &[&[u8]], size: usize) -> Vec<u8> {
    let mut bytes = parts.concat();
    bytes.resize(size, 0);
    bytes
}

/// The file's bytes.
pub fn file() -> Vec<u8> {
    let one = Count { count: 1 }.to_vec();
    // With no slot for a tunnel's port, Linux's `udp_tunnel` warns and refuses to load.
    let sections = [
        (IDENTITY, padded(&[&VERSION, NAME], size_of::<Identity>())),
        (PARSER_ENTRIES, padded(&[&one], 92)),
        (PARSER_LABELS, padded(&[&one, b"TNL_VXLAN_PF0"], 68)),
    ];
    let start = Contents::SIZE + sections.len() * Section::SIZE;
    let (mut table, mut data) = (Vec::new(), Vec::new());
    for (r#type, bytes) in &sections {
        table.extend(
            Section { r#type: *r#type, offset: start + data.len(), size: bytes.len() }.to_vec(),
        );
        data.extend(bytes);
    }
    let contents = Contents { sections: sections.len(), end: start + data.len() };
    let segment_offset = 12;
    let headers = Headers {
        format: FORMAT,
        segments: 1,
        segment_offset,
        segment_type: SEGMENT_TYPE,
        segment_format: FORMAT,
        segment_size: Headers::SIZE - segment_offset + BUFFER,
        buffers: 1,
    };
    let mut file =
        padded(&[&headers.to_vec(), &contents.to_vec(), &table, &data], Headers::SIZE + BUFFER);
    file[24..][..NAME.len()].copy_from_slice(NAME);
    file
}

/// The identity that a package's buffer has, if it is the one with that.
pub fn identity(buffer: &[u8]) -> Option<Identity> {
    let (contents, table) = Contents::split(buffer)?;
    let sections = Section::array(table, contents.sections)?;
    let section = sections.iter().find(|section| section.r#type == IDENTITY)?;
    buffer.get(section.offset..)?.first_chunk().copied()
}

/// The card's list of packages. It has one, which is active: the `loaded` one, or else a nameless one of the firmware's.
pub fn list(loaded: Option<Identity>) -> Vec<u8> {
    const ACTIVE: [u8; 4] = [0, 1, 0, 0];
    let identity = loaded.map_or_else(|| padded(&[&VERSION], size_of::<Identity>()), Vec::from);
    [&Count { count: 1 }.to_vec(), &identity, &ACTIVE[..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_its_identity_and_the_name_of_the_serial_number() {
        assert!(PATH.ends_with(&format!("ice-{SERIAL:016x}.pkg")));
        let identity = identity(&file()[Headers::SIZE..]).unwrap();
        assert_eq!(identity[..12], *b"\x01\x03\0\0rnicsim\0");
    }
}
