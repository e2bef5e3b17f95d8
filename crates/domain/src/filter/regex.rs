//! Compiles a filter's regex within a given amount of memory.
//!
//! fancy-regex runs look-around and back-references itself, and builds an automaton for each plain part between them.
//! Its size limits apply to each automaton, so they are divided by the number of parts here.

use std::sync::Arc;

use fancy_regex::{Assertion, CompileError, Error, Expr, LookAround, Regex, RegexBuilder};

use super::FilterError::{self, TooComplex};
use crate::NAME_BYTES_MAX;

/// An ordinary look-ahead takes a few steps for each character of a name; a runaway one takes billions.
pub(super) const BACKTRACKS_MAX: usize = 20_000;
const PARTS_MAX: usize = 500;
const CLASSES_MAX: usize = 2_000;

/// The syntax trees and the program, for each byte of the regex.
const BYTES_PER_CHARACTER: usize = 512;
/// The fixed size of an automaton, or the table of a Unicode class such as `\w`.
const BYTES_PER_PIECE: usize = 16 << 10;
/// The least and the most that the automata of one regex get together.
const AUTOMATA_BYTES_MIN: usize = 16 << 10;
const AUTOMATA_BYTES_MAX: usize = 4 << 20;
/// An automaton is built forwards and backwards, and matching adds caches.
const AUTOMATON_COPIES: usize = 8;

/// A compiled regex, for stream names and event types.
#[derive(Clone, Debug)]
pub struct NameRegex(Arc<Regex>);

pub enum Compiled {
    Regex(NameRegex),
    /// Try again with this many bytes.
    Needs(usize),
}

impl NameRegex {
    /// Enough for most regexes, and always enough to find out how much more is needed.
    pub fn first_bytes(text: &str) -> usize {
        text.len() * BYTES_PER_CHARACTER + 4 * BYTES_PER_PIECE + AUTOMATON_COPIES * AUTOMATA_BYTES_MIN
    }

    /// The work and its result stay within about `bytes` of memory. This can take seconds.
    pub fn compile(text: &str, bytes: usize) -> Result<Compiled, FilterError> {
        let invalid = |error: Error| FilterError::Invalid(error.to_string());
        let Pieces { parts, classes } = Pieces::of(&Expr::parse_tree(text).map_err(invalid)?.expr)?;
        let fixed = text.len() * BYTES_PER_CHARACTER + (parts + classes) * BYTES_PER_PIECE;
        let needs = |automata: usize| Ok(Compiled::Needs(fixed + AUTOMATON_COPIES * automata));
        let automata = (bytes.saturating_sub(fixed) / AUTOMATON_COPIES).min(AUTOMATA_BYTES_MAX);
        if automata < AUTOMATA_BYTES_MIN {
            return needs(AUTOMATA_BYTES_MIN);
        }
        let built = RegexBuilder::new(text)
            .backtrack_limit(BACKTRACKS_MAX)
            .delegate_size_limit(automata / parts)
            .delegate_dfa_size_limit(automata / parts)
            .build();
        match built {
            Ok(regex) => Ok(Compiled::Regex(Self(Arc::new(regex)))),
            Err(error) if !is_over_size_limit(&error) => Err(invalid(error)),
            Err(_) if automata < AUTOMATA_BYTES_MAX => needs(AUTOMATA_BYTES_MAX.min(4 * automata)),
            Err(_) => Err(TooComplex(format!("has a part that compiles to over {} bytes", automata / parts))),
        }
    }

    pub(super) fn is_match(&self, name: &str) -> Result<bool, FilterError> {
        self.0.is_match(name).map_err(|_| FilterError::TooCostly)
    }
}

fn is_over_size_limit(error: &Error) -> bool {
    let Error::CompileError(error) = error else { return false };
    match &**error {
        CompileError::InnerError(error) => error.size_limit().is_some(),
        // The automaton of a look-behind, whose error is only text.
        CompileError::DfaBuildError(..) => true,
        _ => false,
    }
}

struct Pieces {
    /// At least as many as the automata that will be built.
    parts: usize,
    classes: usize,
}

impl Pieces {
    fn of(regex: &Expr) -> Result<Self, FilterError> {
        // Each call is compiled as a copy of its group, which can grow exponentially. .NET has no such calls.
        if regex.has_descendant_or_self(|part| matches!(part, Expr::SubroutineCall(_))) {
            return Err(TooComplex("calls a group as a subroutine".into()));
        }
        let classes = count_classes(regex);
        if classes > CLASSES_MAX {
            return Err(TooComplex(format!("has over {CLASSES_MAX} character classes")));
        }
        if is_plain(regex) {
            return Ok(Self { parts: 1, classes });
        }
        // No name is long enough for more, and repeats of nothing cost time and stack without counting as steps.
        if required_repeats(regex) > NAME_BYTES_MAX {
            return Err(TooComplex(format!("requires over {NAME_BYTES_MAX} repeats")));
        }
        let refers_to_groups = regex.has_descendant_or_self(|part| {
            matches!(
                part,
                Expr::Backref { .. }
                    | Expr::BackrefWithRelativeRecursionLevel { .. }
                    | Expr::BackrefExistsCondition { .. }
            )
        });
        match count_parts(regex, refers_to_groups).max(1) {
            parts @ ..=PARTS_MAX => Ok(Self { parts, classes }),
            _ => Err(TooComplex(format!("has look-around or back-references, and over {PARTS_MAX} parts"))),
        }
    }
}

/// Whether one automaton can match all of it.
fn is_plain(regex: &Expr) -> bool {
    !regex.has_descendant_or_self(|part| {
        !matches!(
            part,
            Expr::Empty
                | Expr::Any { .. }
                | Expr::Literal { .. }
                | Expr::Delegate { .. }
                | Expr::Concat(_)
                | Expr::Alt(_)
                | Expr::Group(_)
                | Expr::Repeat { .. }
                | Expr::Assertion(Assertion::StartText | Assertion::EndText)
        )
    })
}

/// Literal text needs no automaton, and a plain look-ahead needs one. Anything else may have its own.
fn count_parts(regex: &Expr, refers_to_groups: bool) -> usize {
    let inside = || regex.children_iter().map(|child| count_parts(child, refers_to_groups)).sum::<usize>();
    match regex {
        Expr::Literal { .. } | Expr::Concat(_) => inside(),
        Expr::LookAround(body, LookAround::LookAhead | LookAround::LookAheadNeg)
            if !refers_to_groups && is_plain(body) =>
        {
            1
        }
        _ => 1 + inside(),
    }
}

fn count_classes(regex: &Expr) -> usize {
    usize::from(matches!(regex, Expr::Delegate { .. }))
        + regex.children_iter().map(count_classes).sum::<usize>()
}

fn required_repeats(regex: &Expr) -> usize {
    let inside = regex.children_iter().map(required_repeats).max().unwrap_or(1);
    match regex {
        Expr::Repeat { lo, .. } => inside.saturating_mul(*lo.max(&1)),
        _ => inside,
    }
}
