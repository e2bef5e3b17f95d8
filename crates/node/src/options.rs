//! The settings that the server was started with, for `GET /info/options`.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory};
use leat_grpc::ServerOption;

/// Parses the command line again, since only clap's own form says where each value came from.
pub fn in_effect() -> Vec<ServerOption> {
    let mut program = crate::Cli::command();
    let matches = program.get_matches_mut();
    let serve = program.find_subcommand("serve").zip(matches.subcommand_matches("serve"));
    let (serve, given) = serve.expect("this is `leat serve`");
    // `--help` is the only flag without a variable.
    serve.get_arguments().filter(|flag| flag.get_env().is_some()).map(|flag| describe(flag, given)).collect()
}

fn describe(flag: &Arg, given: &ArgMatches) -> ServerOption {
    let id = flag.get_id().as_str();
    let values = Vec::from_iter(given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()));
    // What `--help` may not show can hold a secret, as the database's URL does.
    let is_secret = flag.is_hide_env_values_set() && !values.is_empty();
    ServerOption {
        name: flag.get_long().unwrap_or(id).to_owned(),
        description: flag.get_help().map(ToString::to_string).unwrap_or_default(),
        group: flag.get_help_heading().unwrap_or("Options").to_owned(),
        value: if is_secret { "********".to_owned() } else { values.join(" ") },
        configuration_source: match given.value_source(id) {
            Some(ValueSource::CommandLine) => "Command Line",
            Some(ValueSource::EnvVariable) => "Environment Variables",
            _ => "<DEFAULT>",
        },
    }
}
