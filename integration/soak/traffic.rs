//! A jail on each backend, whose client and server misbehave between requests that must succeed.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use vis_jail::Stdio;

use crate::hosts::Server;
use crate::{Slack, a_project_for_each_backend, stays_flat};

/// The most that a jail keeps for later: upstream connections, and both ends of its pipes.
const POOLED: usize = 64 + 2 * 8;

/// The proxy may take this long to tell that a client has left.
const SETTLING: Duration = Duration::from_secs(13);

pub fn run(round: Duration) {
    let server = Server::start("python3 $RIG/../../integration/soak/server.py");
    let projects = a_project_for_each_backend();
    let start = |project: &crate::rig::Project| {
        project.copy_in("integration/soak/client.py");
        project.global_config(
            "jail: {network: {allowed_domains: [allowed.test, api.test], rules: [{host: api.test, access: ro}]}}",
        );
        let mut client = project.builder().start().unwrap().command("python3");
        client.args(["client.py", &server.port.to_string()]);
        client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut clients: Vec<_> = projects.iter().map(start).collect();
    // The pools fill and empty by chance, and each connection in them has its buffers.
    let slack = Slack { descriptors: POOLED * projects.len(), kib: 4096 };
    stays_flat("traffic", slack, || {
        for client in &mut clients {
            writeln!(client.stdin.as_mut().unwrap(), "{}", round.as_secs_f64()).unwrap();
        }
        let counts = clients.iter_mut().map(|client| {
            let line = BufReader::new(client.stdout.as_mut().unwrap()).lines().next();
            line.expect("the client has failed").unwrap().parse::<u64>().unwrap()
        });
        let connections: u64 = counts.sum();
        std::thread::sleep(SETTLING);
        format!("{connections} connections")
    });
}
