//! Which packages a run of the tests has to build, and whether it needs the server and PostgreSQL.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::names::{Macros, SourceFile, test_names};

/// The test harness's options whose value may be the next argument.
const OPTIONS_WITH_VALUES: &[&str] =
    &["--skip", "--test-threads", "--color", "--format", "--logfile", "--shuffle-seed", "-Z"];

/// The arguments that select tests. A test runs if it matches any of them.
pub struct Filters {
    texts: Vec<String>,
    is_exact: bool,
}

impl Filters {
    pub fn among(arguments: &[String]) -> Self {
        let mut filters = Self { texts: Vec::new(), is_exact: false };
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--exact" => filters.is_exact = true,
                option if OPTIONS_WITH_VALUES.contains(&option) => _ = arguments.next(),
                option if option.starts_with('-') => {}
                text => filters.texts.push(text.to_owned()),
            }
        }
        filters
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// The packages that may have a matching test. It fails if some filter can match none.
    pub fn select<'a>(&self, packages: &'a [Package]) -> Result<Vec<&'a Package>> {
        for text in &self.texts {
            ensure!(packages.iter().any(|package| package.may_match(text)), no_match(text));
        }
        let may_match = |package: &&Package| self.texts.iter().any(|text| package.may_match(text));
        Ok(packages.iter().filter(may_match).collect())
    }

    /// Fails unless each filter matches a test in the output of the harness's `--list`.
    pub fn check_listing(&self, listing: &str) -> Result<()> {
        for text in &self.texts {
            let matches = |name: &str| if self.is_exact { name == text } else { name.contains(text) };
            ensure!(
                listing.lines().filter_map(|line| line.strip_suffix(": test")).any(matches),
                no_match(text)
            );
        }
        Ok(())
    }
}

fn no_match(filter: &str) -> String {
    format!("no test matches `{filter}`; `cargo xtask test --list` shows their names")
}

pub struct Package {
    pub name: String,
    /// Its tests use the testkit's databases, and may start the server.
    pub needs_rig: bool,
    /// `None` if they are not known, so that any filter may match.
    test_names: Option<Vec<String>>,
}

impl Package {
    /// `metadata` is what `cargo metadata` says of the workspace.
    pub fn all(metadata: &Value) -> Result<Vec<Self>> {
        let mut macros = Macros::default();
        let mut sources = Vec::new();
        for package in metadata["packages"].as_array().context("Cargo lists no packages")? {
            let manifest = package["manifest_path"].as_str().context("a package has no manifest")?;
            let files =
                SourceFile::all_in(Path::new(manifest).parent().context("a manifest has no folder")?)?;
            files.iter().for_each(|file| macros.learn(file));
            sources.push((package, files));
        }
        sources.into_iter().map(|(package, files)| Self::new(package, &files, &macros)).collect()
    }

    fn new(package: &Value, files: &[SourceFile], macros: &Macros) -> Result<Self> {
        let list = |key: &str| package[key].as_array().into_iter().flatten();
        let has_doc_tests = list("targets").any(|target| target["doctest"] == true);
        Ok(Self {
            name: package["name"].as_str().context("a package has no name")?.to_owned(),
            needs_rig: list("dependencies")
                .any(|used| used["name"] == "leat-testkit" && used["uses_default_features"] == true),
            test_names: if has_doc_tests { None } else { test_names(files, macros) },
        })
    }

    fn may_match(&self, filter: &str) -> bool {
        self.test_names.as_ref().is_none_or(|names| names.iter().any(|name| name.contains(filter)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools;

    fn filters(line: &str) -> Filters {
        Filters::among(&Vec::from_iter(line.split(' ').map(String::from)))
    }

    fn workspace() -> Vec<Package> {
        Package::all(&tools::metadata().unwrap()).unwrap()
    }

    /// With a `+` behind each that needs the rig.
    fn selected(packages: &[Package], line: &str) -> Vec<String> {
        let label =
            |package: &Package| format!("{}{}", package.name, if package.needs_rig { "+" } else { "" });
        let mut labels = Vec::from_iter(filters(line).select(packages).unwrap().into_iter().map(label));
        labels.sort();
        labels
    }

    #[test]
    fn a_filter_selects_exactly_the_packages_with_a_match() {
        let packages = workspace();
        for line in ["ledger::", "every_frame_keeps_the_rules", "session::simulation --test-threads 1"] {
            assert_eq!(selected(&packages, line), ["leat-domain"], "{line}");
        }
        assert_eq!(selected(&packages, "session::tests::"), ["leat-app", "leat-domain"]);
        assert_eq!(selected(&packages, "ledger:: native::sessions::"), ["leat-domain", "leat-tests+"]);
        // Macros make these names.
        assert_eq!(selected(&packages, "log::postgres::"), ["leat-conformance+"]);
        assert_eq!(selected(&packages, "no_number_is_used_again::sqlite"), ["leat-tests+"]);
    }

    #[test]
    fn the_names_found_in_this_package_are_those_that_its_harness_lists() {
        let harness = std::env::current_exe().unwrap();
        let listing = tools::output(std::process::Command::new(harness).arg("--list")).unwrap();
        let listed = Vec::from_iter(listing.lines().filter_map(|line| line.strip_suffix(": test")));
        let this = workspace().into_iter().find(|package| package.name == "xtask").unwrap();
        let mut found = this.test_names.unwrap();
        found.sort();
        assert_eq!(found, listed);
    }

    #[test]
    fn a_package_with_unknown_names_is_always_selected() {
        let unknown = Package { name: "leat-new".into(), needs_rig: false, test_names: None };
        assert_eq!(selected(&[unknown], "anything"), ["leat-new"]);
    }

    #[test]
    fn a_filter_without_a_match_fails_even_beside_one_with_a_match() {
        let error = filters("ledger:: no_such_test").select(&workspace()).err().unwrap();
        assert!(error.to_string().contains("no test matches `no_such_test`"), "{error}");

        let listing = "shop::opens: test\n\n1 test, 0 benchmarks\n";
        for (line, is_matched) in [
            ("shop:: --skip closes --nocapture", true),
            ("shop:: closes", false),
            ("benchmarks", false),
            ("--exact shop::", false),
            ("shop::opens --exact", true),
        ] {
            assert_eq!(filters(line).check_listing(listing).is_ok(), is_matched, "{line}");
        }
    }
}
