//! Writes a recording while a world runs.

use super::{FORMAT, Header, MAGIC, Record, digest, place};
use crate::{Input, Output, Outside, Spec, World};
use crc32c::{crc32c, crc32c_append};
use firmware::time::Time;
use serde_bytes::Bytes;
use std::io::{self, Write};

const BLOCK: usize = 256 << 10;

pub struct Recorder<W: Write> {
    /// `None` once the recording has stopped.
    writer: Option<W>,
    block: Vec<u8>,
    /// Bytes that may still be written.
    left: u64,
    /// Why it stopped early.
    pub cut: Option<String>,
}

impl<W: Write> Recorder<W> {
    pub fn new(mut writer: W, spec: &Spec, limit: u64) -> io::Result<Recorder<W>> {
        let header = serde_json::to_vec(&Header {
            release: env!("CARGO_PKG_VERSION").into(),
            spec: spec.clone(),
        })?;
        writer.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        write_block(&mut writer, &header)?;
        Ok(Recorder {
            writer: Some(writer),
            block: Vec::new(),
            left: limit.saturating_sub(header.len() as u64 + 64),
            cut: None,
        })
    }

    fn push(&mut self, record: &Record) {
        if self.writer.is_some() {
            self.block =
                postcard::to_extend(record, std::mem::take(&mut self.block)).unwrap_or_default();
            if self.block.len() >= BLOCK {
                self.flush();
            }
        }
    }

    /// Writes what is buffered, so that a crash loses little.
    pub fn flush(&mut self) {
        let Some(writer) = self.writer.as_mut().filter(|_| !self.block.is_empty()) else { return };
        let left = self.left.checked_sub(self.block.len() as u64 + 12);
        if left.is_none() {
            self.block = postcard::to_allocvec(&Record::LimitReached).unwrap_or_default();
            self.cut = Some("it reached its size limit".into());
        }
        if let Err(error) = write_block(writer, &self.block) {
            self.cut = Some(error.to_string());
        }
        self.left = left.unwrap_or(0);
        self.block.clear();
        self.writer.take_if(|_| self.cut.is_some());
    }

    pub fn handle(&mut self, world: &mut World, input: Input, outside: &mut dyn Outside) {
        self.push(&Record::Input(std::borrow::Cow::Borrowed(&input)));
        world.handle(input, &mut Recording { recorder: self, outside });
    }

    /// Marks the recording as whole, and gives the writer back unless it has stopped early.
    pub fn finish(&mut self) -> Option<W> {
        self.push(&Record::End);
        self.flush();
        self.writer.take()
    }
}

fn write_block(writer: &mut impl Write, content: &[u8]) -> io::Result<()> {
    let len = (content.len() as u32).to_le_bytes();
    writer.write_all(
        [len, crc32c(&len).to_le_bytes(), crc32c(content).to_le_bytes()].as_flattened(),
    )?;
    writer.write_all(content)
}

struct Recording<'a, W: Write> {
    recorder: &'a mut Recorder<W>,
    outside: &'a mut dyn Outside,
}

impl<W: Write> Outside for Recording<'_, W> {
    fn dma_read(&mut self, node: usize, address: u64, into: &mut [u8]) -> bool {
        let mapped = self.outside.dma_read(node, address, into);
        self.recorder.push(&Record::DmaRead {
            place: place(node, address, into.len()),
            bytes: mapped.then_some(Bytes::new(into)),
        });
        mapped
    }

    fn dma_write(&mut self, node: usize, address: u64, bytes: &[u8]) -> bool {
        let mapped = self.outside.dma_write(node, address, bytes);
        self.recorder.push(&Record::DmaWrite {
            crc: crc32c_append(place(node, address, bytes.len()), bytes),
            mapped,
        });
        mapped
    }

    fn output(&mut self, now: Time, output: Output) {
        if self.recorder.writer.is_some() {
            digest(&output, |crc, _| self.recorder.push(&Record::Output(crc)));
        }
        self.outside.output(now, output);
    }
}
