//! Operations of RoCEv2 that make QPs with no connection of the connection manager's.

use super::connect::Route;
use super::script::{Connection, Details, SOON, Scripts};

impl Scripts {
    /// Anywhere but on RoCEv2 it is an ordinary connect.
    pub(super) fn connect_by_hand(&mut self, client: usize, details: &mut Details) -> Connection {
        if !self.is_roce || self.guests.iter().any(|script| script.is_in_kernel) {
            return self.connect(client, details);
        }
        let ways = [Self::exchange, Self::exchange, Self::find_listener, Self::join_group];
        let connection = details.one_of(&ways)(self, client, details);
        self.order(0, 1);
        self.order(1, 0);
        connection
    }

    fn exchange(&mut self, client: usize, details: &mut Details) -> Connection {
        self.serial += 1;
        let (is_datagram, port) = (details.once_in(2), 7000 + self.serial);
        let host = self.address(Route::Ipv4, 1 - client);
        let mtu = details.option(3, &["mtu=256", "mtu=512"]);
        let ends = [(client, "c", format!("{host}:{port}")), (1 - client, "s", port.to_string())]
            .map(|(guest, role, place)| {
                let (end, options) = self.prepare_end(guest, role, details);
                let (name, region) = (&end.name, &end.region);
                let kind = if is_datagram { " datagram" } else { "" };
                self.step(guest, format!("qp {name} {options}{kind}"));
                self.step(guest, format!("exchange {name} {place} advertise={region} within=3s"));
                self.step(guest, format!("ready {name}{mtu}"));
                Some(end)
            });
        Connection { ends, listener: None, is_by_hand: true, is_datagram }
    }

    /// The request for the listener's QP is answered, rejected or ignored, or goes to another port.
    fn find_listener(&mut self, client: usize, details: &mut Details) -> Connection {
        self.serial += 1;
        let (server, port) = (1 - client, 7000 + self.serial);
        let listener = format!("l{}", self.serial);
        let route = details.one_of(&[Route::Ipv4, Route::Ipv4, Route::Ipv6, Route::Vlan]);
        let host = self.address(route, server);
        self.step(server, format!("listen {listener} {host}:{port} datagram"));
        let (passive, its_options) = self.prepare_end(server, "s", details);
        let (active, options) = self.prepare_end(client, "c", details);
        self.order(server, client);
        let port = if details.once_in(8) { 6999 } else { port };
        self.step(
            client,
            format!("connect {} {host}:{port} datagram {options} {SOON} nowait", active.name),
        );
        let (verb, options) = details.one_of(&[
            ("accept", &its_options[..]),
            ("accept", &its_options),
            ("request", ""),
            ("reject", ""),
        ]);
        self.step(server, format!("{verb} {} {listener} {options} {SOON}", passive.name));
        self.step(client, format!("event {} {SOON}", active.name));
        Connection {
            ends: [Some(active), Some(passive)],
            listener: Some((server, listener)),
            is_by_hand: true,
            is_datagram: true,
        }
    }

    fn join_group(&mut self, client: usize, details: &mut Details) -> Connection {
        self.serial += 1;
        let is_ipv6 = details.once_in(4);
        let ends = [(client, "c"), (1 - client, "s")].map(|(guest, role)| {
            let (end, options) = self.prepare_end(guest, role, details);
            let group = match is_ipv6 {
                true => format!("ff0e::1:2 from={}:0", self.address(Route::Ipv6, guest)),
                false => "239.1.2.3".into(),
            };
            let wait = details.option(6, &["nowait"]);
            self.step(guest, format!("multicast {} {group} {options} {SOON}{wait}", end.name));
            Some(end)
        });
        Connection { ends, listener: None, is_by_hand: true, is_datagram: true }
    }
}
