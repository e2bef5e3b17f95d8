//! The client's examples, as programs.

use std::path::Path;

use tokio::process::Command;

use super::*;

on_both_transports!(every_example_prints_what_it_should);

const EXAMPLES: [(&str, &str); 3] = [
    ("aggregate", "3 withdrawals granted, 10 left\n"),
    ("gateway", "Ada, welcome\nBob, welcome\nAda, you missed this\n"),
    ("workers", "29 orders shipped, 1 parked\n"),
];

async fn every_example_prints_what_it_should(leat: &mut Leat) {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/client/examples");
    // `read_model` never ends, and has a test of its own.
    assert_eq!(sources.read_dir().unwrap().count(), EXAMPLES.len() + 1, "the table must list every example");
    let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
    for (name, expected) in EXAMPLES {
        let mut example = Command::new(built.join(name));
        example.env("LEAT_URL", leat.transport.url(leat.server.address())).kill_on_drop(true);
        let output = example.output().await.expect("`cargo xtask test` builds the examples");
        assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{name}");
    }
}
