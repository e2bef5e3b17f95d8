//! Works out the names of a package's tests from its sources, without compiling them.
//!
//! It may list too much, which only costs time. Where it could list too little, it says that it does not know.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow};
use proc_macro2::TokenTree::{Group, Ident, Punct};
use proc_macro2::{TokenStream, TokenTree};

pub struct SourceFile {
    /// The module that its place in the package gives it, such as `["ledger", "tests"]`.
    module: Vec<String>,
    tokens: TokenStream,
}

impl SourceFile {
    /// `path` is relative to the package, such as `src/ledger/tests.rs`.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut module: Vec<String> =
            path.with_extension("").iter().skip(1).map(|part| part.to_string_lossy().into()).collect();
        module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
        let tokens = text.parse().map_err(|_| anyhow!("{} is not valid Rust", path.display()))?;
        Ok(Self { module, tokens })
    }

    pub fn all_in(package: &Path) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        let mut paths = vec![package.to_owned()];
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                for entry in fs::read_dir(path)? {
                    paths.push(entry?.path());
                }
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.push(Self::parse(path.strip_prefix(package)?, &fs::read_to_string(&path)?)?);
            }
        }
        Ok(files)
    }
}

/// The rules of each `macro_rules!`, by name. Several macros may share a name.
#[derive(Default)]
pub struct Macros(HashMap<String, Vec<TokenStream>>);

impl Macros {
    pub fn learn(&mut self, file: &SourceFile) {
        self.learn_from(file.tokens.clone());
    }

    fn learn_from(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        for start in 0..tokens.len() {
            match &tokens[start..] {
                [Ident(keyword), _, Ident(name), Group(rules), ..] if keyword == "macro_rules" => {
                    self.0.entry(name.to_string()).or_default().push(rules.stream());
                }
                [Group(group), ..] => self.learn_from(group.stream()),
                _ => {}
            }
        }
    }
}

/// The names of a package's tests as the test harness prints them, or `None` if they cannot be worked out.
pub fn test_names(files: &[SourceFile], macros: &Macros) -> Option<Vec<String>> {
    let mut search = Search {
        macros,
        expanding: Vec::new(),
        declared_modules: HashSet::new(),
        names: Vec::new(),
        is_unsure: false,
    };
    let mut modules_with_tests = Vec::new();
    for file in files {
        let found_before = search.names.len();
        search.visit(file.tokens.clone(), &file.module, &[]);
        if search.names.len() > found_before {
            modules_with_tests.extend(file.module.last());
        }
    }
    // A file that no `mod` declares may be included anywhere, so its path says nothing about its module.
    let are_declared = modules_with_tests.into_iter().all(|name| search.declared_modules.contains(name));
    if are_declared && !search.is_unsure { Some(search.names) } else { None }
}

struct Search<'a> {
    macros: &'a Macros,
    /// The macros whose rules are being visited. It stops a recursive one.
    expanding: Vec<String>,
    declared_modules: HashSet<String>,
    names: Vec<String>,
    is_unsure: bool,
}

impl Search<'_> {
    /// Within a macro's rules, a `$variable` may stand for any of the words in `arguments`.
    fn visit(&mut self, tokens: TokenStream, module: &[String], arguments: &[String]) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = tokens.as_slice();
        let mut is_test = false;
        while !rest.is_empty() {
            rest = match rest {
                [Ident(keyword), _, _, _, rest @ ..] if keyword == "macro_rules" => rest,
                [Punct(hash), Group(attribute), rest @ ..] if hash.as_char() == '#' => {
                    is_test |= self.marks_a_test(attribute.stream());
                    rest
                }
                [Ident(keyword), rest @ ..] if keyword == "fn" && is_test => {
                    is_test = false;
                    let (names, rest) = split_name(rest, arguments);
                    self.names.extend(names.into_iter().map(|name| [module, &[name]].concat().join("::")));
                    rest
                }
                [Ident(keyword), rest @ ..] if keyword == "mod" => match split_name(rest, arguments) {
                    (names, [Group(body), rest @ ..]) => {
                        for name in names {
                            self.visit(body.stream(), &[module, &[name]].concat(), arguments);
                        }
                        rest
                    }
                    (names, rest) => {
                        self.declared_modules.extend(names);
                        rest
                    }
                },
                [Ident(name), Punct(bang), Group(input), rest @ ..] if bang.as_char() == '!' => {
                    let given = words(input.stream());
                    // A macro that calls itself with arguments could make any names from them.
                    self.is_unsure |= !given.is_empty() && self.expanding.contains(&name.to_string());
                    self.expand(name.to_string(), module, &[arguments, &given].concat());
                    self.visit(input.stream(), module, arguments);
                    rest
                }
                [Group(group), rest @ ..] => {
                    self.visit(group.stream(), module, arguments);
                    rest
                }
                _ => &rest[1..],
            };
        }
    }

    fn expand(&mut self, name: String, module: &[String], arguments: &[String]) {
        let Some(definitions) = self.macros.0.get(&name) else { return };
        if self.expanding.contains(&name) {
            return;
        }
        self.expanding.push(name);
        for rules in definitions {
            self.visit(rules.clone(), module, arguments);
        }
        self.expanding.pop();
    }

    fn marks_a_test(&mut self, attribute: TokenStream) -> bool {
        let path = words(attribute.into_iter().take_while(|token| !matches!(token, Group(_))).collect());
        let Some(name) = path.last() else { return false };
        // `#[path]` moves a module, and attributes such as `#[test_case]` make up names of their own.
        self.is_unsure |= name == "path" || (name != "test" && name.contains("test"));
        name == "test"
    }
}

