//! Checks what is under `deploy/` with the programs that will read it.

mod api_server;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::api_server::ApiServer;
use crate::tools;

const PACKAGES: &[&str] = &[
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "kustomize=5.8.1",
    "docker-compose=5.5.1",
];

pub fn check() -> Result<()> {
    monitoring(&tools::promtool()?)?;
    let programs = tools::conda("kubernetes", PACKAGES)?;
    tools::run(
        Command::new(programs.join("docker-compose"))
            .args(["--file", "deploy/compose.yaml", "config", "--quiet"])
            .env("POSTGRES_PASSWORD", "unused"),
    )?;
    let server = ApiServer::start(&programs)?;
    for variant in ["base", "cloudnative-pg"] {
        let directory = format!("deploy/kubernetes/{variant}");
        let rendered = tools::output(Command::new(programs.join("kustomize")).args(["build", &directory]))?;
        admit(&server, variant, &rendered).with_context(|| format!("Kubernetes refuses {directory}"))?;
        eprintln!("Kubernetes accepts {directory} at the restricted level");
    }
    Ok(())
}

fn monitoring(promtool: &Path) -> Result<()> {
    tools::run(Command::new(promtool).args(["test", "rules", "deploy/monitoring/alerts.test.yaml"]))?;

    // promtool parses a query only as a rule.
    let dashboard = fs::read_to_string("deploy/monitoring/dashboard.json")?.replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let panels = dashboard["panels"].as_array().context("the dashboard has no panels")?;
    let queries = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let rule =
        |(number, query): (_, &Value)| json!({ "record": format!("query{number}"), "expr": query["expr"] });
    let rules = tempfile::NamedTempFile::with_prefix("dashboard-")?;
    let group = json!({ "name": "dashboard", "rules": Vec::from_iter(queries.enumerate().map(rule)) });
    fs::write(&rules, json!({ "groups": [group] }).to_string())?;
    tools::run(Command::new(promtool).args(["check", "rules"]).arg(rules.path()))
}

fn admit(server: &ApiServer, namespace: &str, rendered: &str) -> Result<()> {
    let create = |object: &str| server.kubectl(&["--namespace", namespace, "create", "--filename=-"], object);
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    let metadata = json!({ "name": namespace, "labels": labels });
    create(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }).to_string())?;
    // In a whole cluster, a controller makes it.
    server.kubectl(&["--namespace", namespace, "create", "serviceaccount", "default"], "")?;
    // Only the operator knows its own kinds.
    for object in
        rendered.split("\n---\n").filter(|object| !object.starts_with("apiVersion: postgresql.cnpg.io/"))
    {
        eprint!("{}", create(object)?);
    }

    // The level is enforced on pods alone, and no controller is here to make them.
    let deployment =
        server.kubectl(&["--namespace", namespace, "get", "deployment/leat", "--output=json"], "")?;
    let mut pod = serde_json::from_str::<Value>(&deployment)?["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["generateName"]) =
        ("v1".into(), "Pod".into(), "leat".into());
    eprint!("{}", create(&pod.to_string())?);

    pod["spec"]["securityContext"]["runAsNonRoot"] = false.into();
    let is_enforced = create(&pod.to_string()).is_err_and(|error| error.to_string().contains("PodSecurity"));
    ensure!(is_enforced, "the server lets a pod run as root, so its consent proves nothing");
    Ok(())
}
