//! Trees to measure on, and medians of commands' times.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::rig::{Project, timing};

/// Ten files to a folder, three folders deep.
pub fn tree(files: usize) -> Project {
    let project = Project::on("namespaces");
    for n in 0..files / 10 {
        let folder = project.path(folder(n));
        fs::create_dir_all(&folder).unwrap();
        (0..10).for_each(|file| {
            fs::write(folder.join(format!("source_{file}.rs")), "text\n").unwrap()
        });
    }
    project.write(".env", "secret");
    rustix::fs::sync();
    project
}

pub fn folder(n: usize) -> String {
    format!("package_{}/module_{}/part_{}", n / 1000, n / 20 % 50, n % 20)
}

pub fn time(mut command: Command) -> Duration {
    timing::time_command(&mut command)
}

/// Medians in milliseconds.
pub fn medians<const N: usize>(rounds: usize, cases: [&dyn Fn() -> Duration; N]) -> [f64; N] {
    let times = timing::medians(rounds, &cases);
    std::array::from_fn(|index| times[index].as_secs_f64() * 1e3)
}

pub fn row(what: &str, time: f64, (base, base_time): (&str, f64)) {
    println!("{what:<44}{time:>9.2} ms {:>6.2} of {base} ({base_time:.2} ms)", time / base_time);
}
