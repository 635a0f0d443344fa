//! One process starts jail after jail, as an agent that runs for days does.

use std::time::{Duration, Instant};

use crate::rig::{Finish, Project};
use crate::{Slack, a_project_for_each_backend, stays_flat};

pub fn run(each_round: u32, round: Duration) {
    let projects = a_project_for_each_backend();
    let files = |project: &Project| project.unjailed("find ~ | wc -l").ok().to_owned();
    let (mut launched, mut warm_files) = (0, None);
    stays_flat("launches", Slack { descriptors: 0, kib: 1024 }, || {
        let (start, each) = (Instant::now(), each_round.div_ceil(projects.len() as u32));
        std::thread::scope(|scope| {
            for project in &projects {
                scope.spawn(move || {
                    for number in 0..each {
                        std::thread::sleep((round * number / each).saturating_sub(start.elapsed()));
                        launch(project, number);
                    }
                });
            }
        });
        launched += each as usize * projects.len();
        // The last of a round may have been killed, and the next launch tidies up after that.
        projects.iter().for_each(|project| _ = project.jailed("true").ok());
        let files: Vec<_> = projects.iter().map(files).collect();
        assert_eq!(warm_files.get_or_insert_with(|| files.clone()), &files, "files pile up");
        format!("{launched} jails")
    });
}

fn launch(project: &Project, number: u32) {
    let word = &number.to_string();
    if number.is_multiple_of(10) {
        return assert_eq!(project.run(&["echo", word]).outcome().ok(), word);
    }
    let jail = project.builder().start().unwrap();
    let mut command = jail.command("sh");
    let echo = format!("echo {word}");
    match number % 100 {
        1 => command.args(["-c", &echo]).pty(24, 80),
        2 => command
            .args(["-c", &format!("curl -fso /dev/null http://allowed.test/small && {echo}")]),
        3..=6 => command.args(["-c", &format!("sleep 600 & {echo}")]),
        // The jail is dropped with its command still running.
        7..=9 => return drop(command.args(["-c", "sleep 600"]).spawn().unwrap()),
        _ => command.args(["-c", &echo]),
    };
    assert_eq!(String::from_utf8(command.output().unwrap().stdout).unwrap().trim(), word);
}
