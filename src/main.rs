//! The `aggplan` command.

fn main() -> std::process::ExitCode {
    aggplan::command::main(std::env::args_os()).into()
}
