//! Operations that end a connection, or destroy a part of it.

use super::script::{Connection, Details, End, SOON, Scripts};

impl Scripts {
    pub(super) fn disconnect(
        &mut self,
        connection: &Connection,
        own: &End,
        other: Option<&End>,
        details: &mut Details,
    ) {
        if connection.is_by_hand {
            let steps = [format!("modify {} state=error", own.name), format!("leave {}", own.name)];
            return self.step(own.guest, details.one_of(&steps[..=connection.is_datagram.into()]));
        }
        // The other end waits for the event, crosses it with its own disconnect, or does nothing.
        let answer = details.one_of(&["event", "event", "cross", "none"]);
        self.step_or_spawn(own.guest, format!("disconnect {} nowait", own.name), details);
        if let Some(End { guest, name, .. }) = other.filter(|_| answer != "none") {
            if answer == "event" {
                self.step(*guest, format!("event {name} {SOON}"));
            }
            self.step(*guest, format!("disconnect {name} nowait"));
        }
        if !details.once_in(3) {
            self.step(own.guest, format!("event {} {SOON}", own.name));
        }
        if self.guests[own.guest].is_in_kernel && !details.once_in(3) {
            self.step(own.guest, format!("drain-qp {}", own.name));
        }
    }

    pub(super) fn change_state(&mut self, own: &End, details: &mut Details) {
        // The kernel trusts its own users to ask only for what makes sense.
        let step = match self.guests[own.guest].is_in_kernel {
            true => details.one_of(&[
                format!("drain-qp {}", own.name),
                format!("modify {} state=error", own.name),
            ]),
            false => {
                let state = details
                    .one_of(&["error", "error", "error", "sqd", "sqe", "reset", "init", "rts"]);
                format!("modify {} state={state}", own.name)
            }
        };
        self.step_or_spawn(own.guest, step, details);
    }

    pub(super) fn destroy(&mut self, connection: &Connection, own: &End, details: &mut Details) {
        let mut choices = vec![(own.guest, format!("destroy {}", own.name)); 3];
        choices.push((own.guest, format!("destroy {}", own.region)));
        let script = &self.guests[own.guest];
        // A user of the kernel's must not free what is in use.
        if !script.is_in_kernel {
            choices.extend(vec![(own.guest, format!("destroy-qp {}", own.name)); 2]);
            choices.extend(script.shared.iter().map(|name| (own.guest, format!("destroy {name}"))));
        }
        choices.extend(
            connection.listener.iter().map(|(guest, name)| (*guest, format!("destroy {name}"))),
        );
        let (guest, step) = details.one_of(&choices);
        self.step_or_spawn(guest, step, details);
    }
}
