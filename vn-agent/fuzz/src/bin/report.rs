#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| vn_agent_fuzz::report(input));
