//! The files that a run writes as it goes: the trace, the capture and the recording.

use error::{Context, Result};
use firmware::net::Frame;
use firmware::time::Time;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::{DataLink, Endianness, PcapResult};
use sim::Spec;
use sim::recording::{Cut, Recorder};
use sim::trace::Event;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// The names of the files in a run's folder.
pub const TRACE: &str = "trace.jsonl";
pub const CAPTURE: &str = "wire.pcapng";
pub const RECORDING: &str = "recording.bin";

/// Where a run's files go, and how large each may grow.
#[derive(Clone, Debug)]
pub struct Destination {
    pub folder: PathBuf,
    pub limit: u64,
}

/// A file of a run that has stopped early.
#[derive(Clone, Debug)]
pub struct CutFile {
    /// Names the file and the cause.
    pub text: String,
    /// It could not be written, as on a full disk. Otherwise it has reached its limit.
    pub has_failed: bool,
}

impl CutFile {
    pub(crate) fn new(name: &str, why: &Cut) -> CutFile {
        let text = format!("{name} is cut short: {why}");
        CutFile { text, has_failed: matches!(why, Cut::Failed(_)) }
    }
}

/// A file of whole records that stops at its limit or at the first error. The run goes on without it.
pub struct Log {
    name: String,
    writer: BufWriter<File>,
    left: u64,
    cut: Option<Cut>,
}

impl Log {
    /// An empty file of at most `limit` bytes.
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

    /// Writes one record, whole or not at all.
    pub fn write(&mut self, parts: &[&[u8]]) {
        if self.cut.is_some() {
            return;
        }
        let len: u64 = parts.iter().map(|part| part.len() as u64).sum();
        if len > self.left {
            self.cut = Some(Cut::Limit);
            return;
        }
        self.left -= len;
        if let Err(error) = parts.iter().try_for_each(|part| self.writer.write_all(part)) {
            self.cut = Some(error.into());
        }
    }

    /// For a file that people watch as it grows.
    pub fn write_now(&mut self, parts: &[&[u8]]) {
        self.write(parts);
        self.flush();
    }

    /// Says why the file is cut short, if it is.
    pub fn flush(&mut self) -> Option<CutFile> {
        if let Err(error) = self.writer.flush() {
            self.cut.get_or_insert(error.into());
        }
        self.cut.as_ref().map(|why| CutFile::new(&self.name, why))
    }
}

/// The frames on the wire, as pcapng.
struct Capture {
    log: Log,
    /// It writes to memory, so that the file gets only whole blocks.
    encoder: PcapNgWriter<Vec<u8>>,
    /// A frame's parts in one piece.
    packet: Vec<u8>,
}

impl Capture {
    fn new(log: Log) -> PcapResult<Capture> {
        const NANOSECONDS: u8 = 9;
        let mut encoder = PcapNgWriter::with_endianness(Vec::new(), Endianness::Little)?;
        encoder.write_pcapng_block(InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: 0,
            options: vec![InterfaceDescriptionOption::IfTsResol(NANOSECONDS)],
        })?;
        let mut capture = Capture { log, encoder, packet: Vec::new() };
        capture.store_blocks();
        Ok(capture)
    }

    fn add(&mut self, now: Time, frame: &Frame) {
        self.packet.clear();
        frame.parts().into_iter().for_each(|part| self.packet.extend_from_slice(part));
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: now.since(Time::ZERO),
            original_len: self.packet.len() as u32,
            data: self.packet[..].into(),
            options: Vec::new(),
        };
        self.encoder.write_pcapng_block(block).expect("the interface exists, and memory takes all");
        self.store_blocks();
    }

    fn store_blocks(&mut self) {
        self.log.write(&[self.encoder.get_ref()]);
        self.encoder.get_mut().clear();
    }
}

/// Where a world's events and frames go.
pub(crate) struct Files {
    trace: Log,
    capture: Capture,
    /// The line that is being written.
    line: String,
}

impl Files {
    pub fn create(
        Destination { folder, limit }: &Destination,
        spec: &Spec,
    ) -> Result<(Files, Recorder<File>)> {
        let capture =
            Capture::new(Log::create(folder, CAPTURE, *limit)?).machine("begin the capture")?;
        let path = folder.join(RECORDING);
        let recorder = File::create(&path)
            .and_then(|file| Recorder::new(file, spec, *limit))
            .machine(format_args!("write {}", path.display()))?;
        let trace = Log::create(folder, TRACE, *limit)?;
        Ok((Files { trace, capture, line: String::new() }, recorder))
    }

    pub fn event(&mut self, event: &Event) {
        if self.trace.cut.is_none() {
            self.line.clear();
            event.write_json(&mut self.line);
            self.line.push('\n');
            self.trace.write(&[self.line.as_bytes()]);
        }
    }

    pub fn capture(&mut self, now: Time, frame: &Frame) {
        if self.capture.log.cut.is_none() {
            self.capture.add(now, frame);
        }
    }

    /// Says which files are cut short.
    pub fn flush(&mut self) -> Vec<CutFile> {
        [self.trace.flush(), self.capture.log.flush()].into_iter().flatten().collect()
    }
}
