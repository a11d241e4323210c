//! What an administrator does while the program runs.

use super::connect::VLAN;
use super::script::{Details, Scripts};

impl Scripts {
    fn run(&mut self, guest: usize, command: &str, details: &mut Details) {
        self.step_or_spawn(guest, format!("shell \"{command}\""), details);
    }

    pub(super) fn change_network(&mut self, guest: usize, details: &mut Details) {
        const UP: &str = "ip link set $NETDEV up";
        const ADDRESS: &str = "ip address replace $ADDRESS dev $NETDEV";
        const MTU: &str = "ip link set $NETDEV mtu 1500";
        let delete_vlan = format!("ip link del {VLAN}");
        let move_peer = format!(
            "ip neigh replace 192.0.2.{} lladdr 02:00:00:00:00:99 nud stale dev $NETDEV",
            2 - guest
        );
        let (change, undo) = details.one_of(&[
            ("ip link set $NETDEV mtu 1200", MTU),
            ("ip link set $NETDEV mtu 9000", MTU),
            ("ip link set $NETDEV down", UP),
            ("ip address del $ADDRESS dev $NETDEV", ADDRESS),
            (
                "ip address add 192.0.2.77/24 dev $NETDEV",
                "ip address del 192.0.2.77/24 dev $NETDEV",
            ),
            ("ip neigh flush all", ""),
            (&move_peer, "ip neigh flush all"),
            (&delete_vlan, ""),
        ]);
        let is_for_a_moment = !undo.is_empty() && !details.once_in(3);
        self.run(
            guest,
            &if is_for_a_moment { format!("{change}; {undo}") } else { change.into() },
            details,
        );
        let after = &mut self.guests[guest].after;
        if !undo.is_empty() && after.iter().all(|line| line != undo) {
            after.push(undo.into());
        }
    }

    /// Turns one of the driver's parameters that are 0 or 1 the other way, for the whole program.
    pub(super) fn tune(&mut self, guest: usize, details: &mut Details) {
        const UNDO: &str = "[ -z \"$tuned\" ] || echo $was >$tuned";
        let script = &mut self.guests[guest];
        if !script.after.iter().any(|line| line == UNDO) {
            script.before.push(format!(
                "set -- $(find /sys/module/$RDMA_MODULE/parameters -type f -perm -200 | sort | xargs -r grep -lx '[01]'); \
                 [ $# = 0 ] || {{ shift $(({} % $#)); tuned=$1; read was <$tuned; echo $((1 - was)) >$tuned; }}",
                details.one_of(&Vec::from_iter(0..60))
            ));
            script.after.push(UNDO.into());
        }
    }

    pub(super) fn inspect(&mut self, guest: usize, details: &mut Details) {
        let command = details.one_of(&[
            "for kind in qp cq mr pd srq; do rdma -dd resource show $kind; done",
            "rdma -dd resource show cm_id",
            "rdma -dd link; rdma -dd dev; rdma statistic; cd /sys/class/infiniband/*; cat * hw_counters/* ports/1/*/*",
            "mount -t debugfs none /sys/kernel/debug; cd /sys/kernel/debug/$RDMA_MODULE/* && cat * && echo >stats",
            // Each setting is written as it was.
            "cd /sys/kernel/config; mount -t configfs none .; device=$PWD/rdma_cm/$(ls /sys/class/infiniband); mkdir $device; \
             for file in $device/ports/1/*; do value=$(cat $file); echo $value >$file; done; rmdir $device",
        ]);
        self.run(guest, &format!("({command}) >/dev/null 2>&1"), details);
    }

    /// The driver's unload and its probe, with all that the program has at that time.
    pub(super) fn reload(&mut self, guest: usize, details: &mut Details) {
        let is_afterwards = details.once_in(2);
        if is_afterwards {
            self.guests[guest].after.push("reload-driver".into());
        } else {
            // The unload waits for the program's ids, so the program must not wait for it.
            self.step(guest, "shell \"reload-driver &\"".into());
            self.step(guest, "sleep 100ms".into());
            self.guests[guest].after.push("sleep 1".into());
        }
    }
}
