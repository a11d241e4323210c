//! The files that a run writes as it goes: the trace, the capture and the recording.

use error::{Context, Result};
use firmware::net::Frame;
use firmware::time::Time;
use sim::Spec;
use sim::recording::Recorder;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

pub const TRACE: &str = "trace.jsonl";
pub const CAPTURE: &str = "wire.pcapng";
pub const RECORDING: &str = "recording.bin";
pub const DEFAULT_LIMIT: u64 = 1 << 30;

/// Where a run's files go, and how large each may grow.
#[derive(Clone, Debug)]
pub struct Destination {
    pub folder: PathBuf,
    pub limit: u64,
}

/// A file of whole records that stops at its limit or at the first error. The run goes on without it.
pub struct Log {
    name: String,
    writer: BufWriter<File>,
    left: u64,
    cut: Option<String>,
}

impl Log {
    pub fn create(folder: &Path, name: &str, limit: u64) -> Result<Log> {
        let path = folder.join(name);
        let file = File::create(&path).machine(format_args!("create {}", path.display()))?;
        Ok(Log {
            name: name.into(),
            writer: BufWriter::with_capacity(256 << 10, file),
            left: limit,
            cut: None,
        })
    }

    pub fn write(&mut self, parts: &[&[u8]]) {
        match self.left.checked_sub(parts.iter().map(|part| part.len() as u64).sum()) {
            _ if self.cut.is_some() => {}
            Some(left) => {
                (self.left, self.cut) = (
                    left,
                    parts
                        .iter()
                        .try_for_each(|part| self.writer.write_all(part))
                        .err()
                        .map(|error| error.to_string()),
                )
            }
            None => self.cut = Some("it reached its size limit".into()),
        }
    }

    /// For a file that people watch as it grows.
    pub fn write_now(&mut self, parts: &[&[u8]]) {
        self.write(parts);
        self.flush();
    }

    /// Says why the file is cut short, if it is.
    pub fn flush(&mut self) -> Option<String> {
        if let Err(error) = self.writer.flush() {
            self.cut.get_or_insert(error.to_string());
        }
        self.cut.as_ref().map(|why| format!("{} is cut short: {why}", self.name))
    }

    /// A pcapng block: its type and length, `parts` with padding, and the length again.
    fn block(&mut self, kind: u32, parts: [&[u8]; 3]) {
        let content: usize = parts.iter().map(|part| part.len()).sum();
        let len = (content.next_multiple_of(4) as u32 + 12).to_le_bytes();
        self.write(&[
            &kind.to_le_bytes(),
            &len,
            parts[0],
            parts[1],
            parts[2],
            &[0; 3][..content.wrapping_neg() % 4],
            &len,
        ]);
    }
}

pub struct Files {
    pub trace: Log,
    capture: Log,
}

impl Files {
    pub fn create(
        Destination { folder, limit }: &Destination,
        spec: &Spec,
    ) -> Result<(Files, Recorder<File>)> {
        const SECTION: u32 = 0x0a0d_0d0a;
        const INTERFACE: u32 = 1;
        const BYTE_ORDER_AND_VERSION: [u8; 8] = [0x4d, 0x3c, 0x2b, 0x1a, 1, 0, 0, 0];
        const ETHERNET: [u8; 8] = [1, 0, 0, 0, 0, 0, 0, 0];
        const IN_NANOSECONDS: [u8; 12] = [9, 0, 1, 0, 9, 0, 0, 0, 0, 0, 0, 0];
        let mut capture = Log::create(folder, CAPTURE, *limit)?;
        capture.block(SECTION, [&BYTE_ORDER_AND_VERSION, &u64::MAX.to_le_bytes(), &[]]);
        capture.block(INTERFACE, [&ETHERNET, &IN_NANOSECONDS, &[]]);
        let path = folder.join(RECORDING);
        let recorder = File::create(&path)
            .and_then(|file| Recorder::new(file, spec, *limit))
            .machine(format_args!("write {}", path.display()))?;
        Ok((Files { trace: Log::create(folder, TRACE, *limit)?, capture }, recorder))
    }

    pub fn capture(&mut self, now: Time, frame: &Frame) {
        const PACKET: u32 = 6;
        let ([head, body], len) = (frame.parts(), frame.size() as u32);
        self.capture.block(
            PACKET,
            [
                [0, (now.0 >> 32) as u32, now.0 as u32, len, len]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
                head,
                body,
            ],
        );
    }

    pub fn flush(&mut self) -> Vec<String> {
        [self.trace.flush(), self.capture.flush()].into_iter().flatten().collect()
    }
}
