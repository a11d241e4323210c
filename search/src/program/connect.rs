//! Operations that make a connection, or fail to.

use super::script::{Connection, Details, End, SOON, Scripts};

pub const BUILT_IN_SERVER: &str = "192.0.2.3";
pub const VLAN: &str = "vlan7";
/// It outlasts a SYN or a neighbour's solicitation that must be sent again.
const CONNECTED: &str = "within=2500ms";
/// Half of it is filled, to be read.
pub const REGION_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Ipv4,
    Ipv6,
    Vlan,
    Loopback,
    BuiltIn,
}

#[derive(Clone, Copy)]
enum Failure {
    Reject,
    RejectWithQp,
    NoListener,
    NoHost,
    ThisHost,
    DestroyRequest,
    DestroyListener,
    Abandon,
    AcceptLate,
    BadOffer,
}

impl Scripts {
    /// Gives both guests their address on `route`, and returns that of the guest `server`.
    pub(super) fn address(&mut self, route: Route, server: usize) -> String {
        for (script, host) in self.guests.iter_mut().zip(1..) {
            let (set_up, undo) = match route {
                Route::Ipv6 => (
                    format!("ip address add 2001:db8::{host}/64 dev $NETDEV nodad"),
                    format!("ip address del 2001:db8::{host}/64 dev $NETDEV"),
                ),
                Route::Vlan => (
                    format!(
                        "ip link add link $NETDEV name {VLAN} up type vlan id 7; ip address add 198.51.100.{host}/24 dev {VLAN}"
                    ),
                    format!("ip link del {VLAN}"),
                ),
                _ => continue,
            };
            if !script.after.contains(&undo) {
                // A driver learns of an address in the background.
                script.before.push(format!("{set_up}; sleep 0.05"));
                script.after.push(undo);
            }
        }
        match route {
            Route::Ipv4 | Route::Loopback => format!("192.0.2.{}", server + 1),
            Route::Ipv6 => format!("[2001:db8::{}]", server + 1),
            Route::Vlan => format!("198.51.100.{}", server + 1),
            Route::BuiltIn => BUILT_IN_SERVER.into(),
        }
    }

    /// Makes the region and the shared queues of a new end. Also gives the options of its QP.
    pub(super) fn prepare_end(
        &mut self,
        guest: usize,
        role: &str,
        details: &mut Details,
    ) -> (End, String) {
        let (name, is_in_kernel) =
            (format!("{role}{}", self.serial), self.guests[guest].is_in_kernel);
        let region = format!("{name}-memory");
        let mut end = End {
            guest,
            region,
            receives_at: name.clone(),
            receive_cq: name.clone(),
            name,
            has_inline: false,
        };
        let mut options = details.option(4, &["sges=2", "sges=3", "sges=4"]);
        let domain = details.option(6, &["pd=domain"]);
        if !domain.is_empty() {
            let key = if is_in_kernel { details.option(2, &["global-key"]) } else { String::new() };
            self.share(guest, "domain", &format!("pd domain{key}"));
        }
        let rights = details.option(3, &["access=local-write,remote-read,remote-write,bind"]);
        self.step(
            guest,
            format!("region {} size={REGION_SIZE} pattern{domain}{rights}", end.region),
        );
        // A provider rounds a small queue up, so it needs a CQ with room to spare.
        let queues = details.one_of(&["", "", "", "", "shared", "apart", "srq", "small", "inline"]);
        if matches!(queues, "shared" | "apart" | "small") {
            self.share(guest, "common", "cq common size=1024");
            end.receive_cq = "common".into();
        }
        match queues {
            "apart" => options += " recv-cq=common",
            "small" if !is_in_kernel => options += " cq=common sq-size=2 rq-size=2",
            "shared" | "small" => options += " cq=common",
            "srq" if domain.is_empty() => {
                self.share(guest, "pool", "srq pool");
                options += " srq=pool";
                end.receives_at = "pool".into();
            }
            "inline" => {
                options += " inline-size=32";
                end.has_inline = true;
            }
            _ => {}
        }
        (end, format!("pattern{domain}{options}"))
    }

    fn offer(&self, end: &End, details: &mut Details) -> String {
        let reads = details.option(4, &["ord=1", "ord=0", "ord=16"])
            + &details.option(4, &["ird=1", "ird=0", "ird=16"]);
        let retries = if self.is_roce {
            details.option(2, &["rnr-retries=1", "rnr-retries=0", "retries=1"])
        } else {
            String::new()
        };
        format!("advertise={}{reads}{retries} {CONNECTED}", end.region)
    }

    fn id_options(&self, guest: usize, details: &mut Details) -> String {
        if self.guests[guest].is_in_kernel {
            return String::new();
        }
        details.option(5, &["tos=32", "tos=184", "reuse", "ack-timeout=12"])
    }

