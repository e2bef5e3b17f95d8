//! The server as the files under `deploy/` start it, and as the manual describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;

use serde_json::Value;
use tokio::net::TcpStream;
use tokio::process::Child;

use crate::harness::client::{append, labels, read_stream};
use crate::harness::{Store, eventually, leat, run};
use crate::security::{Authority, exchange};

const DEPLOYMENT: &str = include_str!("../../deploy/kubernetes/base/deployment.yaml");
const POD_MONITOR: &str = include_str!("../../deploy/monitoring/pod-monitor.yaml");
const COMPOSE: &str = include_str!("../../deploy/compose.yaml");
const MANUAL: &str = include_str!("../../docs/configuration.md");

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Keeps on loopback and a free port what a container would serve on all its addresses.
fn on_this_machine(argument: &str, address: SocketAddr) -> String {
    argument.replace("0.0.0.0:", "127.0.0.1:").replace(":2113", &format!(":{}", address.port()))
}

async fn start(arguments: &[String], variables: &BTreeMap<&str, String>, address: SocketAddr) -> Child {
    let mut server = leat().args(arguments).envs(variables).stdout(Stdio::null()).spawn().unwrap();
    eventually("it listens", async || {
        assert_eq!(server.try_wait().unwrap(), None, "it refused {arguments:?}");
        TcpStream::connect(address).await.is_ok()
    })
    .await;
    server
}

#[test]
fn the_kubernetes_manifest_starts_a_server_that_passes_its_probes() {
    run(async {
        let manifest: Value = serde_norway::from_str(DEPLOYMENT).unwrap();
        let pod = &manifest["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let (store, authority, address) = (Store::postgres().await, Authority::new(), free_address());

        // What the kubelet does: mount the secrets, fill the variables, and expand them.
        let root = tempfile::tempdir().unwrap();
        for mount in items(&container["volumeMounts"]) {
            let folder = root.path().join(text(&mount["mountPath"]).trim_start_matches('/'));
            let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            fs::create_dir_all(&folder).unwrap();
            match text(&volume["secret"]["secretName"]) {
                "leat-tls" => drop(authority.issue("127.0.0.1", &folder)),
                "leat-admin" => fs::write(folder.join("password"), "from-the-secret\n").unwrap(),
                other => panic!("the manual makes no secret {other}"),
            }
        }
        let expand = |value: &Value, known: &BTreeMap<&str, String>| {
            let local = on_this_machine(text(value), address);
            let rooted = local.replace("/etc/", &format!("{}/etc/", root.path().display()));
            known.iter().fold(rooted, |text, (name, value)| text.replace(&format!("$({name})"), value))
        };
        let mut variables = BTreeMap::new();
        for variable in items(&container["env"]) {
            let (field, secret) =
                (&variable["valueFrom"]["fieldRef"], &variable["valueFrom"]["secretKeyRef"]);
            let value = match (field["fieldPath"].as_str(), secret["name"].as_str(), secret["key"].as_str()) {
                (Some("status.podIP"), ..) => "127.0.0.1".into(),
                (Some("metadata.name"), ..) => "leat-0".into(),
                (_, Some("leat-database"), Some("uri")) => store.url(),
                _ => expand(&variable["value"], &variables),
            };
            variables.insert(text(&variable["name"]), value);
        }
        let arguments =
            Vec::from_iter(items(&container["args"]).map(|argument| expand(argument, &variables)));
        let _server = start(&arguments, &variables, address).await;

        let get = async |path: &str| {
            exchange(authority.connect(address).await, &format!("GET {path}"), "host: pod", "").await
        };
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let request = &container[probe]["httpGet"];
            let port = items(&container["ports"]).find(|port| port["name"] == request["port"]).unwrap();
            assert!(request["scheme"] == "HTTPS" && port["containerPort"] == 2113, "{probe}");
            assert_eq!(get(text(&request["path"])).await.0, 204, "{probe}");
        }
        let monitor: Value = serde_norway::from_str(POD_MONITOR).unwrap();
        let scrape = &monitor["spec"]["podMetricsEndpoints"][0];
        assert_eq!(monitor["spec"]["selector"], manifest["spec"]["selector"]);
        let port = items(&container["ports"]).find(|port| port["name"] == scrape["port"]).unwrap();
        assert!(scrape["scheme"] == "https" && port["protocol"] == "TCP");
        assert!(get(text(&scrape["path"])).await.1.contains(r#"service_instance_id="leat-0""#));
        // With discovery, the client goes on to the advertised address.
        let ca = authority.path("ca.crt");
        let settings = format!("kurrentdb+discover://admin:from-the-secret@{address}?tlsCaFile={ca}");
        let client = kurrentdb::Client::new(settings.parse().unwrap()).unwrap();
        append(&client, "order-1", 1).await;
        assert_eq!(labels(&read_stream(&client, "order-1").await), ["0@order-1"]);
    });
}

#[test]
fn the_compose_file_starts_a_server() {
    run(async {
        let file: Value = serde_norway::from_str(COMPOSE).unwrap();
        let (service, store, address) = (&file["services"]["leat"], Store::postgres().await, free_address());
        assert!(
            items(&service["ports"]).all(|port| text(port).starts_with("127.0.0.1:")),
            "it has no logins"
        );
        assert!(text(&service["environment"]["LEAT_DB"]).starts_with("postgres://"));

        let arguments =
            Vec::from_iter(items(&service["command"]).map(|word| on_this_machine(text(word), address)));
        let _server = start(&arguments, &[("LEAT_DB", store.url())].into(), address).await;
        let client =
            kurrentdb::Client::new(format!("kurrentdb://{address}?tls=false").parse().unwrap()).unwrap();
        assert_eq!(append(&client, "order-1", 1).await.next_expected_version, 0);
    });
}

#[test]
fn the_manual_has_every_flag_and_variable_of_the_server_and_no_other_flag() {
    fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
        words.filter(|word| word.len() > prefix.len() && word.starts_with(prefix)).collect()
    }
    run(async {
        let help =
            String::from_utf8(leat().args(["serve", "--help"]).output().await.unwrap().stdout).unwrap();
        let rows = String::from_iter(MANUAL.split_inclusive('\n').filter(|line| line.starts_with("| `--")));
        assert_eq!(&words(&help, "--") ^ &words(&rows, "--"), ["--help"].into());
        assert_eq!(&words(&help, "LEAT_") - &words(MANUAL, "LEAT_"), BTreeSet::new());
    });
}
