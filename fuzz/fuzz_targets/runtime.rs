#![no_main]

samploop_fuzz::target!(samploop_sim::fuzz::RUNTIME);
