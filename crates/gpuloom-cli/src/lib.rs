//! The `gpuloom` command, as a function, so that the Python package can offer it too.

mod bench;
mod inspect;
mod interrupt;
mod job;
mod machine;
mod options;
mod outputs;
mod progress;
mod ranks;
mod run;
mod single_kernel;
mod starter;
mod verify;
#[cfg(feature = "view")]
mod view;

use clap::Parser;
use gpuloom::ErrorKind;
use options::{Cli, Command};
use std::ffi::OsString;
use std::io::Write;

const FAULT: u8 = 1;

/// Runs the command line `args`, which start with the program's name. Returns the exit status.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Cli::try_parse_from(args) {
        Ok(cli) => cli.command,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let result = match command {
        Command::Run(options) => ranks::with_cluster(|cluster| run::run(options, cluster)),
        Command::Verify(options) => verify::verify(options),
        Command::Bench(options) => bench::bench(options),
        #[cfg(feature = "view")]
        Command::View(options) => view::view(options),
        Command::Check(input) => inspect::check(input),
        Command::Explain(input) => inspect::explain(input),
        Command::Expand(input) => inspect::expand(input),
        Command::Devices { json } => machine::devices(json),
        Command::Doctor => return machine::doctor(),
        Command::Schema => {
            print(gpuloom::Pipeline::SCHEMA);
            Ok(())
        }
        Command::New { folder } => starter::create(&folder),
    };
    match result {
        Ok(()) => 0,
        Err(error) if error.kind() == ErrorKind::Interrupted => interrupt::STATUS,
        Err(error) => {
            report(&error);
            FAULT
        }
    }
}

fn refuse(message: String) -> gpuloom::Error {
    gpuloom::Error::new(ErrorKind::Argument, message)
}

fn report(error: &gpuloom::Error) {
    let _ = writeln!(anstream::stderr(), "{}", error.styled());
}

/// Writes to standard output. A reader that has gone, as in `| head`, is no fault.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
