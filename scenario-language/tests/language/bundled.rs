//! The bundled scenarios.

use crate::{GUEST, accepted, assert_refused};
use rnicsim_scenario::bundle::{self, Set};
use rnicsim_scenario::{Scenario, write};

/// The names that have been released. Each stays, and in its set.
const QUICK: &str = "
    answer-after-time-out bad-request-then-fin card-drops-off-the-bus
    chelsio-features close-never-ends connect-never-answered dead-at-probe
    dead-peer disconnect-before-reply-acked
    established-and-closed-at-destroy failed-connects firmware-crash
    flush-with-unpolled-completions fpdu-behind-reply free-during-disconnect
    interrupt-while-connected late-reply lossy-link
    negative-advice neighbour-fails poll-after-destroy
    reply-as-timer-fires reply-cut-short reset-before-disconnect reset-during-rtr rping
    siw-access-error siw-peers siw stream-bytes-in-rdma-mode teardown-address-deleted
    teardown-link-down teardown-peer-mute teardown-syn-filtered two-guests wrong-rtr";
const SLOW: &str = "
    kernel-5-10 kernel-6-1 kernel-backports libfabric
    nfs nvme-link-cut nvme pyverbs siw-lossy siw-no-crc siw-revision-1 soak";
const AMSO1100: &str = "
    destroy-while-connecting-2006 destroy-while-connecting interrupt-while-connected-amso1100
    poll-after-destroy-amso1100 server-dies-before-accept-2006 server-dies-before-accept
    silent-address-2006 silent-address siw-amso1100";

#[test]
fn quick_and_slow_have_all_scenarios_whose_kernels_set_up_can_fetch_and_no_other() {
    let can_be_fetched = |guest: &setup::GuestSpec| {
        let debians = setup::DEBIAN_KERNELS.map(|kernel| kernel.name);
        let built = setup::DEBUG_KERNELS.map(|kernel| kernel.name);
        [&debians[..], &built, &[setup::STOCK]].concat().contains(&&guest.kernel[..])
    };
    for source in bundle::scenarios(&crate::language()).unwrap() {
        let guests = source.parse().unwrap().topology.guests;
        assert_eq!(
            guests.iter().all(can_be_fetched),
            Set::of(&source) != Set::OfCard("amso1100"),
            "{}",
            source.name
        );
    }
}

#[test]
fn every_released_name_is_one_scenario_of_its_set() {
    for (set, released) in
        [(Set::Quick, QUICK), (Set::Slow, SLOW), (Set::OfCard("amso1100"), AMSO1100)]
    {
        let all = Scenario::load_all(&crate::language(), &[set.name().into()]).unwrap();
        let names = all.iter().map(|scenario| &scenario.source.name[..]);
        let released: Vec<_> = released.split_whitespace().collect();
        assert_eq!(names.filter(|name| released.contains(name)).collect::<Vec<_>>(), released);
        for name in released {
            assert_eq!(
                Scenario::load_all(&crate::language(), &[name.into()]).unwrap().len(),
                1,
                "{name}"
            );
        }
    }
}

#[test]
fn each_as_a_file_of_its_own_is_the_same_scenario_and_keeps_its_comments() {
    for source in bundle::scenarios(&crate::language()).unwrap() {
        let text = source.own_text().unwrap();
        assert!(!text.contains("[variant"), "{text}");
        assert_eq!(accepted(&text).notes(), [""; 0]);
        assert_eq!(write::whole(&accepted(&text)), write::whole(&source.parse().unwrap()));
        if source.name == "siw-revision-1" {
            assert!(text.contains("states its own.\nmodule-args.iw_cxgb4 = \"mpa_rev=1"), "{text}");
            assert!(text.contains("\n\n# perftest can connect before"), "{text}");
        }
    }
}

#[test]
fn any_scenario_can_name_a_bundled_program() {
    let scenario = accepted(&format!("{GUEST}programs = 'bundled:Flush.c'"));
    assert_eq!(scenario.topology.guests[0].programs, [std::path::Path::new("bundled:flush.c")]);
    assert_refused(&format!("{GUEST}programs = 'bundled:flsuh.c'"), "did you mean `flush.c`?");
}
