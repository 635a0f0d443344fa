//! Many commands and many jails leave nothing behind. It is alone in its process, which it counts.

mod rig;

use rig::{Project, eventually};
use vis_jail::{Backend, Jail};

/// Open descriptors, threads, and processes below this one.
fn held() -> [usize; 3] {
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
fn memory() -> u64 {
    let of = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    below(std::process::id()).into_iter().chain([std::process::id()]).map(of).sum()
}

fn on_16_threads(each: usize, work: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let work = &work;
            scope.spawn(move || (0..each).for_each(|round| work(thread * each + round)));
        }
    });
}

fn echo(jail: &Jail, number: usize) {
    let mut command = jail.command("printenv");
    command.arg("NUMBER").env("NUMBER", number.to_string());
    if number.is_multiple_of(50) {
        command.pty(24, 80);
    }
    assert_eq!(
        String::from_utf8(command.output().unwrap().stdout).unwrap().trim(),
        number.to_string()
    );
}

#[test]
fn ten_thousand_commands_from_sixteen_threads_leak_nothing() {
    let at_first = held();
    for backend in Backend::ALL.iter().filter(|backend| backend.is_native()) {
        let project = Project::on(backend.name());
        let jail = project.builder().start().unwrap();
        on_16_threads(50, |number| echo(&jail, number));
        let (warm, warm_memory) = (held(), memory());
        let each = if *backend == Backend::ALL[0] { 625 } else { 125 };
        on_16_threads(each, |number| echo(&jail, number));
        eventually("the jail is as it was", || {
            held().iter().zip(warm).all(|(now, warm)| *now <= warm)
        });
        assert!(memory() < warm_memory + 1024, "{} KiB, from {warm_memory}", memory());
        drop(jail);

        on_16_threads(4, |number| echo(&project.builder().start().unwrap(), number));
        eventually("everything has been let go of", || held() == at_first);
    }
}
