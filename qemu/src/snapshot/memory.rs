//! A guest's memory in a snapshot. Pages of zeros are left out, and one of a single byte is only named.

use crate::machine::Ram;
use firmware::crc::crc32c_append;
use serde::{Deserialize, Serialize};
use setup::agent::shared_buffer::PAGE;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// How much is copied at once. It stays in the processor's cache between the copies.
const CHUNK: usize = 256 << 10;

/// Where the bytes at the start of a snapshot's file belong.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedPages {
    /// Each range of memory, with the byte that fills it unless its bytes are in the file.
    ranges: Vec<(Range<u64>, Option<u8>)>,
    checksum: u32,
}

fn chunks(range: &Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    range.clone().step_by(CHUNK).map(|start| (start, CHUNK.min((range.end - start) as usize)))
}

impl SavedPages {
    pub fn save(ram: &Ram, to: &mut impl Write) -> io::Result<SavedPages> {
        let mut pages = SavedPages::default();
        let mut buffer = vec![0; CHUNK];
        for (start, len) in ram.touched().iter().flat_map(chunks) {
            ram.file.read_exact_at(&mut buffer[..len], start)?;
            for (page, place) in buffer[..len].chunks(PAGE).zip((start..).step_by(PAGE)) {
                pages.add(page, place, to)?;
            }
        }
        Ok(pages)
    }

    fn add(&mut self, page: &[u8], place: u64, to: &mut impl Write) -> io::Result<()> {
        let filling = (page[1..] == page[..PAGE - 1]).then_some(page[0]);
        match filling {
            Some(0) => return Ok(()),
            Some(_) => {}
            None => {
                self.checksum = crc32c_append(self.checksum, page);
                to.write_all(page)?;
            }
        }
        let end = place + PAGE as u64;
        match self.ranges.last_mut() {
            Some((range, same)) if range.end == place && *same == filling => range.end = end,
            _ => self.ranges.push((place..end, filling)),
        }
        Ok(())
    }

    /// Fills memory that is all zeros.
    pub fn restore(&self, from: &File, ram: &Ram) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        let (mut offset, mut checksum) = (0, 0);
        for (range, filling) in &self.ranges {
            for (place, len) in chunks(range) {
                let bytes = &mut buffer[..len];
                if let Some(byte) = filling {
                    bytes.fill(*byte);
                } else {
                    from.read_exact_at(bytes, offset)?;
                    checksum = crc32c_append(checksum, bytes);
                    offset += len as u64;
                }
                ram.file.write_all_at(bytes, place)?;
            }
        }
        if checksum != self.checksum {
            return Err(io::Error::other("its memory fails the checksum"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(ram: &Ram) -> Vec<u8> {
        let mut bytes = vec![0; 1 << 20];
        ram.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    #[test]
    fn memory_comes_back_as_it_was_and_one_wrong_bit_is_noticed() {
        let ram = Ram::new(1).unwrap();
        let noise: Vec<u8> = (0..300_000u32).map(|number| (number * 7 / 5) as u8).collect();
        ram.file.write_all_at(&noise, 4096).unwrap();
        ram.file.write_all_at(&[0xcc; 3 * PAGE], 100 * 4096).unwrap();
        ram.file.write_all_at(&[0; PAGE], 103 * 4096).unwrap();
        ram.file.write_all_at(&[1], (1 << 20) - 1).unwrap();
        let mut file = setup::process::memory_file("snapshot").unwrap();
        let pages = SavedPages::save(&ram, &mut file).unwrap();
        assert_eq!(file.metadata().unwrap().len(), 75 * 4096);

        let restored = Ram::new(1).unwrap();
        pages.restore(&file, &restored).unwrap();
        assert!(content(&restored) == content(&ram));

        file.write_all_at(&[noise[9] ^ 1], 9).unwrap();
        assert!(pages.restore(&file, &Ram::new(1).unwrap()).is_err());
    }
}
