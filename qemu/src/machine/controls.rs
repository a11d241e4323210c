//! Commands to a QEMU whose guest is about to be saved or restored: QMP, and its gdb stub.
//!
//! QMP cannot write to a device, and the stub can. QEMU asks the card meanwhile, so every wait serves the cards.

use super::{Machine, Stream};
use error::{Error, Result};
use live::{Live, is_interrupted};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// For any one answer.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a wait looks whether it should give up.
const GLANCE: Duration = Duration::from_millis(100);
/// Of one access by the stub, whose packets have at most 4,096 characters.
const MAX_ACCESS: usize = 1024;

pub struct Controls<'a> {
    pub machine: &'a mut Machine,
    pub live: &'a mut Live,
    /// What QMP has said and nobody has asked for yet.
    messages: VecDeque<Value>,
    /// What the stub has said of its next packet.
    packet: Vec<u8>,
}

impl<'a> Controls<'a> {
    /// Waits until QEMU has started.
    pub fn open(machine: &'a mut Machine, live: &'a mut Live) -> Result<Controls<'a>> {
        let mut controls =
            Controls { machine, live, messages: VecDeque::new(), packet: Vec::new() };
        // It is refused if the machine has had it already.
        controls.ask("qmp_capabilities", json!({}))?;
        Ok(controls)
    }

    /// What comes next on a channel, and the lines that this finishes.
    fn receive(&mut self, channel: Stream) -> Result<(Vec<u8>, Vec<String>)> {
        let start = Instant::now();
        while let Some(end) = self.machine.end(channel) {
            if self.live.serve_until(&end.reader, GLANCE)? {
                match self.machine.receive(channel) {
                    Some(received) => return Ok(received),
                    None => break,
                }
            } else if is_interrupted() || start.elapsed() > PATIENCE {
                return Err(Error::Machine("QEMU does not answer".into()));
            }
        }
        let (_, last_words) = self.machine.receive(Stream::Qemu).unwrap_or_default();
        Err(Error::Machine(format!("QEMU has ended: {}", last_words.join("; "))))
    }

    /// The first of QMP's messages that `is_it`.
    pub fn await_message(&mut self, is_it: impl Fn(&Value) -> bool) -> Result<Value> {
        loop {
            if let Some(place) = self.messages.iter().position(&is_it) {
                return Ok(self.messages.remove(place).unwrap_or_default());
            }
            let (_, lines) = self.receive(Stream::Monitor)?;
            self.messages.extend(lines.iter().flat_map(|line| serde_json::from_str(line)));
        }
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments, "id": command });
        self.machine.send(Stream::Monitor, format!("{request}\n").as_bytes());
        self.await_message(|message| message["id"] == command)
    }

    /// Runs a command of QMP's, and gives what it returns.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let mut answer = self.ask(command, arguments)?;
        match answer["error"]["desc"].as_str() {
            Some(why) => Err(Error::Machine(format!("QEMU refuses `{command}`: {why}"))),
            None => Ok(answer["return"].take()),
        }
    }

    /// Sends the stub a packet, and gives its answer. The guest must be stopped.
    fn exchange(&mut self, request: &str) -> Result<String> {
        let sum = request.bytes().fold(0, u8::wrapping_add);
        self.machine.send(Stream::Stub, format!("${request}#{sum:02x}").as_bytes());
        loop {
            let text = String::from_utf8_lossy(&self.packet).into_owned();
            if let Some((_, rest)) = text.split_once('$')
                && let Some((answer, sum)) = rest.split_once('#')
                && sum.len() == 2
            {
                self.packet.clear();
                self.machine.send(Stream::Stub, b"+");
                return Ok(answer.into());
            }
            let (bytes, _) = self.receive(Stream::Stub)?;
            self.packet.extend(bytes);
        }
    }

    fn order(&mut self, request: &str) -> Result<()> {
        match self.exchange(request)?.as_str() {
            "OK" => Ok(()),
            answer => {
                Err(Error::Machine(format!("QEMU's stub answers `{request:.24}` with `{answer}`")))
            }
        }
    }

    /// From now on, the stub's addresses are those of the bus.
    pub fn use_bus_addresses(&mut self) -> Result<()> {
        self.order("Qqemu.PhyMemMode:1")
    }

    /// Reads as a processor would.
    pub fn read(&mut self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for start in (0..len).step_by(MAX_ACCESS) {
            let part = MAX_ACCESS.min(len - start);
            let answer = self.exchange(&format!("m{:x},{part:x}", address + start as u64))?;
            bytes.extend(hex::decode(&answer).unwrap_or_default());
        }
        if bytes.len() != len {
            return Err(Error::Machine(format!("QEMU's stub cannot read {address:#x}")));
        }
        Ok(bytes)
    }

    /// Writes as a processor would.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        for (part, address) in bytes.chunks(MAX_ACCESS).zip((address..).step_by(MAX_ACCESS)) {
            self.order(&format!("M{address:x},{:x}:{}", part.len(), hex::encode(part)))?;
        }
        Ok(())
    }
}
