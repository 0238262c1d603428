#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| samploop_sim::fuzz::SIM.assert(input));
