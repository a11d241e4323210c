//! What `i40e` and `ice` both say to their cards. All of it is little-endian.

pub mod admin;
pub mod points;
pub mod queues;
pub mod register;

use card::Format;

/// What both cards make of the commands that they share.
pub static FORMATS: &[Format] = &[
    Format::new("lan-tx", &[]).others(Some("The frame's own headers say the same")),
    Format::new(
        "admin-get-version admin-driver-version admin-queue-shutdown admin-request-resource admin-release-resource \
         admin-list-func-capabilities admin-list-dev-capabilities admin-clear-pxe-mode admin-nvm-read",
        &[],
    )
    .others(Some("The card has one function, and nobody shares its flash or its firmware")),
    Format::new("admin-mac-address-read admin-mac-address-write admin-get-switch-config admin-add-vsi admin-update-vsi", &[])
        .others(Some(ONE_VSI)),
    Format::new("admin-set-rss-key admin-set-rss-lut admin-get-rss-key admin-get-rss-lut", &[])
        .others(Some("They are kept to be read back. Frames go to the first queue")),
    Format::new(
        "admin-get-phy-abilities admin-set-phy-config admin-set-mac-config admin-restart-an admin-get-link-status admin-set-loopback",
        &[],
    )
    .others(Some(ONE_SPEED)),
];

// Reasons that both cards have.
pub const ONE_VSI: &str =
    "The interface gets every frame that is no connection's, and Linux filters those again";
pub const ONE_SPEED: &str = "The link has one speed, and is up while its cable is in";
pub const NO_SCHEDULER: &str = "Nothing is scheduled, and the switch speaks no LLDP";

/// The BAR that has every register.
pub const REGISTER_BAR: u8 = 0;
/// MSI-X vectors. The drivers take two for each CPU, and a few more.
pub const VECTORS: usize = 64;
/// LAN queues in each direction.
pub const QUEUES: usize = 16;
/// How many of the flow director's filters the cards say that they have room for, in all.
pub const FILTERS: usize = 128;
