//! The `wireward` executable.

fn main() -> std::process::ExitCode {
    wireward::run_command_line()
}
