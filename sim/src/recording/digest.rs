//! What a recording keeps of each output: a CRC32C of bytes that are spelled out here.

use super::Format;
use crate::Output;
use crate::ids::NodeId;
use crate::trace::{Crossing, Event, EventKind};
use firmware::crc::{crc32c, crc32c_append};
use firmware::gate::Value;
use firmware::net::Frame;
use pci::Interrupt;
use std::fmt::{self, Write};

/// The digest of where a DMA goes.
pub fn of_place(node: NodeId, address: u64, len: usize) -> u32 {
    crc32c([node.0 as u64, address, len as u64].map(u64::to_le_bytes).as_flattened())
}

pub fn of_dma_write(node: NodeId, address: u64, bytes: &[u8]) -> u32 {
    crc32c_append(of_place(node, address, bytes.len()), bytes)
}

fn of_frame(start: usize, frame: &Frame) -> u32 {
    frame.parts().into_iter().fold(start as u32, crc32c_append)
}

/// Makes the digests of outputs, in buffers that it keeps.
pub struct Digester {
    format: Format,
    text: String,
    bytes: Vec<u8>,
}

impl Digester {
    pub(super) fn new(format: Format) -> Digester {
        Digester { format, text: String::new(), bytes: Vec::new() }
    }

    pub fn of_output(&mut self, output: &Output) -> u32 {
        match *output {
            Output::Read(bytes) => crc32c(bytes),
            Output::Wire(frame) => of_frame(0, frame),
            Output::Frame { node, frame } => of_frame(node.0 + 1, frame),
            Output::Event(event) => self.of_event(event),
            Output::Interrupt { node, interrupt } => {
                let which = fmt::from_fn(|f| match interrupt {
                    Interrupt::Msix(vector) => write!(f, "Msix({vector})"),
                    Interrupt::Intx(level) => write!(f, "Intx({level})"),
                    Interrupt::Msi => f.write_str("Msi"),
                });
                self.of_text(format_args!("Interrupt {{ node: {node}, interrupt: {which} }}"))
            }
            Output::Mark(name) => self.of_text(format_args!("Mark({name:?})")),
            Output::Order { node, order } => {
                self.of_text(format_args!("Order {node} {}", order.name()))
            }
            Output::Unplug { node } => self.of_text(format_args!("Unplug {{ node: {node} }}")),
            Output::Reboot { node } => self.of_text(format_args!("Reboot {{ node: {node} }}")),
            Output::Print { node, text } => {
                self.of_text(format_args!("Print {{ node: {node}, text: {text:?} }}"))
            }
            Output::Exit { node, status } => {
                self.of_text(format_args!("Exit {{ node: {node}, status: {status} }}"))
            }
        }
    }

    fn of_text(&mut self, text: fmt::Arguments) -> u32 {
        self.text.clear();
        _ = self.text.write_fmt(text);
        crc32c(self.text.as_bytes())
    }

    fn of_event(&mut self, event: &Event) -> u32 {
        if let EventKind::Message(crossing) = &event.kind
            && self.format != Format::V1
        {
            return self.of_message(event, crossing);
        }
        self.text.clear();
        event.write_json(&mut self.text);
        crc32c(self.text.as_bytes())
    }

    /// Nearly all events are messages, and their values cost far less than their lines.
    fn of_message(&mut self, event: &Event, Crossing { point, values }: &Crossing) -> u32 {
        let node = event.node.as_ref().map_or(u64::MAX, |node| node.id.0 as u64);
        let conn = event.conn.map_or(u64::MAX, |conn| conn.0.into());
        self.bytes.clear();
        self.bytes
            .extend_from_slice([event.time.0, node, conn].map(u64::to_le_bytes).as_flattened());
        self.bytes.extend_from_slice(point.boundary.prefix().as_bytes());
        self.bytes.extend_from_slice(point.name.as_bytes());
        for value in values {
            self.bytes.push(value.is_some().into());
            match value {
                Some(Value::Number(number)) => self.bytes.extend_from_slice(&number.to_le_bytes()),
                Some(Value::Text(text)) => self.bytes.extend_from_slice(text.as_bytes()),
                None => {}
            }
        }
        crc32c(&self.bytes)
    }
}
