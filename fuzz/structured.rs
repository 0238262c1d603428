//! Gives libFuzzer the structure-aware mutator and crossover.

/// Fuzzes a target whose inputs are JSON.
#[macro_export]
macro_rules! structured_target {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $target.assert(input));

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
