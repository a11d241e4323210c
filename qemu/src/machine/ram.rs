//! A guest's memory, which is a file of ours, and the shared buffer in it.

use error::{Context, Error, Result};
use rustix::fs::{MemfdFlags, SeekFrom, memfd_create, seek};
use serde::{Deserialize, Serialize};
use setup::agent::shared_buffer::{self, LABEL, PAGE, PAGES};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// All of a guest's RAM.
pub struct Ram {
    pub file: File,
}

/// Where each page of the shared buffer is in a guest's memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedBuffer(Vec<u64>);

impl Ram {
    pub fn new(mebibytes: u64) -> Result<Ram> {
        let make = || -> io::Result<File> {
            // The card's server seals it, so that it cannot shrink under a DMA.
            let file =
                File::from(memfd_create("ram", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
            file.set_len(mebibytes << 20).map(|()| file)
        };
        Ok(Ram { file: make().machine("make the guest's memory")? })
    }

    /// The ranges that the guest has touched.
    pub fn touched(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        let mut end = 0;
        while let Ok(start) = seek(&self.file, SeekFrom::Data(end))
            && let Ok(hole) = seek(&self.file, SeekFrom::Hole(start))
        {
            ranges.push(start..hole);
            end = hole;
        }
        ranges
    }

    /// A copy that has only `range`.
    pub fn part(&self, range: Range<u64>) -> Result<Ram> {
        let copy = Ram::new(range.end >> 20)?;
        self.copy_to(&copy, range).map(|()| copy)
    }

    /// Gives `other` what the guest has written in `range`.
    pub fn copy_to(&self, other: &Ram, range: Range<u64>) -> Result<()> {
        let mut page = [0; PAGE];
        let places = self.touched().into_iter().flat_map(|touched| touched.step_by(PAGE));
        for place in places.filter(|place| range.contains(place)) {
            self.file.read_exact_at(&mut page, place).machine("read the guest's disk")?;
            other.file.write_all_at(&page, place).machine("write the guest's disk")?;
        }
        Ok(())
    }

    /// Call it before anything is written to the shared buffer.
    pub fn find_buffer(&self) -> Result<SharedBuffer> {
        let mut found = Vec::new();
        let mut label = [0; LABEL];
        for place in self.touched().into_iter().flat_map(|range| range.step_by(PAGE)) {
            self.file.read_exact_at(&mut label, place).machine("read the guest's memory")?;
            found.extend(shared_buffer::page_number(&label).map(|number| (number, place)));
        }
        found.sort_unstable();
        if !found.iter().map(|(number, _)| *number).eq(0..PAGES) {
            return Err(Error::Machine(format!(
                "{} pages of its memory look like the {PAGES} of /rnicsim/buffer",
                found.len()
            )));
        }
        Ok(SharedBuffer(found.into_iter().map(|(_, place)| place).collect()))
    }
}

impl SharedBuffer {
    /// How many bytes it holds.
    pub const SIZE: usize = PAGES * PAGE;

    /// Its first `len` bytes, or all that it has.
    pub fn read(&self, ram: &Ram, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(SharedBuffer::SIZE)];
        for (page, place) in bytes.chunks_mut(PAGE).zip(&self.0) {
            ram.file.read_exact_at(page, *place)?;
        }
        Ok(bytes)
    }

    /// Puts `bytes` at its start.
    pub fn write(&self, ram: &Ram, bytes: &[u8]) -> Result<()> {
        for (page, place) in bytes.chunks(PAGE).zip(&self.0) {
            ram.file.write_all_at(page, *place).machine("write the guest's memory")?;
        }
        Ok(())
    }
}
