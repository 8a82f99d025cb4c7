//! The `gpuloom` command.

fn main() -> std::process::ExitCode {
    gpuloom_cli::main(std::env::args_os()).into()
}
