//! Repeats a recording's inputs, and compares each output with what was recorded.

use super::digest::{self, Digester};
use super::reader::{Effect, OpenError, Reader, ReplayEnd};
use crate::ids::NodeId;
use crate::{Input, Models, NodeKind, NodeSpec, Output, Outside, Spec, World};
use firmware::time::Time;
use std::io::Read;

/// Sees each output of a replay.
type Watcher<'a> = dyn FnMut(Time, &Output) + 'a;

/// A world that is driven by a recording.
pub struct Replay<R> {
    pub world: World,
    /// How many inputs were repeated.
    pub inputs: u64,
    reader: Reader<R>,
    digester: Digester,
    /// The world has wanted something of the recording that is not in it, so its outputs mean nothing.
    lost: bool,
}

impl<R: Read> Replay<R> {
    /// Makes the world that the recording's header describes.
    pub fn open(file: R, models: Models) -> Result<Replay<R>, OpenError> {
        let reader = Reader::open(file, models)?;
        Ok(Replay {
            world: World::new(reader.spec.clone())?,
            inputs: 0,
            digester: Digester::new(reader.format),
            reader,
            lost: false,
        })
    }

    /// The release that made the recording.
    pub fn release(&self) -> &str {
        &self.reader.release
    }

    /// The input that [`Replay::step`] will repeat, or how the recording ends.
    pub fn peek(&self) -> &Result<Input, ReplayEnd> {
        self.reader.peek()
    }

    /// Repeats one input, and shows `watcher` its outputs.
    pub fn step(&mut self, watcher: &mut Watcher) -> Result<(), ReplayEnd> {
        let input = self.reader.next_input()?;
        self.inputs += 1;
        let mut checker = Checker {
            reader: &mut self.reader,
            digester: &mut self.digester,
            lost: &mut self.lost,
            watcher,
            end: None,
        };
        self.world.handle(input, &mut checker);
        let end = checker.end;
        let what = match end {
            None if self.reader.effects.is_empty() => return Ok(()),
            None => "had one more effect in the recording".into(),
            Some(ReplayEnd::Different(what)) => {
                format!("now gives {what}, which is not what was recorded")
            }
            Some(end) => return Err(end),
        };
        Err(ReplayEnd::Different(format!("input {}, at {}, {what}", self.inputs, self.world.now())))
    }

    /// Goes on after a difference, and says how the file ends.
    ///
    /// `watcher` sees what today's world makes of the inputs, for as long as the recording has the
    /// memory that the cards read. After that it sees only the events that the inputs state themselves.
    pub fn finish_despite_differences(&mut self, watcher: &mut Watcher) -> ReplayEnd {
        while !self.lost {
            match self.step(watcher) {
                Ok(()) | Err(ReplayEnd::Different(_)) => {}
                Err(end) => return end,
            }
        }
        let port = |node: &NodeSpec| NodeSpec::new(&node.name, NodeKind::Port);
        let ports = Spec::new(self.reader.spec.nodes.iter().map(port).collect());
        let mut empty = World::new(ports).expect("no more nodes than the replayed world has");
        empty.handle(Input::Advance(self.world.now()), &mut Watched(watcher));
        loop {
            match self.reader.next_input() {
                Ok(
                    input @ (Input::Advance(_)
                    | Input::Start
                    | Input::Mark(_)
                    | Input::Remark { .. }),
                ) => {
                    empty.handle(input, &mut Watched(watcher));
                }
                Ok(_) => {}
                Err(end) => return end,
            }
        }
    }
}

/// The outside of a world without cards.
struct Watched<'a>(&'a mut Watcher<'a>);

impl Outside for Watched<'_> {
    fn dma_read(&mut self, _: NodeId, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn dma_write(&mut self, _: NodeId, _: u64, _: &[u8]) -> bool {
        false
    }

    fn output(&mut self, now: Time, output: Output) {
        self.0(now, &output);
    }
}

/// The outside of a replayed world, for one input.
struct Checker<'a, R> {
    reader: &'a mut Reader<R>,
    digester: &'a mut Digester,
    lost: &'a mut bool,
    watcher: &'a mut Watcher<'a>,
    /// The first thing that went otherwise.
    end: Option<ReplayEnd>,
}

impl<R: Read> Checker<'_, R> {
    /// Takes the recorded effect that `is_it`. Unless that is the next one, the replay is different.
    fn take(
        &mut self,
        is_it: impl Fn(&Effect) -> bool,
        describe: impl FnOnce() -> String,
    ) -> Option<Effect> {
        if self.end.is_none() {
            if let Some(effect) = self.reader.effects.pop_front_if(|effect| is_it(effect)) {
                return Some(effect);
            }
            self.end = Some(match self.reader.peek() {
                Err(end) if *end != ReplayEnd::Whole && self.reader.effects.is_empty() => {
                    *self.lost = true;
                    end.clone()
                }
                _ => ReplayEnd::Different(describe()),
            });
            // From here on only the guest's memory is of use, and there is less of that to search.
            self.reader.effects.retain(|effect| {
                matches!(effect, Effect::DmaRead { .. } | Effect::DmaWrite { mapped: false, .. })
            });
        }
        let place = self.reader.effects.iter().position(is_it)?;
        self.reader.effects.remove(place)
    }
}

impl<R: Read> Outside for Checker<'_, R> {
    fn dma_read(&mut self, node: NodeId, address: u64, into: &mut [u8]) -> bool {
        let len = into.len();
        let wanted = digest::of_place(node, address, len);
        let recorded = self.take(
            |effect| matches!(effect, Effect::DmaRead { place, .. } if *place == wanted),
            || format!("a DMA read of {len} bytes at {address:#x} on node {node}"),
        );
        match recorded {
            Some(Effect::DmaRead { bytes: Some(bytes), .. }) if bytes.len() == len => {
                into.copy_from_slice(&bytes);
                return true;
            }
            Some(_) => {}
            None => *self.lost = true,
        }
        false
    }

    fn dma_write(&mut self, node: NodeId, address: u64, bytes: &[u8]) -> bool {
        let wanted = digest::of_dma_write(node, address, bytes);
        let recorded = self.take(
            |effect| matches!(effect, Effect::DmaWrite { digest, .. } if *digest == wanted),
            || format!("a DMA write of {} bytes at {address:#x} on node {node}", bytes.len()),
        );
        !matches!(recorded, Some(Effect::DmaWrite { mapped: false, .. }))
    }

    fn output(&mut self, now: Time, output: Output) {
        if self.end.is_none() {
            let wanted = self.digester.of_output(&output);
            self.take(
                |effect| matches!(effect, Effect::Output(digest) if *digest == wanted),
                || describe(&output),
            );
        }
        if !*self.lost {
            (self.watcher)(now, &output);
        }
    }
}

fn describe(output: &Output) -> String {
    match output {
        Output::Event(event) => format!("the trace line {}", event.to_json()),
        Output::Wire(frame) => format!("a frame of {} bytes on the wire", frame.size()),
        Output::Frame { node, frame } => {
            format!("a frame of {} bytes for node {node}", frame.size())
        }
        Output::Read(bytes) => format!("a register read of {bytes:02x?}"),
        _ => format!("{output:?}"),
    }
}
