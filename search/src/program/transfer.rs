//! Operations that post requests, and that change what those use.

use super::connect::REGION_SIZE;
use super::script::{Connection, Details, End, SOON, Scripts};

/// Around a cache line, a segment and a page.
const SIZES: [usize; 10] = [64, 0, 1, 7, 32, 65, 1024, 1461, 4096, 9000];
/// What comes before a datagram in its receive.
const GLOBAL_ROUTE_HEADER: usize = 40;

impl Scripts {
    fn poll(&mut self, guest: usize, cq: &str, count: usize, details: &mut Details) {
        // What nobody polls now is found at the end, flushed or not.
        if count > 0 && !details.once_in(5) {
            self.step(guest, format!("poll {cq} {count} allow=any quiet {SOON}"));
        }
    }

    /// Posts `count` requests with the `step`, and polls for them.
    fn post(&mut self, end: &End, step: String, count: usize, details: &mut Details) {
        let is_signalled = !details.once_in(4);
        let flags = details.option(3, &["fence"]) + if is_signalled { "" } else { " signal=0" };
        self.step(end.guest, format!("{step} count={count}{flags}"));
        self.poll(end.guest, &end.name, if is_signalled { count } else { 0 }, details);
    }

    fn inline(end: &End, size: usize) -> &'static str {
        if end.has_inline && size <= 32 { " inline" } else { "" }
    }

    /// Has `receiver` post receives before `sender` goes on. Says whether it has armed its CQ.
    fn expect(
        &mut self,
        receiver: &End,
        sender: &End,
        size: usize,
        count: usize,
        details: &mut Details,
    ) -> bool {
        let is_armed = details.once_in(3);
        if is_armed {
            self.step(
                receiver.guest,
                format!("arm {}{}", receiver.receive_cq, details.option(4, &["solicited"])),
            );
        }
        self.step(
            receiver.guest,
            format!("recv {} size={size} count={count}", receiver.receives_at),
        );
        self.order(receiver.guest, sender.guest);
        is_armed
    }

    pub(super) fn send(
        &mut self,
        connection: &Connection,
        own: &End,
        other: Option<&End>,
        details: &mut Details,
    ) {
        let (size, count) = (details.one_of(&SIZES), details.one_of(&[1, 1, 2, 5]));
        let room = size
            + details.one_of(&[16, 0])
            + usize::from(connection.is_datagram) * GLOBAL_ROUTE_HEADER;
        let is_armed = other.is_some_and(|other| self.expect(other, own, room, count, details));
        let flags = details.option(3, &["solicited", "solicited", "immediate=7"]);
        self.post(
            own,
            format!("send {} size={size}{flags}{}", own.name, Self::inline(own, size)),
            count,
            details,
        );
        let Some(other) = other else { return };
        self.poll(other.guest, &other.receive_cq, count, details);
        if is_armed && !details.once_in(3) {
            self.step(other.guest, format!("notified {} within=50ms", other.receive_cq));
        }
    }

    pub(super) fn write(&mut self, own: &End, other: Option<&End>, details: &mut Details) {
        let (size, count) = (details.one_of(&SIZES), details.one_of(&[1, 1, 3]));
        let at = REGION_SIZE / 2 + details.one_of(&[0, 1, 4093, REGION_SIZE / 2 - size * count]);
        let told = other.filter(|_| details.once_in(6));
        told.into_iter().for_each(|other| _ = self.expect(other, own, 16, count, details));
        let immediate = if told.is_some() { " immediate=9" } else { "" };
        self.post(
            own,
            format!("write {} size={size} at={at}{immediate}{}", own.name, Self::inline(own, size)),
            count,
            details,
        );
        told.into_iter()
            .for_each(|other| self.poll(other.guest, &other.receive_cq, count, details));
    }

    pub(super) fn read(&mut self, own: &End, details: &mut Details) {
        let (size, count) = (details.one_of(&SIZES), details.one_of(&[1, 1, 2, 6]));
        let at = details.one_of(&[0, 1, 4093]);
        self.post(own, format!("read {} size={size} at={at}", own.name), count, details);
    }

    pub(super) fn bad_request(&mut self, own: &End, other: Option<&End>, details: &mut Details) {
        let name = &own.name;
        let step =
            match details.one_of(&["key", "range", "no receive", "short receive", "invalidate"]) {
                "key" => {
                    format!("{} {name} size=64 key=0x12345600", details.one_of(&["write", "read"]))
                }
                "range" => format!(
                    "{} {name} size=64 at={}",
                    details.one_of(&["write", "read"]),
                    REGION_SIZE - 63
                ),
                "no receive" => format!("send {name} size=64"),
                wrong => {
                    let (room, flag) = if wrong == "invalidate" {
                        (64, " invalidate=0x12345600")
                    } else {
                        (63, "")
                    };
                    other
                        .into_iter()
                        .for_each(|other| _ = self.expect(other, own, room, 1, details));
                    format!("send {name} size=64{flag}")
                }
            };
        self.post(own, step, details.one_of(&[1, 3]), details);
        self.step(own.guest, "sleep 20ms".into());
    }

    pub(super) fn receive(&mut self, own: &End, details: &mut Details) {
        self.step(
            own.guest,
            format!("recv {} size=10000 count={}", own.receives_at, details.one_of(&[2, 1, 6])),
        );
    }

    pub(super) fn change_memory(&mut self, own: &End, details: &mut Details) {
        let End { guest, name, region, .. } = own;
        self.serial += 1;
        let window = format!("w{}", self.serial);
        let steps = match details.one_of(&["invalidate", "window", "window", "rights", "large"]) {
            "large" => vec![
                format!("region {window} size={}", details.one_of(&["256K", "1", "4097", "3M"])),
                format!("destroy {window}"),
            ],
            "window" if !self.guests[*guest].is_in_kernel => {
                let end = details
                    .one_of(&[format!("destroy {window}"), format!("invalidate {name} {window}")]);
                let poll = format!("poll {name} 1 allow=any quiet within=50ms");
                vec![
                    format!("window {window} type={}", details.one_of(&[1, 2])),
                    format!("bind {name} {window} {region}"),
                    poll,
                    end,
                ]
            }
            "rights" if !self.guests[*guest].is_in_kernel => {
                let rights = details.one_of(&[
                    "local-write",
                    "remote-read",
                    "local-write,remote-write",
                    "remote-write",
                ]);
                vec![format!("modify {region} access={rights}")]
            }
            _ => vec![
                format!("invalidate {name} {region}"),
                format!("poll {name} 1 allow=any quiet within=50ms"),
            ],
        };
        steps.into_iter().for_each(|step| self.step(*guest, step));
    }

    pub(super) fn change_queues(&mut self, own: &End, details: &mut Details) {
        let script = &self.guests[own.guest];
        let mut steps =
            vec![format!("arm {}", own.name), format!("drain {} allow=any quiet", own.name)];
        if !script.is_in_kernel && script.shared.contains("common") {
            steps.extend(["modify common size=2048", "modify common size=600"].map(String::from));
        }
        if !script.is_in_kernel && script.shared.contains("pool") {
            steps.extend(
                ["modify pool limit=2", "modify pool limit=60", "query pool"].map(String::from),
            );
        }
        self.step(own.guest, details.one_of(&steps));
    }

    pub(super) fn query(&mut self, own: &End, details: &mut Details) {
        let mut steps = vec![format!("query {}", own.name); 2];
        if !self.guests[own.guest].is_in_kernel {
            steps.extend([
                "query".into(),
                format!("migrate {}", own.name),
                format!("notify {}", own.name),
            ]);
        }
        self.step_or_spawn(own.guest, details.one_of(&steps), details);
    }
}
