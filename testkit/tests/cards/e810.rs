//! What only the E810 does.

use firmware::gate::ViolationKind::{BadRequest, Leak, StaleHandle, WrongState};
use firmware::layout::Layout;
use intel_e810::abi::admin::{self, Group, ListCount, TransmitQueue};
use intel_lan::abi::REGISTER_BAR;
use irdma::abi::control::{self, op};
use irdma::abi::{STATUS_ERROR, second};
use rnicsim_testkit::host::Card;
use rnicsim_testkit::intel::{Intel, nic};
use rnicsim_testkit::rig::Rig;
use sim::NodeId;
use sim::faults::{Action, FaultSpec};

fn handle(handle: u32) -> second::Handle {
    second::Handle { handle, ..Layout::zero() }
}

#[test]
fn an_address_handle_is_made_once_destroyed_once_and_missed_if_it_is_left() {
    let mut rig = Rig::new(&[Card::E810]);
    let driver = rig.hosts[0].as_driver::<Intel>();
    driver.call(op::CREATE_HANDLE, handle(5)).unwrap();
    assert!(driver.call(op::CREATE_HANDLE, handle(5)).is_err());
    assert!(driver.call(op::DESTROY_HANDLE, handle(6)).is_err());
    assert!(driver.call(op::CREATE_HANDLE, handle(second::HANDLES)).is_err());
    rig.hosts[0].driver.unload().unwrap();
    assert_eq!(rig.violations(), [WrongState, StaleHandle, BadRequest, Leak]);
    assert!(rig.lab.world().violations()[3].text.contains("address handles: 1"));
}

#[test]
fn each_generation_refuses_the_others_commands() {
    for (card, opcode) in [(Card::E810, op::MANAGE_MAC), (Card::X722, op::CREATE_HANDLE)] {
        let mut rig = Rig::new(&[card]);
        assert!(rig.hosts[0].as_driver::<Intel>().call(opcode, handle(1)).is_err());
        assert_eq!(rig.violations(), [BadRequest]);
    }
}

#[test]
fn a_control_qp_for_roce_is_not_made() {
    let mut rig = Rig::new(&[Card::E810]);
    let Intel { bus, chip, .. } = rig.hosts[0].as_driver();
    let address = bus.allocate(control::Context::SIZE);

    for (protocol, status) in [(second::ROCE, 1), (3, STATUS_ERROR), (second::IWARP, 1)] {
        bus.poke(
            address,
            &control::Context { size: 2, protocol, ring: address, cookie: 0 }.to_vec(),
        );
        nic::write(&mut **bus, chip.ccqphigh, (address >> 32) as u32);
        nic::write(&mut **bus, chip.ccqplow, address as u32);
        assert_eq!(bus.read_u32(REGISTER_BAR, chip.ccqpstatus), status);
    }
}

#[test]
fn a_transmit_queue_needs_a_free_number_a_parent_and_its_whole_entry() {
    let entry = TransmitQueue { base: 1, entries: 8 }.to_vec();
    for (queue, parent, count, kind) in [
        (0, 3, 1, WrongState),
        (1, 99, 1, StaleHandle),
        (16, 3, 1, BadRequest),
        (1, 3, 2, BadRequest),
    ] {
        let mut rig = Rig::new(&[Card::E810]);
        let Intel { nic, bus, .. } = rig.hosts[0].as_driver();
        let mut buffer = [Group { parent, count }.to_vec(), entry.clone()].concat();
        admin::Leaf { queue, id: 0 }.store(&mut buffer[Group::SIZE..]);
        let answer =
            nic.command(&mut **bus, admin::ADD_TRANSMIT_QUEUES, ListCount::zero(), &mut buffer);
        assert!(answer.is_err());
        assert_eq!(rig.violations(), [kind]);
    }
}

#[test]
fn a_fault_reaches_an_admin_command() {
    let mut rig = Rig::new(&[Card::E810]);
    rig.fault(FaultSpec::new(NodeId(0), "command.admin-nvm-read", Action::Refuse { error: None }));
    let Intel { nic, bus, .. } = rig.hosts[0].as_driver();
    let mut read =
        || nic.command(&mut **bus, admin::NVM_READ, admin::NvmRead::zero(), &mut [0; 2]).is_ok();
    assert_eq!([read(), read()], [false, true]);
}
