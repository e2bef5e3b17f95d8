//! Checks that dependencies point inwards. Those of tests are free.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::tools;

const CORE: &[&str] = &["leat-domain", "leat-app"];

/// Every package of the workspace, and the others that it may use.
const PACKAGES: &[(&str, &[&str])] = &[
    ("leat-domain", &[]),
    ("leat-app", &["leat-domain"]),
    ("leat-sql", CORE),
    ("leat-postgres", &["leat-domain", "leat-app", "leat-sql"]),
    ("leat-sqlite", &["leat-domain", "leat-app", "leat-sql"]),
    ("leat-script", CORE),
    ("leat-crypto", &["leat-domain", "leat-app", "leat-wire"]),
    ("leat-kurrent", &["leat-domain", "leat-app", "leat-wire"]),
    ("leat-telemetry", CORE),
    ("leat-wire", &[]),
    ("leat-native", &["leat-domain", "leat-app", "leat-wire"]),
    ("leat-quic", &["leat-domain", "leat-app", "leat-wire", "leat-native"]),
    ("leat-grpc", &["leat-domain", "leat-app", "leat-wire", "leat-native"]),
    ("leat-client", &["leat-wire"]),
    ("leat-cli", &["leat-client"]),
    (
        "leat",
        &[
            "leat-cli",
            "leat-domain",
            "leat-app",
            "leat-sql",
            "leat-postgres",
            "leat-sqlite",
            "leat-script",
            "leat-crypto",
            "leat-kurrent",
            "leat-telemetry",
            "leat-grpc",
            "leat-quic",
        ],
    ),
    ("leat-testkit", &[]),
    ("leat-conformance", &[]),
    ("leat-tests", &[]),
    ("leat-bench", &[]),
    ("xtask", &["leat-testkit"]),
];

/// Families of outside crates, and the only packages that may know them.
const CONFINED: &[(&str, &[&str])] = &[
    ("sqlx", &["leat-sql", "leat-postgres", "leat-sqlite", "leat-testkit"]),
    ("rquickjs", &["leat-script"]),
    ("tonic", &["leat-wire", "leat-grpc", "leat-kurrent", "leat-client", "leat-bench", "xtask"]),
    ("secp256k1", &["leat-crypto", "leat-bench"]),
    (
        "prost",
        &["leat-wire", "leat-grpc", "leat-native", "leat-quic", "leat-client", "leat-crypto", "leat-bench"],
    ),
    ("axum", &["leat-grpc"]),
];

/// Families that would let the pure rules do I/O or read a clock.
const NOT_IN_DOMAIN: &[&str] =
    &["tokio", "futures", "async", "tracing", "opentelemetry", "chrono", "jiff", "time"];

pub fn check() -> Result<()> {
    let violations = violations(&tools::metadata()?)?;
    ensure!(violations.is_empty(), "against the rules in {}: {}", file!(), violations.join("; "));
    Ok(())
}

fn violations(metadata: &Value) -> Result<Vec<String>> {
    let mut violations = Vec::new();
    for package in metadata["packages"].as_array().context("Cargo lists no packages")? {
        let name = package["name"].as_str().context("a package has no name")?;
        let Some((_, inner)) = PACKAGES.iter().find(|(known, _)| *known == name) else {
            violations.push(format!("{name} has no place among the layers"));
            continue;
        };
        for dependency in package["dependencies"].as_array().context("Cargo lists no dependencies")? {
            let used = dependency["name"].as_str().context("a dependency has no name")?;
            let allowed =
                if dependency["path"].is_null() { may_know(name, used) } else { inner.contains(&used) };
            if !allowed && dependency["kind"] != "dev" {
                violations.push(format!("{name} depends on {used}"));
            }
        }
    }
    Ok(violations)
}

fn may_know(package: &str, outside_crate: &str) -> bool {
    let family = outside_crate.split('-').next().unwrap_or(outside_crate);
    match CONFINED.iter().find(|(confined, _)| *confined == family) {
        Some((_, users)) => users.contains(&package),
        None => package != "leat-domain" || !NOT_IN_DOMAIN.contains(&family),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What the check finds once `package` of the real workspace has one more dependency.
    fn violations_with(package: &str, dependency: Value) -> Vec<String> {
        let mut metadata = tools::metadata().unwrap();
        let mut packages = metadata["packages"].as_array_mut().unwrap().iter_mut();
        let package = packages.find(|candidate| candidate["name"] == package).unwrap();
        package["dependencies"].as_array_mut().unwrap().push(dependency);
        violations(&metadata).unwrap()
    }

    #[test]
    fn an_outward_dependency_is_found_unless_it_is_for_tests() {
        let store = |kind: Option<&str>| json!({ "name": "leat-sqlite", "path": "../sqlite", "kind": kind });
        assert_eq!(violations_with("leat-app", store(None)), ["leat-app depends on leat-sqlite"]);
        assert_eq!(violations_with("leat-app", store(Some("dev"))), [""; 0]);
    }

    #[test]
    fn an_outside_crate_is_found_in_the_wrong_layer() {
        for (package, used) in [("leat-domain", "tokio-util"), ("leat-app", "sqlx"), ("leat-sqlite", "tonic")]
        {
            assert_eq!(
                violations_with(package, json!({ "name": used })),
                [format!("{package} depends on {used}")]
            );
        }
    }

    #[test]
    fn a_new_package_must_be_given_a_place() {
        let metadata = json!({ "packages": [{ "name": "leat-new", "dependencies": [] }] });
        assert_eq!(violations(&metadata).unwrap(), ["leat-new has no place among the layers"]);
    }
}
