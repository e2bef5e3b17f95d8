//! The commands on the README's first screen.

use tempfile::TempDir;

use super::*;
use crate::harness::run;

const README: &str = include_str!("../../../README.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    README.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The binary under test stands in for the one that Cargo builds, and a free port for 2113.
#[test]
fn its_commands_print_what_it_shows() {
    let [start, tour] = blocks("sh").take(2).collect::<Vec<_>>()[..] else {
        panic!("it should have two scripts")
    };
    let folder = TempDir::new().unwrap();
    let built = folder.path().join("target/debug");
    std::fs::create_dir_all(&built).unwrap();
    std::os::unix::fs::symlink(leat().as_std().get_program(), built.join("leat")).unwrap();
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&folder).kill_on_drop(true);
        shell.env_clear().env("PATH", "/usr/bin:/bin");
        shell
    };
    run(async {
        let serve = start.lines().next().unwrap().strip_prefix("cargo run -- ").unwrap();
        let mut serve = shell(&format!("exec target/debug/leat {serve}"));
        let server = Running::start(serve.env("LEAT_LISTEN", "127.0.0.1:0"));
        server.stdout.shows("Connect with").await;
        let address = server.stdout.text().lines().next().unwrap().replace("Leat is listening on ", "");

        let printed = Outcome::of(shell(tour).env("LEAT_URL", format!("quic://{address}"))).await.ok().stdout;
        let (shown, _) = blocks("text").next().unwrap().split_once('…').unwrap();
        assert!(printed.starts_with(shown) && printed.lines().count() == 1, "{printed}");
    });
}
