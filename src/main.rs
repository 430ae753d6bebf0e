//! The `aggplan` command.

#[global_allocator]
static METER: aggplan::Meter = aggplan::Meter::new();

fn main() -> std::process::ExitCode {
    aggplan::command::main(std::env::args_os()).into()
}
