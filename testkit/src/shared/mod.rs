//! What holds for every iWARP card. [`shared_tests!`](crate::shared_tests) makes a test of each function here.

pub mod bus;
pub mod protection;
pub mod reset;
pub mod seeded;
pub mod verbs;

const SECOND: std::time::Duration = std::time::Duration::from_secs(1);

/// Declares the shared tests for a [`Card`](crate::host::Card).
#[macro_export]
macro_rules! shared_tests {
    ($card:expr) => {
        $crate::shared_tests! {
            $card;
            bus::a_card_that_is_no_longer_bus_master_does_no_dma_and_says_so,
            bus::a_card_that_is_bus_master_again_works_and_checks_its_driver,
            bus::a_driver_that_never_sets_bus_master_enable_is_told,
            bus::a_driver_is_not_blamed_while_its_memory_is_not_shared,
            protection::what_was_not_registered_for_the_peer_is_neither_read_nor_written,
            protection::one_right_does_not_give_the_other,
            protection::a_long_write_or_send_stops_at_the_end_of_its_buffer,
            protection::a_local_request_is_held_to_its_domain_too,
            protection::a_read_fails_if_its_sink_lacks_remote_write,
            protection::no_dma_follows_a_deregistration_in_mid_transfer,
            protection::no_dma_follows_a_destroy_in_mid_transfer,
            protection::an_unmap_in_mid_transfer_ends_the_connection_and_is_reported,
            reset::a_card_that_is_reset_in_mid_transfer_does_no_dma_and_reads_as_new,
            reset::a_driver_that_starts_over_a_running_card_finds_it_empty,
            reset::a_driver_is_unloaded_and_loaded_again,
            seeded::fault_schedules_keep_every_promise,
            seeded::no_driver_makes_the_card_panic_or_spin,
            verbs::a_megabyte_is_written_read_and_sent,
            verbs::full_queues_go_round_many_times_with_few_requests_signalled,
            verbs::a_connect_is_rejected_refused_or_times_out,
            verbs::a_card_connects_to_its_own_address,
            verbs::a_teardown_waits_behind_a_held_completion,
        }
    };
    ($card:expr; $($module:ident::$test:ident,)*) => {$(
        #[test]
        fn $test() {
            $crate::shared::$module::$test($card);
        }
    )*};
}
