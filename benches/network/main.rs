//! Throughput as a ratio to no jail, and the launcher's memory: `cargo bench --bench network [ROW]`.

#[path = "../../tests/rig/hosts.rs"]
mod hosts;
mod memory;
mod peers;
#[path = "../../tests/rig/mod.rs"]
mod rig;

use peers::{HOST, Runner};
use rig::{Finish, Project};

const ROUNDS: usize = 5;
const DOWNLOAD_MIB: u64 = 512;
const REQUESTS: u64 = 3000;
const CONNECTIONS: u64 = 300;

#[derive(Clone, Copy)]
enum Work {
    Download,
    Upload,
    KeptRequests,
    NewConnections,
}

struct Row {
    name: &'static str,
    work: Work,
    scheme: &'static str,
    inspect: bool,
    /// For curl.
    flags: &'static str,
}

fn rows() -> Vec<Row> {
    use Work::{Download, KeptRequests, NewConnections, Upload};
    let (http1, http2, direct) = ("--http1.1", "--http2", "--http1.1 --noproxy \\*");
    let parallel = "--http1.1 --no-progress-meter -Z --parallel-max 100 --parallel-immediate";
    let rows = [
        ("HTTPS download, tunnelled", Download, "https", false, http1),
        ("HTTPS keep-alive requests, tunnelled", KeptRequests, "https", false, http1),
        ("plain HTTP download", Download, "http", false, http1),
        ("plain HTTP keep-alive requests", KeptRequests, "http", false, http1),
        ("HTTPS download, inspected", Download, "https", true, http1),
        ("HTTPS keep-alive requests, inspected", KeptRequests, "https", true, http1),
        ("HTTP/2 download, inspected", Download, "https", true, http2),
        ("HTTP/2 requests, inspected", KeptRequests, "https", true, http2),
        ("HTTPS download, ignoring the proxy", Download, "https", false, direct),
        ("HTTPS upload, tunnelled", Upload, "https", false, "--http1.1 -H Expect: -T upload"),
        ("100 parallel clients, tunnelled", KeptRequests, "https", false, parallel),
        ("100 parallel clients, plain HTTP", KeptRequests, "http", false, parallel),
        ("new HTTPS connections, tunnelled", NewConnections, "https", false, http1),
        ("new HTTPS connections, ignoring the proxy", NewConnections, "https", false, direct),
    ];
    rows.map(|(name, work, scheme, inspect, flags)| Row { name, work, scheme, inspect, flags })
        .into()
}

impl Row {
    /// The work done each second, timed by the shell inside, so that the launch does not count.
    fn rate(&self, runner: &Runner, project: &Project) -> Option<f64> {
        let (amount, page) = match self.work {
            Work::Download => (DOWNLOAD_MIB, "files/download".into()),
            Work::Upload => (DOWNLOAD_MIB, "small".into()),
            Work::KeptRequests => (REQUESTS, format!("small?[1-{REQUESTS}]")),
            Work::NewConnections => (CONNECTIONS, format!("small?[1-{CONNECTIONS}]")),
        };
        let close =
            if matches!(self.work, Work::NewConnections) { "-H Connection:close" } else { "" };
        let Self { flags, scheme, .. } = self;
        // With the whole system bundle, curl would spend its time reading certificates.
        let roots = if self.inspect { "" } else { "--cacert ca.pem" };
        let script = format!(
            "start=$EPOCHREALTIME
            timeout 10 curl -fs --fail-early {flags} {close} {roots} '{scheme}://{HOST}/{page}' >/dev/null &&
            echo $start $EPOCHREALTIME"
        );
        project.write("work.sh", script);
        let outcome = runner.command(project, self.inspect)?.args(["bash", "work.sh"]).outcome();
        let (start, end) = outcome.stdout.trim().split_once(' ')?;
        Some(amount as f64 / (end.parse::<f64>().ok()? - start.parse::<f64>().ok()?))
    }

    /// Runners take turns, so that the machine's changing load falls on all of them alike.
    fn measure(&self, runners: &[Runner], project: &Project) -> Vec<String> {
        let mut rounds: Vec<Vec<Option<f64>>> = Vec::new();
        for _ in 0..ROUNDS {
            let failed_before = |at: usize| rounds.last().is_some_and(|last| last[at].is_none());
            let rate =
                |(at, runner)| if failed_before(at) { None } else { self.rate(runner, project) };
            rounds.push(runners.iter().enumerate().map(rate).collect());
        }
        let median = |of: &dyn Fn(&[Option<f64>]) -> Option<f64>| {
            let mut values = rounds.iter().map(|round| of(round)).collect::<Option<Vec<_>>>()?;
            values.sort_by(f64::total_cmp);
            Some(values[ROUNDS / 2])
        };
        let direct = median(&|round| round[0]).expect("the work succeeds with no jail");
        let unit = if matches!(self.work, Work::Download | Work::Upload) { " MiB/s" } else { "/s" };
        let ratios = (1..runners.len()).map(|at| median(&|round| Some(round[at]? / round[0]?)));
        let ratios = ratios.map(|ratio| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}")));
        [format!("{direct:.0}{unit}")].into_iter().chain(ratios).collect()
    }
}

fn print_row(name: &str, cells: impl IntoIterator<Item = impl std::fmt::Display>) {
    println!(
        "{name:<46}{}",
        cells.into_iter().map(|cell| format!("{cell:>12}")).collect::<String>()
    );
}

fn main() {
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let (project, runners) = (Project::new(), peers::runners());
    std::fs::copy(hosts::path("ca.pem"), project.path("ca.pem")).unwrap();
    std::fs::write(hosts::path("www/download"), vec![7; (DOWNLOAD_MIB << 20) as usize]).unwrap();
    std::fs::File::create(project.path("upload")).unwrap().set_len(DOWNLOAD_MIB << 20).unwrap();

    print_row(
        "ratio to direct (-: failed, or over 10 s)",
        runners.iter().map(|runner| runner.name),
    );
    for row in rows().iter().filter(|row| row.name.contains(&wanted)) {
        print_row(row.name, row.measure(&runners, &project));
    }
    memory::report(&project, &runners, &wanted);
}
