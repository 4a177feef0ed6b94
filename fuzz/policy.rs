#![no_main]

libfuzzer_sys::fuzz_target!(|line: &str| wireward::judge_line(line));
