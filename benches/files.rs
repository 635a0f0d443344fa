//! What deny patterns cost: at launch, while files are worked on, and when the host saves one.
//!
//! `cargo bench --bench files` runs all but the tree of a million files. To choose, add `--` and
//! any of `launches`, `work`, `million`, `matches` and `window`.

#[path = "../tests/rig/mod.rs"]
mod rig;
mod timing;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rig::{Finish, Project};
use timing::{folder, medians, row, time, tree};

const ONE_PATTERN: &str = "'**/.env*'";
const FIFTEEN_PATTERNS: &str = "'**/.env*', '**/*.pem', '**/*.key', '**/id_rsa*', '**/*.p12', \
    '**/.npmrc', '**/.netrc', '**/secrets', '**/*.tfstate', '**/credentials*', '**/*.kdbx', \
    '**/.pypirc', '**/*.keystore', '**/.aws', '**/*.{gpg,asc}'";
const SAVES: usize = 200;

fn main() {
    let asked = |word: &str| std::env::args().any(|argument| argument == word);
    if asked("--reader") {
        return read_while_possible();
    }
    let parts = ["launches", "work", "million", "matches", "window"];
    let wanted = |part| asked(part) || part != "million" && !parts.into_iter().any(asked);
    let project = std::cell::LazyCell::new(|| tree(100_000));
    let on_the_tree: [fn(&Project); 4] = [launches, work, growth, many_matches];
    parts
        .into_iter()
        .zip(on_the_tree)
        .filter(|(part, _)| wanted(part))
        .for_each(|(_, run)| run(&project));
    if wanted("window") {
        window();
    }
}

fn deny(project: &Project, patterns: &str) {
    project.global_config(&format!("jail: {{filesystem: {{deny_read: [{patterns}]}}}}"));
}

fn launch(project: &Project, patterns: &str) -> Duration {
    deny(project, patterns);
    // The kernel is still dropping the last launch's watches.
    std::thread::sleep(Duration::from_millis(50));
    time(project.run(&["/bin/true"]))
}

fn first_launch(project: &Project) -> Duration {
    project.unjailed("find ~ -path ~/project -prune -o -name 'index.v1.*' -exec rm {} +").ok();
    launch(project, ONE_PATTERN)
}

fn launches(project: &Project) {
    let ripgrep = || {
        let mut list = project.command("rg");
        list.args(["--files", "-uu"]);
        time(list)
    };
    let [listing, first, repeat, fixed, plain] = medians(
        15,
        [
            &ripgrep,
            &|| first_launch(project),
            &|| launch(project, ONE_PATTERN),
            &|| launch(project, ".env, package_1/key"),
            &|| launch(project, ""),
        ],
    );
    row("100,000 files, first launch", first, ("rg --files", listing));
    row("100,000 files, repeat launch", repeat, ("rg --files", listing));
    row("patterns with no **", fixed, ("no patterns", plain));

    let first_with_fifteen = || {
        first_launch(project);
        launch(project, FIFTEEN_PATTERNS)
    };
    let [first_one, first, repeat, repeat_one] = medians(
        9,
        [
            &|| first_launch(project),
            &first_with_fifteen,
            &|| launch(project, FIFTEEN_PATTERNS),
            &|| launch(project, ONE_PATTERN).min(launch(project, ONE_PATTERN)),
        ],
    );
    row("15 patterns, first launch", first, ("one", first_one));
    row("15 patterns, repeat launch", repeat, ("one", repeat_one));
}

fn growth(small: &Project) {
    let large = tree(1_000_000);
    let [first_small, repeat_small, first, repeat] = medians(
        5,
        [
            &|| first_launch(small),
            &|| launch(small, ONE_PATTERN),
            &|| first_launch(&large),
            &|| launch(&large, ONE_PATTERN),
        ],
    );
    row("1,000,000 files, first launch", first, ("100,000", first_small));
    row("1,000,000 files, repeat launch", repeat, ("100,000", repeat_small));
}

fn many_matches(project: &Project) {
    (0..2000).for_each(|n| drop(project.write(format!("{}/a.secret", folder(n * 5)), "")));
    let cases = ["'**/*.absent'", "'**/*.secret'", "'**/*.secret', '!**/public.secret'"];
    let [none, matches, pinned] = cases.map(|it| medians(9, [&|| launch(project, it)])[0]);
    println!("{:<44}{:>9.2} ms added", "2,000 matches", matches - none);
    println!("{:<44}{:>9.2} ms added", "2,000 matches, in a list with an exception", pinned - none);
}

fn work(project: &Project) {
    deny(project, ONE_PATTERN);
    for (what, script) in [
        ("grep through 100,000 files", "grep -rc text package_*"),
        ("copy and remove 10,000 files", "cp -r package_0 copy && rm -r copy"),
        ("start 1,000 processes", "for n in $(seq 1000); do /bin/true; done"),
    ] {
        // Timed from within, once the watches are set: the launch has rows of its own.
        let script = format!(
            "sleep 0.3; a=$(date +%s%N); ({script}) > /tmp/out-$$; b=$(date +%s%N); rm /tmp/out-$$; echo $((b - a))"
        );
        let timed = |mut shell: Command| {
            Duration::from_nanos(shell.args(["-c", &script]).outcome().ok().parse().unwrap())
        };
        let [outside, inside] =
            medians(7, [&|| timed(project.command("sh")), &|| timed(project.run(&["sh"]))]);
        row(what, inside, ("no jail", outside));
    }
}

/// The host saves a denied file by rename, while a reader in the jail does nothing but try it.
fn window() {
    let project = Project::on("namespaces");
    deny(&project, ONE_PATTERN);
    project.write(".env", "secret");
    fs::copy(std::env::current_exe().unwrap(), project.path("reader")).unwrap();
    let mut reader = project.run(&["./reader", "--reader"]);
    let mut reader = reader.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(reader.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next();
    for _ in 0..SAVES {
        std::thread::sleep(Duration::from_millis(20));
        fs::rename(project.write("draft", "secret"), project.path(".env")).unwrap();
    }
    std::thread::sleep(Duration::from_millis(100));
    project.write("done", "");
    let mut windows: Vec<f64> = lines.map(|line| line.parse().unwrap()).collect();
    assert!(reader.wait().unwrap().success());
    let won = windows.len();
    windows.resize(SAVES.max(won), 0.0);
    windows.sort_by(f64::total_cmp);
    let [median, most, longest] =
        [SAVES / 2, SAVES * 95 / 100, windows.len() - 1].map(|at| windows[at]);
    println!(
        "a saved file stays readable: median {median:.2} ms, 95% {most:.2} ms, longest {longest:.2} ms; \
         a spinning reader won {won} of {SAVES} saves"
    );
}

/// Prints how many milliseconds each spell lasted in which `.env` could be opened.
fn read_while_possible() {
    println!("ready");
    while !fs::exists("done").unwrap() {
        if fs::File::open(".env").is_ok() {
            let began = Instant::now();
            while fs::File::open(".env").is_ok() {}
            println!("{}", began.elapsed().as_secs_f64() * 1e3);
        }
    }
}
