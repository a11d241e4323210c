//! The tests that every card has.

mod t5 {
    rnicsim_testkit::shared_tests!(rnicsim_testkit::host::Card::T5);
}

mod amso1100 {
    rnicsim_testkit::shared_tests!(rnicsim_testkit::host::Card::Amso1100);
}

mod x722 {
    rnicsim_testkit::shared_tests!(rnicsim_testkit::host::Card::X722);
}

mod e810 {
    rnicsim_testkit::shared_tests!(rnicsim_testkit::host::Card::E810);
}