    /// Has `server` listen, unless it is the built-in one. Gives the listener, and where to connect to.
    fn listen(&mut self, route: Route, server: usize, details: &mut Details) -> (String, String) {
        self.serial += 1;
        let (name, host) = (format!("l{}", self.serial), self.address(route, server));
        if route == Route::BuiltIn {
            return (name, format!("{host}:7174"));
        }
        let port = 7000 + self.serial;
        let own = details.one_of(&[if route == Route::Ipv6 { "[::]" } else { "0.0.0.0" }, &host]);
        let options = details.option(6, &["backlog=1"]) + &self.id_options(server, details);
        self.step(server, format!("listen {name} {own}:{port}{options}"));
        (name, format!("{host}:{port}"))
    }

    pub(super) fn connect(&mut self, client: usize, details: &mut Details) -> Connection {
        use Route::*;
        let route =
            details.one_of(&[Ipv4, Ipv4, Ipv4, Ipv4, Ipv4, Ipv6, Ipv6, Vlan, Loopback, BuiltIn]);
        let server = if route == Loopback { client } else { 1 - client };
        let (listener, target) = self.listen(route, server, details);
        let passive = (route != BuiltIn).then(|| self.prepare_end(server, "s", details));
        let (active, options) = self.prepare_end(client, "c", details);
        self.order(if route == BuiltIn { client } else { server }, client);
        let (id, offer) = (self.id_options(client, details), self.offer(&active, details));
        // The built-in server's Sends are not the pattern.
        let options = if route == BuiltIn { options.replacen("pattern", "", 1) } else { options };
        self.step(client, format!("connect {} {target} {options}{id} {offer} nowait", active.name));
        if let Some((end, options)) = &passive {
            let offer = self.offer(end, details);
            self.step(server, format!("accept {} {listener} {options} {offer}", end.name));
        }
        self.step(client, format!("event {} {CONNECTED}", active.name));
        // Most real programs keep some posted, which an end must then flush.
        for end in passive.iter().map(|(end, _)| end).chain([&active]) {
            if details.once_in(2) {
                self.receive(end, details);
            }
        }
        let listener = passive.is_some().then_some((server, listener));
        Connection {
            ends: [Some(active), passive.map(|(end, _)| end)],
            listener,
            is_by_hand: false,
            is_datagram: false,
        }
    }

    pub(super) fn fail_to_connect(&mut self, client: usize, details: &mut Details) {
        use Failure::*;
        let failure = details.one_of(&[
            Reject,
            RejectWithQp,
            NoListener,
            NoHost,
            ThisHost,
            DestroyRequest,
            DestroyListener,
            Abandon,
            AcceptLate,
            BadOffer,
        ]);
        let route =
            details.one_of(&[Route::Ipv4, Route::Ipv4, Route::Ipv4, Route::Ipv6, Route::Loopback]);
        let server = if route == Route::Loopback { client } else { 1 - client };
        let (listener, mut target) = self.listen(route, server, details);
        let [own, other] = ["c", "s"].map(|role| format!("{role}{}", self.serial));
        let mut data = || format!("data={}", "x".repeat(details.one_of(&[4, 1, 56, 57, 148, 255])));
        let (request, reply) = (data(), data());
        let mut reads = "";
        match failure {
            NoListener => target = format!("{}:6999", self.address(route, server)),
            NoHost => target = "192.0.2.99:7000".into(),
            ThisHost => {
                let from = details.option(2, &[&format!("from=192.0.2.{}:0", client + 1)]);
                target =
                    format!("{}:6999{from}", details.one_of(&["0.0.0.0", "127.0.0.1", "[::]"]));
            }
            BadOffer => reads = details.one_of(&[" ord=255", " ird=255", " ord=200 ird=200"]),
            _ => {}
        }
        self.order(server, client);
        self.step(
            client,
            format!("connect {own} {target} receives=2 {request}{reads} {SOON} nowait"),
        );
        if matches!(failure, Abandon) {
            let verb = details.one_of(&["destroy", "destroy-qp", "disconnect"]);
            let wait = if verb == "disconnect" { " nowait" } else { "" };
            self.step_or_spawn(client, format!("{verb} {own}{wait}"), details);
        }
        let (take, accept) = (
            format!("request {other} {listener} {SOON}"),
            format!("accept {other} {listener} {reply} {SOON}"),
        );
        let steps = match failure {
            Reject => vec![format!("reject {other} {listener} {reply} {SOON}")],
            RejectWithQp => vec![take, format!("reject {other} {reply}")],
            NoListener | NoHost | ThisHost => Vec::new(),
            DestroyRequest => vec![take, format!("destroy {other}")],
            DestroyListener => vec!["sleep 50ms".into(), format!("destroy {listener}")],
            Abandon | BadOffer => vec![accept + details.one_of(&["", " ord=255", " ird=255"])],
            AcceptLate => vec!["sleep 2300ms".into(), accept],
        };
        steps.into_iter().for_each(|step| self.step(server, step));
        self.step(client, format!("event {own} within=3s"));
    }
}