/// The names that the first tokens may stand for, and the tokens after them.
fn split_name<'a>(tokens: &'a [TokenTree], arguments: &[String]) -> (Vec<String>, &'a [TokenTree]) {
    match tokens {
        [Punct(dollar), Ident(_), rest @ ..] if dollar.as_char() == '$' => (arguments.to_vec(), rest),
        [Ident(name), rest @ ..] => (vec![name.to_string()], rest),
        _ => (Vec::new(), tokens),
    }
}

fn words(tokens: TokenStream) -> Vec<String> {
    let words_of = |token| match token {
        Ident(word) => vec![word.to_string()],
        Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(words_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_in(files: &[(&str, &str)]) -> Option<Vec<String>> {
        let files = files.iter().map(|(path, text)| SourceFile::parse(Path::new(path), text).unwrap());
        let files = Vec::from_iter(files);
        let mut macros = Macros::default();
        files.iter().for_each(|file| macros.learn(file));
        test_names(&files, &macros)
    }

    #[test]
    fn a_name_comes_from_the_file_the_modules_and_the_function() {
        let names = names_in(&[
            ("src/lib.rs", "mod shop; #[test] fn top() {} fn helper() {} // #[test] fn comment() {}"),
            ("src/shop/mod.rs", "mod cart; #[cfg(test)] mod tests { #[test] #[ignore] fn opens() {} }"),
            ("src/shop/cart.rs", "#[tokio::test(start_paused = true)] async fn fills() {}"),
        ]);
        assert_eq!(names.unwrap(), ["top", "shop::tests::opens", "shop::cart::fills"]);
    }

    #[test]
    fn macros_are_expanded_wherever_they_are_defined() {
        let macros = "
            mod shop;
            macro_rules! outer { ($($name:ident),+) => {$( mod $name { #[test] fn fast() {} } )+}; }
            macro_rules! inner { ($name:ident) => { mod slow { #[test] fn $name() {} } inner!(); }; }";
        let shop = "outer!(a, b); inner!(c); foreign! { #[test] fn d() {} }";
        let names = names_in(&[("src/lib.rs", macros), ("src/shop.rs", shop)]);
        assert_eq!(names.unwrap(), ["shop::a::fast", "shop::b::fast", "shop::slow::c", "shop::d"]);
    }

    #[test]
    fn names_that_could_be_wrong_are_not_guessed() {
        let test = ("src/shop.rs", "#[test] fn opens() {}");
        assert_eq!(names_in(&[("src/lib.rs", r#"mod other { include!("shop.rs"); }"#), test]), None);
        assert_eq!(names_in(&[("src/lib.rs", r#"mod shop; #[path = "shop.rs"] mod other;"#), test]), None);
        assert_eq!(names_in(&[("src/lib.rs", "#[test_case(1)] fn opens(_: u8) {}")]), None);
        let recursive =
            "macro_rules! m { () => { m!(a); }; ($name:ident) => { #[test] fn $name() {} }; } m!();";
        assert_eq!(names_in(&[("src/lib.rs", recursive)]), None);
    }
}
