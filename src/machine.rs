//! What this machine offers.

/// The memory that the machine has, or that this process's cgroup allows if that is less.
pub fn available_memory() -> u64 {
    // SAFETY: sysconf takes no pointers.
    let physical = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit_files = cgroups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("/sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limit_files.flat_map(|(root, group, file)| {
        let groups = std::path::Path::new(group).ancestors();
        groups.filter_map(move |group| {
            std::fs::read_to_string(format!("{root}{}/{file}", group.display())).ok()?.trim().parse().ok()
        })
    });
    limits.fold(physical, u64::min)
}
