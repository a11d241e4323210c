//! The admin queue, the link, and the resets.

use super::Bench;
use crate::SECOND;
use firmware::gate::{Value, ViolationKind};
use firmware::layout::Layout;
use intel_lan::abi::admin::{Command, EINVAL, ENOMEM, ENOSPC, ENOSYS};
use intel_lan::abi::register::{AdminRegister, PF_ATQ, cause};
use intel_x722::abi::admin::{self, Element, NvmRead};
use intel_x722::abi::register;
use rnicsim_testkit::intel::chips;
use rnicsim_testkit::intel::nic::{ENTRIES, Nic};
use rnicsim_testkit::verbs::{Error, Result};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId};

fn refused<T>(code: u16) -> Result<T> {
    Err(Error::Refused(code as u8))
}

impl Bench {
    fn command<L: Layout>(&mut self, opcode: u16, parameters: L, buffer: &mut [u8]) -> Result {
        self.nic.command(&mut *self.bus, opcode, parameters, buffer).map(drop)
    }

    fn version(&mut self) -> Result {
        self.command(admin::GET_VERSION, Command::zero(), &mut [])
    }

    fn act(&mut self, action: Action) {
        let mark = format!("m{}", self.lab.world().rules().len());
        self.fault(FaultSpec::new(NodeId(0), &format!("mark.{mark}"), action));
        self.lab.handle(Input::Mark(mark));
        self.settle();
    }

    fn has_seen(&self, cause: u8) -> bool {
        self.nic.causes & 1 << cause != 0
    }
}

#[test]
fn the_nvms_words_add_up_to_what_the_driver_wants() {
    let (mut bench, mut nvm) = (Bench::new(), [0; 4096]);
    bench
        .command(admin::NVM_READ, NvmRead { module: 0, length: 4096, offset: 0 }, &mut nvm)
        .unwrap();
    let words = nvm.as_chunks().0.iter().map(|word| u16::from_le_bytes(*word));
    assert_eq!(words.fold(0, u16::wrapping_add), 0xbaba);
}

#[test]
fn a_bad_command_gets_einval_and_is_reported() {
    use ViolationKind::{BadRequest, StaleHandle};
    let vsi = |seid| Element { seid }.to_vec();
    let long_read = NvmRead { module: 0, length: 9, offset: 0 }.to_vec();
    for (opcode, parameters, len, kind, words) in [
        (
            admin::GET_VSI,
            vsi(7),
            128,
            StaleHandle,
            "command.admin-get-vsi: the switch's element 0x7",
        ),
        (admin::GET_VSI, vsi(admin::VSI_SEID), 127, BadRequest, "`datalen` is 127"),
        (admin::UPDATE_VSI, vsi(admin::VSI_SEID), 0, BadRequest, "it has 0 bytes, and needs 128"),
        (admin::NVM_READ, long_read, 8, BadRequest, "`length` is 9"),
        (admin::SET_RSS_KEY, vsi(0), 4097, BadRequest, "`datalen` is 4097"),
    ] {
        let mut bench = Bench::new();
        let buffer = &mut vec![0; len];
        let result = match opcode {
            admin::NVM_READ => bench.command(opcode, NvmRead::parse(&parameters).unwrap(), buffer),
            _ => bench.command(opcode, Element::parse(&parameters).unwrap(), buffer),
        };
        let (found, text) = bench.violation();
        assert_eq!((result, found), (refused(EINVAL), kind), "{text}");
        assert!(text.contains(words), "{text}");
        assert_eq!(bench.version(), Ok(()));
    }
}

#[test]
fn a_command_that_the_card_lacks_or_a_short_list_is_no_violation() {
    let mut bench = Bench::new();
    assert_eq!(bench.command(0x0fff, Command::zero(), &mut []), refused(ENOSYS));
    let list = bench.command(admin::FUNCTION_CAPABILITIES, Command::zero(), &mut [0; 32]);
    assert_eq!(list, refused(ENOMEM));
    assert!(bench.is_blameless());
}

#[test]
fn a_tail_outside_the_ring_is_reported() {
    let mut bench = Bench::new();
    bench.write(PF_ATQ + AdminRegister::Tail as u64, ENTRIES);
    assert_eq!(bench.violation().0, ViolationKind::DoorbellOverrun);
    assert_eq!(bench.version(), Ok(()));
}

