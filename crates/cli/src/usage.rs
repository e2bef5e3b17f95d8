//! Parsing the command line, with tips for the two mistakes that clap cannot see the cause of.

use std::env;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// What a shell leaves of `$idx-…` when it takes `$idx` for a variable.
const UNQUOTED_SOURCE_ENDS: [&str; 4] = ["-all", "-ce-", "-et-", "-user-"];

/// As [`Parser::parse`].
pub fn parse<Program: Parser>() -> Program {
    Program::try_parse().unwrap_or_else(|mut error| {
        let tips: Vec<_> = quoting(&error).into_iter().chain(variables(&error)).map(Into::into).collect();
        if !tips.is_empty() {
            error.remove(ContextKind::SuggestedArg);
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
        }
        error.exit()
    })
}

fn quoting(error: &clap::Error) -> Option<String> {
    let is_source_end = |word: &str| UNQUOTED_SOURCE_ENDS.iter().any(|end| word.starts_with(end));
    let has_lost_a_source = match error.kind() {
        ErrorKind::UnknownArgument => env::args_os().any(|word| is_source_end(&word.to_string_lossy())),
        ErrorKind::MissingRequiredArgument => {
            error.get(ContextKind::Usage).is_some_and(|usage| usage.to_string().contains("<SOURCE>"))
        }
        _ => false,
    };
    has_lost_a_source.then(|| "a source that starts with $ needs single quotes, as in '$idx-ce-order'".into())
}

/// clap names the flag even where its value came from the environment.
fn variables(error: &clap::Error) -> Vec<String> {
    let named =
        [ContextKind::InvalidArg, ContextKind::PriorArg].into_iter().filter_map(|kind| error.get(kind));
    let tip = |argument: &ContextValue| {
        let argument = argument.to_string();
        let flag = argument.split([' ', '[', '=']).next()?;
        let variable = format!("LEAT_{}", flag.strip_prefix("--")?.replace('-', "_").to_uppercase());
        let is_typed = env::args_os().any(|word| word.to_string_lossy().split('=').next() == Some(flag));
        (!is_typed && env::var_os(&variable).is_some()).then(|| format!("{flag} comes from {variable}"))
    };
    named.filter_map(tip).collect()
}
