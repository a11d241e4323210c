//! Writes a recording while a world runs.

use super::digest::{self, Digester};
use super::record::{JsonFault, Record};
use super::{BLOCK_HEAD, Format, Header, MAGIC};
use crate::ids::NodeId;
use crate::{Input, Output, Outside, Spec, World};
use firmware::crc::crc32c;
use firmware::time::Time;
use serde_bytes::Bytes;
use std::io::{self, Write};

const BLOCK: usize = 256 << 10;
/// Room for the file's start, the header's block and the record that says the limit was reached.
const RESERVE: u64 = 64;

/// Why a file of a run stopped early.
#[derive(Debug, thiserror::Error)]
pub enum Cut {
    #[error("it reached its size limit")]
    Limit,
    #[error(transparent)]
    Failed(#[from] io::Error),
}

/// Stands between a world and its outside, and writes down what passes.
pub struct Recorder<W: Write> {
    /// `None` once the recording has stopped.
    writer: Option<W>,
    block: Vec<u8>,
    /// Bytes that may still be written.
    left: u64,
    digester: Digester,
    pub cut: Option<Cut>,
}

impl<W: Write> Recorder<W> {
    /// Writes the header. The whole recording takes at most `limit` bytes.
    pub fn new(mut writer: W, spec: &Spec, limit: u64) -> io::Result<Recorder<W>> {
        let header = serde_json::to_vec(&Header {
            release: env!("CARGO_PKG_VERSION").into(),
            spec: spec.clone().into(),
        })?;
        writer.write_all(&[&MAGIC[..], &(Format::NEWEST as u32).to_le_bytes()].concat())?;
        write_block(&mut writer, &header)?;
        Ok(Recorder {
            writer: Some(writer),
            block: Vec::new(),
            left: limit.saturating_sub(header.len() as u64 + RESERVE),
            digester: Digester::new(Format::NEWEST),
            cut: None,
        })
    }

    fn encode(&mut self, record: &Record<JsonFault>) {
        self.block =
            postcard::to_extend(record, std::mem::take(&mut self.block)).unwrap_or_default();
    }

    fn push(&mut self, record: &Record<JsonFault>) {
        if self.writer.is_some() {
            self.encode(record);
            if self.block.len() >= BLOCK {
                self.flush();
            }
        }
    }

    /// Writes what is buffered, so that a crash loses little.
    pub fn flush(&mut self) {
        if self.block.is_empty() {
            return;
        }
        match self.left.checked_sub((BLOCK_HEAD + self.block.len()) as u64) {
            Some(left) => self.left = left,
            None => {
                self.block.clear();
                self.encode(&Record::LimitReached);
                self.cut = Some(Cut::Limit);
            }
        }
        if let Some(writer) = &mut self.writer
            && let Err(error) = write_block(writer, &self.block)
        {
            self.cut = Some(error.into());
        }
        self.block.clear();
        if self.cut.is_some() {
            self.writer = None;
        }
    }

    /// [`World::handle`], recorded.
    pub fn handle(&mut self, world: &mut World, input: Input, outside: &mut dyn Outside) {
        self.push(&Record::Input((&input).into()));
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
    fn dma_read(&mut self, node: NodeId, address: u64, into: &mut [u8]) -> bool {
        let mapped = self.outside.dma_read(node, address, into);
        self.recorder.push(&Record::DmaRead {
            place: digest::of_place(node, address, into.len()),
            bytes: mapped.then_some(Bytes::new(into)),
        });
        mapped
    }

    fn dma_write(&mut self, node: NodeId, address: u64, bytes: &[u8]) -> bool {
        let mapped = self.outside.dma_write(node, address, bytes);
        let digest = digest::of_dma_write(node, address, bytes);
        self.recorder.push(&Record::DmaWrite { digest, mapped });
        mapped
    }

    fn output(&mut self, now: Time, output: Output) {
        if self.recorder.writer.is_some() {
            let digest = self.recorder.digester.of_output(&output);
            self.recorder.push(&Record::Output(digest));
        }
        self.outside.output(now, output);
    }
}
