//! What init is told of a guest's cards. `guest/init/cards.sh` reads it.

use super::{Put, assignments, flag, parameters};
use crate::guest::{GuestCard, GuestSpec, Nic};

/// Seconds to wait for a device that is not expected to come.
const SHORT_PATIENCE: &str = "3";

/// That of QEMU's `virtio-net-pci`.
const VIRTIO_NET: (u16, u16) = (0x1af4, 0x1000);

/// What ends the names of the variables of the card at this place.
pub(super) fn suffix(place: usize) -> String {
    if place == 0 { String::new() } else { (place + 1).to_string() }
}

fn rdma_drivers(guest: &GuestSpec) -> impl Iterator<Item = &'static str> {
    guest.cards.iter().filter_map(|card| card.nic.rdma_driver())
}

/// The modules that an audit unloads, in that order. One may come twice.
fn drivers(guest: &GuestSpec) -> Vec<&'static str> {
    let below = guest.models().flat_map(|model| model.linux.modules.iter().rev().skip(1));
    rdma_drivers(guest).chain(below.map(|module| module.0)).collect()
}

fn pci_id(card: &GuestCard) -> String {
    let (vendor, device) =
        card.nic.model().map_or(VIRTIO_NET, |model| (model.function.vendor, model.function.device));
    format!("{vendor:#06x}:{device:#06x}")
}

fn describe_card(cards: &[GuestCard], place: usize) -> String {
    let card = &cards[place];
    let twins = cards[..place].iter().filter(|other| pci_id(other) == pci_id(card)).count();
    let is_alike = |other: &&GuestCard| other.nic.soft() == card.nic.soft();
    let soft_device = card
        .nic
        .soft()
        .map(|soft| format!("{}{}", soft.name(), cards[..place].iter().filter(is_alike).count()));
    let mut settings = vec![
        ("SUFFIX", suffix(place)),
        ("TRANSPORT", card.transport.name.into()),
        ("PCI_ID", pci_id(card)),
        ("TWINS", twins.to_string()),
        ("HAS_RDMA", flag(card.nic.rdma_driver().is_some())),
        ("SOFT_DEVICE", soft_device.unwrap_or_default()),
    ];
    if let Nic::Card(model) = card.nic {
        let port = &model.ports[usize::from(card.ports[0].id.0)];
        settings.extend([
            ("NETDEV", port.netdev.into()),
            ("ETHDEV", port.ethdev.into()),
            ("BEFORE_RDMA", model.linux.before_rdma.into()),
            ("SET_UP", model.linux.set_up.into()),
        ]);
    }
    assignments(&settings)
}

/// What init needs to load `modules` and bring the cards up.
pub(crate) fn describe_cards(guest: &GuestSpec, modules: &[String], mtu: u16, put: Put) {
    let providers: Vec<_> = guest.models().map(|model| model.linux.provider).collect();
    let is_below = |module: &&String| rdma_drivers(guest).all(|driver| driver != *module);
    let (below, later) = modules.split_at(modules.iter().take_while(is_below).count());
    let numbers: Vec<_> = (1..=guest.cards.len()).map(|number| number.to_string()).collect();
    let mut settings = vec![
        ("CARDS", numbers.join(" ")),
        ("MTU", mtu.to_string()),
        ("MODULES", below.join(" ")),
        ("LATER_MODULES", later.join(" ")),
        ("SIW", flag(guest.has_siw())),
        ("ROCE", flag(guest.cards.iter().any(|card| *card.transport == card::ROCE))),
        ("DRIVERS", drivers(guest).join(" ")),
        ("PROVIDERS", providers.join(" ")),
        ("PARAMETERS", parameters(guest).join(" ")),
    ];
    if let Some((module, parameter)) =
        guest.models().find_map(|model| model.linux.timeout_parameter)
    {
        settings.push(("TIMEOUT_FILE", format!("/sys/module/{module}/parameters/{parameter}")));
    }
    if !guest.wait_for_device {
        settings.push(("PATIENCE", SHORT_PATIENCE.into()));
    }
    put("rnicsim/drivers", 0o644, &assignments(&settings));
    for (place, number) in numbers.iter().enumerate() {
        put(&format!("rnicsim/card-{number}"), 0o644, &describe_card(&guest.cards, place));
    }
}
