//! The keys that say how the firmware of a card or a peer behaves.

use crate::forms::{duration, flag, number, one_of};
use crate::table::Table;
use crate::tree::Read;
use card::{Model, Protocol};
use sim::{NodeKind, NodeSpec, TRANSPORTS};

/// The newest MPA revision that the built-in peers know.
const PEERS_REVISION: u8 = 2;

/// Messages call the node `subject`.
pub fn declare(table: &mut Table, node: &mut NodeSpec, subject: &str) -> Read<()> {
    let mut plain = NodeSpec::new("", node.kind.clone());
    let firmwares = node.model().map_or(&[][..], |model| model.firmwares);
    if !firmwares.is_empty() {
        let choices = one_of("firmware", (0..firmwares.len()).collect(), |&at| firmwares[at].0);
        table
            .key("firmware", choices, "Which of its firmwares the card runs")
            .or(plain.firmware, &mut node.firmware)?;
        for &lacking in firmwares[node.firmware].1 {
            plain.timeouts[lacking] = None;
        }
    }
    table.exclude("firmware", subject)?;
    declare_timers(table, node, &plain, subject)?;
    declare_mpa(table, node, &plain, subject)?;
    match node.model() {
        Some(model) => declare_resources(table, node, model),
        None => table.exclude("limits", subject).and(table.exclude("features", subject)),
    }
}

/// The first of `choices` is the default.
pub fn declare_transport(
    table: &mut Table,
    node: &mut NodeSpec,
    choices: &[&'static Protocol],
    subject: &str,
) -> Read<()> {
    let form =
        one_of("transport", TRANSPORTS.into(), |transport| transport.name).checked(|chosen| {
            if choices.contains(chosen) {
                Ok(())
            } else {
                Err(format!("{subject} speaks only {}", choices[0].name))
            }
        });
    table
        .key("transport", form, "The RDMA transport that it speaks")
        .or(choices[0], &mut node.transport)
        .map(drop)
}

/// What the card has, by the names that its model gives.
fn declare_resources(table: &mut Table, node: &mut NodeSpec, model: &Model) -> Read<()> {
    table.inner("limits", "limit", "How many of each thing the card has", |table| {
        for limit in model.limits {
            let mut chosen = node.limits.get(limit.name).copied();
            table
                .key(limit.name, number(limit.range.clone()), limit.about)
                .optional(&mut chosen)?;
            node.limits.extend(chosen.map(|count| (limit.name.into(), count)));
        }
        Ok(())
    })?;
    table.inner("features", "feature", "What the firmware has or lacks", |table| {
        for feature in model.features {
            let mut chosen = node.features.get(feature.name).copied();
            table.key(feature.name, flag(), feature.about).optional(&mut chosen)?;
            node.features.extend(chosen.map(|has| (feature.name.into(), has)));
        }
        Ok(())
    })
}

fn declare_timers(
    table: &mut Table,
    node: &mut NodeSpec,
    plain: &NodeSpec,
    subject: &str,
) -> Read<()> {
    let owned = node.timers();
    table.inner("timers", "timer", "The timers that the card or peer owns", |timers| {
        for &timer in node.transport.timers {
            let name = timer.name();
            if owned.contains(&timer) {
                timers
                    .key(name, duration().or_word("never"), "A duration or \"never\"")
                    .or(plain.timeouts[timer], &mut node.timeouts[timer])?;
            } else if let Some(item) = timers.unread(name) {
                return Err(item.key_problem(format!(
                    "on {subject} the driver owns the timer `{name}`: set it with `module-args`"
                )));
            }
        }
        Ok(())
    })
}

fn declare_mpa(
    table: &mut Table,
    node: &mut NodeSpec,
    plain: &NodeSpec,
    subject: &str,
) -> Read<()> {
    if node.speaks_roce() {
        return table.exclude("mpa", "RoCEv2");
    }
    let newest = match node.kind {
        NodeKind::Peer(_) => Some(PEERS_REVISION),
        _ => node.model().and_then(|model| model.mpa_revision),
    };
    let Some(newest) = newest else {
        let subject = format!("{subject}, whose driver negotiates MPA: use `module-args`");
        return table.exclude("mpa", &subject);
    };
    let (offer, plain) = (&mut node.offer, plain.offer);
    table.inner("mpa", "key", "What a peer, or a card that negotiates, offers", |mpa| {
        mpa.key("revision", number(0..=newest), "The revision of MPA")
            .optional_or(plain.revision, &mut offer.revision)?;
        for name in ["crc", "markers"] {
            let is_off = mpa.unread(name).is_some_and(|item| item.as_flag() == Some(false));
            if offer.revision == Some(0) && is_off {
                mpa.exclude(name, "revision 0, which always has CRCs and markers")?;
            }
        }
        mpa.key("crc", flag(), "Ask for CRCs").optional_or(plain.crc, &mut offer.crc)?;
        mpa.key("markers", flag(), "Ask for markers")
            .optional_or(plain.markers, &mut offer.markers)?;
        Ok(())
    })
}
