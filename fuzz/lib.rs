//! Joins a target to libFuzzer.

/// Only without a sanitizer, which has to see each allocation.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Fuzzes a target with libFuzzer's own mutations.
#[macro_export]
macro_rules! target {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $target.assert(input));
    };
}

/// Fuzzes a target whose inputs are JSON, with the structure-aware mutator and crossover.
#[macro_export]
macro_rules! structured_target {
    ($target:expr) => {
        $crate::target!($target);

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
            $crate::put($target.input.mutate(&data[..size], None, seed), &mut data[..max])
                .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(data, size, max))
        });

        libfuzzer_sys::fuzz_crossover!(|one: &[u8], other: &[u8], out: &mut [u8], seed: u32| {
            $crate::put($target.input.mutate(one, Some(other), seed), out).unwrap_or(0)
        });
    };
}

/// Copies `input` to the start of `buffer`, and returns its size if it fits.
pub fn put(input: Option<Vec<u8>>, buffer: &mut [u8]) -> Option<usize> {
    let input = input?;
    buffer.get_mut(..input.len())?.copy_from_slice(&input);
    Some(input.len())
}
