//! The node's memory budget: `--memory`, or a share of what its cgroup allows.

use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use leat_app::DEFAULT_MEMORY_BYTES;

/// Half of this is room for the largest event.
const BUDGET_MIN: usize = 32 << 20;
/// Version 1 of cgroups writes "no limit" as a number near `i64::MAX`.
const NO_LIMIT_FROM: usize = usize::MAX / 4;

pub fn parse_budget(text: &str) -> Result<usize> {
    let size: ByteSize = text.trim().parse().map_err(|_| anyhow!("give a size, such as 512MiB or 4GiB"))?;
    let bytes = usize::try_from(size.as_u64())?;
    ensure!(bytes >= BUDGET_MIN, "it must be at least 32MiB; a number without a unit counts bytes");
    Ok(bytes)
}

/// A quarter of the cgroup's limit is left for what takes no lease: the program, connections and the allocator.
pub fn default_budget() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(&groups, |path| fs::read_to_string(path).ok());
    limit.map_or(DEFAULT_MEMORY_BYTES, |limit| (limit / 4 * 3).max(BUDGET_MIN))
}

/// The lowest limit on the process's cgroup and those above it. `groups` is the text of `/proc/self/cgroup`.
fn cgroup_limit(groups: &str, read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let mut limits = Vec::new();
    for line in groups.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (Some(controllers), Some(group)) = (fields.next(), fields.next()) else { continue };
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = read(&Path::new(mount).join(group).join(file));
            limits.extend(text.and_then(|text| text.trim().parse::<usize>().ok()));
        }
    }
    limits.into_iter().filter(|&limit| limit < NO_LIMIT_FROM).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<usize> {
        let find = |path: &Path| files.iter().find(|(name, _)| Path::new(name) == path);
        cgroup_limit(groups, |path| find(path).map(|(_, text)| format!("{text}\n")))
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let files = [("/sys/fs/cgroup/a/b/memory.max", "max"), ("/sys/fs/cgroup/a/memory.max", "4096")];
        assert_eq!(limit("0::/a/b\n", &files), Some(4096));
        assert_eq!(limit("0::/other\n", &files), None);
        assert_eq!(limit("0::/\n", &[("/sys/fs/cgroup/memory.max", "8192")]), Some(8192));
    }

    #[test]
    fn a_container_on_version_1_sees_its_limit_at_the_root() {
        let (groups, file) =
            ("5:cpu:/x\n4:memory:/docker/x\n", "/sys/fs/cgroup/memory/memory.limit_in_bytes");
        assert_eq!(limit(groups, &[(file, "4096")]), Some(4096));
        assert_eq!(limit(groups, &[(file, "9223372036854771712")]), None);
    }

    #[test]
    fn a_budget_has_a_unit_and_a_minimum() {
        for text in ["512MiB", "512Mi", "0.5 GiB", "536870912"] {
            assert_eq!(parse_budget(text).unwrap(), 512 << 20, "{text}");
        }
        for text in ["", "512", "much", "-1GiB", "31MiB"] {
            assert!(parse_budget(text).is_err(), "{text}");
        }
    }
}
