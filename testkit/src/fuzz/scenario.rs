//! The scenario parser, against any bytes and against bundled scenarios that have been changed.
//! What it accepts must make a world, and that world must run.

use super::Input;
use crate::lab::Lab;
use firmware::time::Time;
use std::sync::OnceLock;

/// Uses the keys that need no guest, whatever is bundled.
const PEERS: &str = r#"seed = 3
timeout = "1m"
mtu = 1500
record-limit = "1M"
expect.trace = ["syn"]
[node.server]
peer = "rping-server"
address = "192.0.2.2/24"
port = 7174
mpa = { revision = 2, crc = true, markers = true }
timers.accept = "never"
[node.client]
peer = "rping-client"
address = "192.0.2.1/24"
server = "192.0.2.2"
count = 3
size = 3000
after = "go"
expect.output = ["ping"]
[[fault]]
node = "client"
on = "start"
do = "pass"
mark = "go"
[[fault]]
node = "server"
on = "tx.fpdu"
match = { opcode = "write" }
nth = 2
times = "all"
chance = 0.5
do = "edit"
set = { offset = 1 }
[[fault]]
node = "server"
on = "rx.fpdu"
delay = "1ms"
do = "inject"
hex = "00 01"
[[fault]]
node = "client"
on = "tx.mpa-request"
do = "hold"
for = "2s"
[[fault]]
node = "client"
on = "tx.fpdu"
nth = 5
do = "truncate"
bytes = 7
[[fault]]
node = "client"
on = "rx.fin"
do = "terminate"
layer = 1
type = 2
code = 3
"#;

const ODD: &[&str] = &[
    "0",
    "1",
    "-1",
    "68",
    "255",
    "65535",
    "65536",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "1e308",
    "nan",
    "true",
    "[]",
    "[[1]]",
    "{}",
    "1979-05-27",
    r#""""#,
    r#""0s""#,
    r#""1ns""#,
    r#""584942417355y""#,
    r#""18446744073709551615s""#,
    r#""99999999999999G""#,
    r#""é€😀""#,
    r#""\u0000\u001b""#,
    r#""(""#,
    r#""a{9999}{9999}""#,
    r#""0.0.0.0/0""#,
    r#""255.255.255.255/32""#,
    r#""192.0.2.2/33""#,
    r#""mark.""#,
    r#""mark.go""#,
    r#""power-on""#,
    r#""mute""#,
    r#""fin""#,
    r#""rst""#,
    r#""drop""#,
    r#""die""#,
    r#""stall""#,
    r#""link-down""#,
    r#""raise""#,
    r#""rx.frame""#,
    r#""tx.rst""#,
    r#""rx.syn""#,
    r#""tx.syn-ack""#,
    r#""amso1100""#,
    r#""virtio-net""#,
];

type Lines = Vec<Vec<u8>>;

fn samples() -> Vec<Lines> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../scenarios")).unwrap();
    let mut bundled: Vec<_> =
        folder.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok()).collect();
    bundled.sort();
    let lines = |text: &str| text.lines().map(Vec::from).collect();
    bundled.iter().flat_map(|text| [lines(PEERS), lines(text)]).collect()
}

fn value_start(line: &[u8]) -> usize {
    line.iter().position(|&byte| byte == b'=').map_or(0, |at| at + 1)
}

fn change(lines: &mut Lines, samples: &[Lines], input: &mut Input) {
    let at = input.below(lines.len());
    let donor = &samples[input.below(samples.len())];
    let (donor, start) = (&donor[input.below(donor.len())], value_start(&lines[at]));
    let line = &mut lines[at];
    match input.below(12) {
        0..4 => _ = line.splice(start.., input.pick(ODD).bytes()),
        4 => _ = line.splice(start.., donor[value_start(donor)..].iter().copied()),
        5 => _ = line.splice(start.., input.around(1).to_string().into_bytes()),
        6 => line.clear(),
        7 => line.make_ascii_uppercase(),
        8..10 => lines.insert(at, donor.clone()),
        _ => {
            let (from, len) = (input.below(line.len() + 1), input.below(8));
            line.splice(
                from..line.len().min(from + input.below(8)),
                input.bytes(len).iter().copied(),
            );
        }
    }
}

fn try_out(bytes: &[u8]) {
    match rnicsim::parse_scenario(::cards::ALL, bytes) {
        Err(why) => assert!(!why.is_empty()),
        Ok(spec) => {
            let lab = Lab::new(spec);
            lab.handle(sim::Input::Start);
            (0..40).take_while(|_| lab.advance(Time(u64::MAX))).for_each(drop);
        }
    }
}

pub fn scenario(data: &[u8]) {
    static SAMPLES: OnceLock<Vec<Lines>> = OnceLock::new();
    let (samples, mut input) = (SAMPLES.get_or_init(samples), Input(data));
    try_out(data);
    let (mut lines, form) = (samples[input.below(samples.len())].clone(), input.below(8));
    while !input.is_empty() {
        change(&mut lines, samples, &mut input);
    }
    let text = lines.join(if form % 2 == 0 { &b"\n"[..] } else { b"\r\n" });
    let wide = |unit: fn(u16) -> [u8; 2]| {
        [0xfeff]
            .into_iter()
            .chain(String::from_utf8_lossy(&text).encode_utf16())
            .flat_map(unit)
            .collect()
    };
    try_out(&match form {
        5 => [b"\xef\xbb\xbf", &text[..]].concat(),
        6 => wide(u16::to_le_bytes),
        7 => wide(u16::to_be_bytes),
        _ => text,
    });
}

#[test]
fn the_sample_of_peers_is_valid() {
    assert_eq!(
        rnicsim::parse_scenario(::cards::ALL, PEERS.as_bytes()).map(|spec| spec.faults.len()),
        Ok(6)
    );
}
