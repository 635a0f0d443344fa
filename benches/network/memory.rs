//! What a sandbox holds in memory beside the command.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::peers::{HOST, Runner};
use crate::rig::Project;
use crate::{hosts, print_row};

const MANY: &str = r#"
import resource, socket, ssl, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (5000, 5000))
context, held = ssl.create_default_context(), []
for _ in range(4000):
    stream = context.wrap_socket(socket.create_connection((sys.argv[1], 443)), server_hostname=sys.argv[1])
    stream.sendall(f"GET /small HTTP/1.1\r\nHost: {sys.argv[1]}\r\n\r\n".encode())
    assert b" 200 " in stream.recv(999)
    held.append(stream)
print("ready", flush=True)
sys.stdin.read()
"#;

pub fn report(project: &Project, runners: &[Runner], wanted: &str) {
    std::fs::File::create(hosts::path("www/huge")).unwrap().set_len(10 << 30).unwrap();
    project.write("many.py", MANY);
    let idle = "echo ready; exec cat";
    let many = format!("exec python3 many.py {HOST}");
    // The reader stalls for a second, and then stays slower than the server.
    let slow = format!(
        "curl -fs https://{HOST}/files/huge | (sleep 1; dd bs=4k status=none | wc -c) | grep -q 10737418240 && {idle}"
    );
    let rows = [
        ("memory when idle (PSS)", false, idle, true),
        ("memory, peak: 4,000 tunnels", false, &many, false),
        ("memory, peak: 4,000 inspected connections", true, &many, false),
        ("memory, peak: 10 GiB, inspected, slow reader", true, &slow, false),
    ];
    for (name, inspect, script, is_idle) in rows.into_iter().filter(|row| row.0.contains(wanted)) {
        let measured = if is_idle { runners } else { &runners[..2] };
        let cells = measured.iter().map(|runner| {
            let kib = (runner.name != "direct")
                .then(|| measure(project, runner, inspect, script, is_idle));
            kib.flatten().map_or("-".into(), |kib| format!("{:.1} MB", kib as f64 * 1024.0 / 1e6))
        });
        print_row(name, cells);
    }
}

/// Waits for the script's first line. Idle memory is that of the whole tree but the command.
fn measure(
    project: &Project,
    runner: &Runner,
    inspect: bool,
    script: &str,
    is_idle: bool,
) -> Option<u64> {
    project.write("work.sh", script);
    let mut command = runner.command(project, inspect)?;
    command.args(["bash", "work.sh"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let ready = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().is_some();
    std::thread::sleep(std::time::Duration::from_millis(300));
    let kib =
        if is_idle { Some(tree_share(child.id())) } else { field(child.id(), "status", "VmHWM:") };
    child.wait().unwrap();
    kib.filter(|_| ready)
}

fn tree_share(pid: u32) -> u64 {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    if read(format!("/proc/{pid}/comm").into()) == "cat\n" {
        return 0;
    }
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads.map(|thread| read(thread.path().join("children"))).collect();
    let below: u64 =
        children.split_whitespace().map(|child| tree_share(child.parse().unwrap())).sum();
    // A process that is not dumpable shows no PSS. Its private memory stands in.
    let own = field(pid, "smaps_rollup", "Pss:").or_else(|| field(pid, "status", "RssAnon:"));
    own.unwrap_or(0) + below
}

fn field(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    value?.parse().ok()
}