#[test]
fn a_command_can_be_refused_held_or_lost_and_the_next_one_works() {
    let mut bench = Bench::new();
    bench.fault(FaultSpec::new(
        NodeId(0),
        "command.admin-add-macvlan",
        Action::Refuse { error: None },
    ));
    let result = bench.command(admin::ADD_MACVLAN, Command::zero(), &mut [0; 16]);
    assert_eq!(result, refused(ENOSPC));
    bench.fault(FaultSpec::new(NodeId(0), "reply.admin-get-version", Action::HoldFor(SECOND)));
    let start = bench.lab.now();
    assert_eq!((bench.version(), bench.lab.now().since(start)), (Ok(()), SECOND));
    bench.fault(FaultSpec::new(NodeId(0), "command.admin-get-version", Action::Drop));
    assert_eq!([bench.version(), bench.version()], [Err(Error::TimedOut), Ok(())]);
}

#[test]
fn the_driver_hears_of_each_change_of_the_link_until_it_unloads() {
    let mut bench = Bench::new();
    for _ in 0..ENTRIES {
        bench.act(Action::LinkDown);
        assert!(!bench.nic.link_is_up);
        bench.act(Action::LinkUp);
        assert!(bench.nic.link_is_up);
    }
    bench.nic.unload(&mut *bench.bus);
    bench.act(Action::LinkDown);
    assert!(bench.nic.link_is_up && bench.is_blameless());
}

#[test]
fn at_most_64_link_events_wait() {
    let mut bench = Bench::new();
    let hold = FaultSpec::new(NodeId(0), "event.link-status", Action::HoldUntil("go".into()));
    bench.fault(hold);
    (0..50).for_each(|_| [Action::LinkDown, Action::LinkUp].into_iter().for_each(|a| bench.act(a)));
    bench.lab.handle(Input::Mark("go".into()));
    bench.settle();
    assert_eq!(bench.lab.world().rules()[0].seen, 64);
}

#[test]
fn a_raised_error_reaches_vector_0() {
    let mut bench = Bench::new();
    let set = vec![("cause".into(), Value::Text("ecc-error".into()))];
    bench.act(Action::Raise { event: "card-error".into(), set });
    assert_eq!(bench.nic.causes, 1 << cause::ECC_ERROR | 1 << cause::ANY);
}

#[test]
fn a_dead_firmware_outlasts_a_function_reset_and_not_a_core_reset() {
    let mut bench = Bench::new();
    let is_dead = |bench: &Bench| {
        bench.lab.world().state(NodeId(0)).owed.iter().any(|line| line.contains("is dead"))
    };
    bench.act(Action::Fatal);
    assert!(bench.has_seen(cause::CRITICAL_ERROR) && is_dead(&bench));
    bench.nic = Nic::load(&chips::X722, &mut *bench.bus).unwrap();
    bench.settle();
    assert!(bench.has_seen(cause::CRITICAL_ERROR) && is_dead(&bench));

    bench.write(register::GLGEN_RTRIG, 1);
    bench.settle();
    assert!(bench.has_seen(cause::RESET) && !is_dead(&bench));
    assert_eq!((bench.read(register::GLGEN_RSTAT), bench.read(register::QRX_ENA)), (0b101, 0));
    bench.run(SECOND);
    assert_eq!(bench.read(register::GLGEN_RSTAT), 0b100);
    bench.nic = Nic::load(&chips::X722, &mut *bench.bus).unwrap();
    bench.settle();
    assert!(bench.nic.causes == 0 && bench.is_blameless());

    // It can die again.
    bench.act(Action::Fatal);
    assert!(bench.has_seen(cause::CRITICAL_ERROR));
    let notes = bench.lab.world().review_faults().notes;
    assert!(!notes.iter().any(|note| note.contains("changed nothing")), "{notes:?}");
}

#[test]
fn a_reset_drops_what_a_fault_holds() {
    let mut bench = Bench::new();
    bench.fault(FaultSpec::new(NodeId(0), "event.link-status", Action::HoldUntil("never".into())));
    bench.act(Action::LinkDown);
    let holds = |bench: &Bench| {
        bench
            .lab
            .world()
            .state(NodeId(0))
            .owed
            .iter()
            .any(|line| line.contains("event.link-status"))
    };
    assert!(holds(&bench));
    bench.nic = Nic::load(&chips::X722, &mut *bench.bus).unwrap();
    assert!(!holds(&bench) && !bench.nic.link_is_up);
}
