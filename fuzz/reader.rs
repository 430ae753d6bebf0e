//! Fuzzes the reader that `AGGPLAN_READER` names. One binary serves them all, as each would take long to build.
#![no_main]

#[path = "../tests/support/hostile.rs"]
mod hostile;
#[path = "../tests/support/samples.rs"]
#[expect(dead_code, reason = "the fuzzer is given the samples by its command line")]
mod samples;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    hostile::check(&std::env::var("AGGPLAN_READER").expect("a reader is named"), bytes);
});
