//! Help, variables, tips and completions.

use super::*;
use crate::harness::run;

const MANUAL: &str = include_str!("../../../docs/cli.md");

/// These pick what is forgotten or given up, which a leftover variable must not do.
const WITHOUT_VARIABLE: &[&str] = &[
    "--to",
    "--all",
    "--before",
    "--only",
    "--position",
    "--max-count",
    "--max-age",
    "--truncate-before",
    "--custom",
    "--status",
    "--stop",
];

#[test]
fn every_flag_has_its_variable_and_is_in_the_manual() {
    let groups =
        "create update list info consume skip park parked replay discard seek pause resume delete".split(' ');
    let indexes = "create list info start stop delete".split(' ');
    let users = "create update list info password disable enable delete".split(' ');
    let commands = ["append", "read", "tail", "bench"].map(String::from).into_iter();
    let commands = commands
        .chain(groups.map(|verb| format!("group {verb}")))
        .chain("list info metadata delete tombstone erase".split(' ').map(|verb| format!("stream {verb}")))
        .chain(["category list", "type list", "node list", "scavenge"].map(String::from))
        .chain(indexes.map(|verb| format!("index {verb}")))
        .chain(
            "try create update list info state enable reset delete"
                .split(' ')
                .map(|verb| format!("projection {verb}")),
        )
        .chain(users.map(|verb| format!("user {verb}")));
    run(async {
        for name in commands {
            let help = Outcome::of(&mut command(&format!("{name} --help"))).await.ok().stdout;
            let flags =
                help.lines().filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next());
            let flags: Vec<_> = flags.map(|flag| format!("--{flag}")).collect();
            assert!(flags.contains(&"--url".into()), "{help}");
            for flag in flags {
                let variable = format!("[env: LEAT_{}", flag[2..].replace('-', "_").to_uppercase());
                assert_ne!(help.contains(&variable), WITHOUT_VARIABLE.contains(&&*flag), "{name} {flag}");
                assert!(MANUAL.contains(&flag), "docs/cli.md lacks {flag}");
            }
        }
    });
}

with_a_server!(a_flag_wins_over_its_variable, a_mistake_gets_a_tip);

async fn a_flag_wins_over_its_variable(leat: &mut Leat) {
    leat.fill("s", 5).await;
    let mut read = leat.command("read s --count 2");
    read.envs([("LEAT_COUNT", "4"), ("LEAT_BACKWARDS", "1")]);
    assert_eq!(Outcome::of(&mut read).await.ok().numbers(), [4, 3]);
}

async fn a_mistake_gets_a_tip(leat: &mut Leat) {
    for (script, tip) in [
        ("leat read $idx-ce-order", "needs single quotes"),
        ("leat group create $all billing", "needs single quotes"),
        ("LEAT_COUNT=many leat read s", "--count comes from LEAT_COUNT"),
        ("LEAT_DATA=1 leat append events.jsonl", "--data comes from LEAT_DATA"),
        ("leat append --stream s --type T --data {a:1}", "it is not JSON"),
        ("leat append --data 1", "--stream"),
        ("leat tail s --from now", "start, end, or"),
    ] {
        assert_eq!(Outcome::of(&mut leat.shell(script)).await.fails(2, &[tip]).stdout, "");
    }
}

#[test]
fn bash_completes_commands_and_values() {
    let script = r#"source <(leat completions bash)
        complete_last() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _leat leat "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"; }
        complete_last leat ser; complete_last leat group con; complete_last leat group create --strategy ord"#;
    run(async {
        assert_eq!(
            Outcome::of(beside_leat("bash").args(["-c", script])).await.rows(),
            ["serve", "consume", "ordered"]
        );
        for shell in ["zsh", "fish"] {
            assert!(
                Outcome::of(&mut command(&format!("completions {shell}")))
                    .await
                    .ok()
                    .stdout
                    .contains("consume")
            );
        }
    });
}
