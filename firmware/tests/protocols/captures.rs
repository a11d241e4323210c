//! Our parsers on traffic that another implementation made. What is expected is what tshark shows.

use crate::framing::{deframe, frame};
use pcap_file::pcap::PcapReader;
use rnicsim_firmware::iwarp::ddp::opcode::*;
use rnicsim_firmware::iwarp::ddp::{Control, ReadRequest, Untagged};
use rnicsim_firmware::iwarp::mpa::{Framer, Framing, Header, REPLY_KEY, REQUEST_KEY, Startup};
use rnicsim_firmware::layout::Layout;
use rnicsim_firmware::net::{Frame, Packet};
use std::path::Path;

const LISTENER: u16 = 4210;
/// The opcode and the length of each ULPDU.
type Ulpdus = &'static [(u8, usize)];
const ONE: Ulpdus = &[(SEND, 34)];

/// The name, the CRC and marker flags, and what the initiator and the responder send.
const CAPTURES: &[(&str, bool, bool, [Ulpdus; 2])] = &[
    ("C00_M00", false, false, [&[], &[]]),
    ("C00_M00_reject", false, false, [&[], &[]]),
    ("C11_M11", true, true, [&[], &[]]),
    ("snd_recv", false, false, [ONE, ONE]),
    ("snd_recv_crc_mrkr", true, true, [ONE, ONE]),
    ("snd_recv_se_inv", false, false, [&[(SEND_SOLICITED_INVALIDATE, 34)], ONE]),
    ("write_crc", true, false, [ONE, &[(SEND, 34), (WRITE, 1038), (SEND, 22)]]),
    (
        "read",
        false,
        false,
        [
            &[(SEND, 34), (READ_RESPONSE, 1038)],
            &[(SEND, 34), (WRITE, 1038), (READ_REQUEST, 46), (SEND, 22)],
        ],
    ),
];

fn streams(path: &Path) -> [Vec<u8>; 2] {
    let file = std::fs::read(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    let mut reader = PcapReader::new(&file[..]).unwrap();
    let mut streams = [Vec::new(), Vec::new()];
    while let Some(record) = reader.next_packet() {
        let frame = Frame::from(record.unwrap().data.to_vec());
        if let Some((flow, segment)) = Packet::parse(frame.headers()).unwrap().segment(&frame) {
            streams[usize::from(flow.remote.port() == LISTENER)]
                .extend_from_slice(&segment.payload);
        }
    }
    streams
}

#[test]
fn wiresharks_samples_parse_and_frame_back_to_the_same_bytes() {
    let Some(folder) = std::env::var_os("RNICSIM_CAPTURES") else {
        return crate::skip::skipped("RNICSIM_CAPTURES is not set");
    };
    for &(name, crc, markers, expected) in CAPTURES {
        let streams = streams(&Path::new(&folder).join(name).with_extension("pcap"));
        let sides = [(REQUEST_KEY, &b"active\0"[..]), (REPLY_KEY, b"passive\0")];
        for ((stream, (key, text)), expected) in streams.iter().zip(sides).zip(expected) {
            let reject = key == REPLY_KEY && name.ends_with("reject");
            let private_data = text.to_vec();
            let startup =
                Startup { markers, crc, reject, revision: 1, enhanced: None, private_data };
            let (head, rest) = stream.split_at(Header::SIZE + text.len());
            assert_eq!(startup.emit(key), head, "{name}");
            assert_eq!(Startup::parse(stream, key), Ok(Some(startup)), "{name}");

            let framing = Framing { crc, markers };
            let (mut framer, mut again, mut found) = (Framer::new(framing), vec![], vec![]);
            for ulpdu in deframe(framing, rest, 7) {
                assert!(ulpdu.is_crc_good() && ulpdu.markers_good, "{name}");
                let opcode = Control::parse(&ulpdu.bytes).unwrap().opcode;
                if opcode == READ_REQUEST {
                    let request = ReadRequest::parse(&ulpdu.bytes[Untagged::SIZE..]).unwrap();
                    // That stack wrote the length in its own byte order.
                    assert_eq!(request.len.swap_bytes(), 1024);
                }
                found.push((opcode, ulpdu.bytes.len()));
                again.extend(frame(&mut framer, &ulpdu.bytes));
            }
            assert_eq!(found, expected, "{name}");
            assert_eq!(again, rest, "{name}");
        }
    }
}
