//! The vfio-user server and the configuration space behind it, against any client.

use super::Input;
use crate::socket::*;
use pci::vfio_user::{Closed, Request, Server};
use pci::{ConfigSpace, Function, Interrupt, Space};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

const FILE: u64 = 0x4000;
const PLACES: &[u64] = &[0, 0x1000, 0x2000, 0x3000, FILE];

fn body(command: u16, input: &mut Input) -> Vec<u8> {
    let mut word = |options: &[u64]| input.near_one_of(options) as u32;
    match command {
        DMA_MAP => fields(&[32, word(&[3, 1, 2])], &[(); 3].map(|()| input.near_one_of(PLACES))),
        DMA_UNMAP => fields(&[24, word(&[0, 0, 2])], &[(); 2].map(|()| input.near_one_of(PLACES))),
        SET_IRQS => {
            let flags = word(&[ATTACH.into(), UNMASK.into(), 0x09, 0x21]);
            fields(&[20, flags, word(&[0, 2]), word(&[0, 1, 31]), word(&[1, 0, 2])], &[])
        }
        REGION_READ | REGION_WRITE => {
            let (region, len) = (word(&[7, 7, 0, 2, 4]), word(&[4, 2, 1, 8, 4096]));
            let offset = input.below(256) as u64;
            [&access(region, input.around(offset), len), input.bytes(8)].concat()
        }
        _ => fields(&[32, 0, word(&[0, 2, 7, 9]), 0], &[0, 0]),
    }
}

fn serve(
    server: &mut Server,
    config: &mut ConfigSpace,
    function: &'static Function,
) -> Result<(), Closed> {
    server.fill()?;
    while let Some(request) = server.next_request()? {
        let mut answer = Vec::new();
        let (space, offset, len) = match &request {
            Request::Read { space, offset, len } => (*space, *offset, *len),
            Request::Write { space, offset, bytes } => (*space, *offset, bytes.len()),
            Request::Reset => (Space::Config, 0, 0),
        };
        assert!(len <= 4096 && offset + len as u64 <= function.size(space));
        match request {
            Request::Read { .. } => {
                answer.resize(len, 0);
                config.read(offset, &mut answer);
            }
            Request::Write { bytes, .. }
                if space != Space::Config || !config.write(offset, &bytes) => {}
            _ => *config = ConfigSpace::new(function),
        }
        server.complete(&answer)?;
    }
    Ok(())
}

pub fn vfio_user(data: &[u8]) {
    let mut input = Input(data);
    let function = input.pick(::cards::ALL).function;
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let (mut server, mut config) =
        (Server::new(ours, function).unwrap(), ConfigSpace::new(function));
    let (sealed, unsealed, line) = (memory_file(FILE, true), memory_file(FILE, false), eventfd());
    let descriptors = [sealed.as_fd(), unsealed.as_fd(), line.as_fd()];
    if input.byte() < 240 {
        send(&theirs, &message(VERSION, 0, &[0; 4]), &[]);
    }
    while !input.is_empty() {
        match input.below(64) {
            0 => send(&theirs, &[&[0], input.blob()].concat(), &[]),
            1 => _ = unsealed.set_len(input.pick(PLACES)),
            2..6 => server.signal(input.pick(&[
                Interrupt::Intx(true),
                Interrupt::Intx(false),
                Interrupt::Msix(1),
                Interrupt::Msix(32),
            ])),
            6..16 => {
                let (address, mut bytes) =
                    (input.near_one_of(PLACES), vec![0; input.below(0x3000)]);
                let before = unsealed.metadata().unwrap().len();
                server.dma.read(address, &mut bytes);
                server.dma.write(address, &bytes);
                assert_eq!(unsealed.metadata().unwrap().len(), before);
            }
            _ => {
                let command = input.below(16) as u16;
                let mut body = body(command, &mut input);
                body.resize(input.around(body.len() as u64) as usize % 9000, 0);
                let bytes =
                    message(command, input.near_one_of(&[0, 0, NO_REPLY.into()]) as u32, &body);
                let attached =
                    vec![input.pick(&descriptors); input.near_one_of(&[1, 1, 0]) as usize % 32];
                let (first, rest) = bytes.split_at(1 + input.below(bytes.len()));
                send(&theirs, first, &attached);
                send(&theirs, rest, &[]);
            }
        }
        for _ in 0..3 {
            if serve(&mut server, &mut config, function).is_err() {
                return;
            }
            let _ = theirs.read_to_end(&mut Vec::new());
        }
    }
}
