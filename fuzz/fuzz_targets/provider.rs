#![no_main]

samploop_fuzz::structured_target!(samploop_sim::fuzz::PROVIDER);
