#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| testkit::fuzz::e810_roce(data));
