//! Many commands and many jails leave nothing behind. It is alone in its process, which it counts.

mod rig;

use rig::usage::{held, memory};
use rig::{Project, eventually};
use vis_jail::{Backend, Jail};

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
