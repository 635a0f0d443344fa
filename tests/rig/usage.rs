//! What this process and its jails hold.

/// Open descriptors, threads, and processes below this one.
pub fn held() -> [usize; 3] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    [count("/proc/self/fd"), count("/proc/self/task"), below(std::process::id()).len()]
}

fn below(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.map(|thread| std::fs::read_to_string(thread.path().join("children")));
    let lists: Vec<String> = lists.flatten().collect();
    let children =
        lists.iter().flat_map(|list| list.split_whitespace()).map(|pid| pid.parse().unwrap());
    children.flat_map(|child| below(child).into_iter().chain([child])).collect()
}

/// KiB of heap and stacks, here and in the jail's init.
pub fn memory() -> u64 {
    let of = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    below(std::process::id()).into_iter().chain([std::process::id()]).map(of).sum()
}
