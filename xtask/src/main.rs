//! Development tasks, run as `cargo xtask TASK`.

mod codegen;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks for Leat")]
enum Task {
    /// Generate crates/proto from the files under proto/
    Codegen {
        /// Change nothing, and fail if the committed code is out of date
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    // Every task names its files from the root of the workspace.
    std::env::set_current_dir(std::path::Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join(".."))?;
    match task {
        Task::Codegen { check: false } => codegen::write(),
        Task::Codegen { check: true } => codegen::check(),
    }
}
