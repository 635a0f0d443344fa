//! Shells, REPLs and full-screen programs on a real terminal.

use crate::rig::terminal::{PROMPT, Terminal};
use crate::rig::{Project, eventually};
use crate::{on_every_backend, on_namespace_backends};

on_every_backend!(
    bash_has_job_control,
    the_python_and_node_repls_work,
    vim_and_less_work,
    the_command_can_be_suspended_and_resumed,
    a_resize_reaches_the_command,
    the_terminal_is_restored_however_the_command_ends,
    each_stream_is_decided_by_itself,
    a_pager_in_the_pipeline_keeps_the_keyboard,
    a_background_job_waits_for_the_foreground,
    a_command_in_a_script_gets_the_keyboard_when_it_wants_it,
    the_command_cannot_type_into_the_users_terminal,
    closing_the_terminal_ends_the_jail,
    a_terminal_that_is_open_one_way_works_both_ways,
    a_signal_to_the_job_arrives_once,
    a_suspended_job_can_be_ended,
    an_inherited_alarm_reaches_the_command,
);
on_namespace_backends!(a_suspended_jail_stays_guarded, a_signal_from_outside_a_container_arrives);

const INTERRUPT: &str = "\x03";
const END: &str = "\x04";
/// Press it only once dash has gone: a key that stops the child of its `vfork` hangs it, jail or not.
const SUSPEND: &str = "\x1a";

fn bash_has_job_control(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("$vis shell --backend $backend");
    eventually("the shell has the keyboard", || terminal.is_raw());
    terminal.enter("PS1='jail$VIS_JAIL> '").expect("jail1> ");
    terminal.enter("sh -c 'echo sleep$((1)); exec sleep 600'").expect("sleep1");
    terminal.press(SUSPEND).expect("Stopped").expect("jail1> ");
    terminal.enter("bg").expect("&\r\n").expect("jail1> ");
    terminal.enter("kill %1; while jobs %1; do sleep 0.01; done &>/dev/null").expect("jail1> ");
    terminal.enter("sh -c 'echo cat$((1)); exec tr a-z A-Z'").expect("cat1");
    terminal.press(SUSPEND).expect("Stopped").expect("jail1> ").enter("fg").expect("A-Z'\r\n");
    terminal.enter("again").expect("AGAIN").press(INTERRUPT).expect("jail1> ");
    terminal.enter("exit 7").expect_status(7);
}

fn the_python_and_node_repls_work(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("$run python3").expect(">>> ").enter("6 * 7").expect("42").expect(">>> ");
    // Python would miss a signal that came just before one long sleep.
    let wait = "import time; print('wait' + 'ing'); [time.sleep(0.01) for _ in iter(int, 1)]";
    terminal.enter(wait).expect("waiting");
    terminal.press(INTERRUPT).expect("KeyboardInterrupt").expect(">>> ");
    terminal.enter("6 * 9").expect("54").expect(">>> ").press(END).expect_status(0);

    terminal
        .enter("$run node")
        .expect("Welcome")
        .expect("> ")
        .enter("'a'.repeat(5)")
        .expect("aaaaa");
    terminal.enter("process.exit(3)").expect_status(3);
}

fn vim_and_less_work(project: &Project) {
    project.write("notes", (1..=200).map(|n| format!("line {n}\n")).collect::<String>());
    let mut terminal = Terminal::open(project);
    terminal.enter("$run vim.tiny -n -u NONE notes").expect("line 20");
    terminal.press(SUSPEND).expect("Stopped").expect(PROMPT).enter("fg").expect("line 20");
    terminal.press("Otyped\x1b").enter(":wq").expect_status(0);
    assert!(project.read("notes").starts_with("typed\nline 1\n"));

    terminal.enter("$run less notes").expect("line 20").press("G").expect("line 200");
    terminal.press("q").expect_status(0);
    terminal.enter("cat notes | $run less").expect("line 20").press("q").expect_status(0);
}

fn the_command_can_be_suspended_and_resumed(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("$run -c 'echo ready$((1)); exec cat' 2>&1").expect("ready1");
    terminal.press(SUSPEND).expect("Stopped").expect_status(128 + libc::SIGTSTP);
    assert!(!terminal.is_raw());
    terminal.enter("fg");
    eventually("it has the keyboard again", || terminal.is_raw());
    terminal.enter("hello").expect("hello\r\nhello\r\n").press(INTERRUPT).expect_status(130);

    // The key stops the rest of a pipeline too, or the shell would never get its prompt back.
    terminal
        .enter("sleep 600 | $run -c 'stty sane < /dev/tty; echo ready$((2)); exec cat'")
        .expect("ready2");
    terminal.press(SUSPEND).expect("Stopped").expect(PROMPT).enter("kill -KILL %1").expect(PROMPT);
}

fn a_resize_reaches_the_command(project: &Project) {
    project.write(
        "size.py",
        "import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
signal.signal(signal.SIGINT, signal.SIG_DFL)
while True:
    print(*reversed(os.get_terminal_size()))
    signal.sigwait([signal.SIGWINCH])",
    );
    let mut terminal = Terminal::open(project);
    terminal.enter("$run python3 size.py").expect("24 80").resize(50, 132).expect("50 132");
    terminal.press(SUSPEND).expect("Stopped").expect(PROMPT).resize(30, 100);
    terminal.enter("fg").expect("30 100").press(INTERRUPT).expect_status(130);
}

fn the_terminal_is_restored_however_the_command_ends(project: &Project) {
    let mut terminal = Terminal::open(project);
    // The outer script keeps bash from putting the modes back itself.
    for end in ["exit 1", "kill -KILL $$", "kill -SEGV $$"] {
        project.write("inner", format!("stty raw -echo; {end}"));
        terminal.enter("sh -c 'a=$(stty -g); $run sh inner; [ $a = $(stty -g) ]'").expect_status(0);
    }
    for signal in ["TERM", "KILL"] {
        project.write(
            "outer",
            "$run -c 'stty raw; echo ready$((1)); sleep 600' < /dev/tty & echo $! > pid; sleep 600",
        );
        terminal.enter("sh outer").expect("ready1");
        assert!(terminal.is_raw());
        project.unjailed(&format!("kill -{signal} $(cat pid)")).ok();
        eventually("the modes are back", || !terminal.is_raw());
        terminal.press(INTERRUPT).expect(PROMPT);
    }
}

fn each_stream_is_decided_by_itself(project: &Project) {
    project
        .write("which", "for n in 0 1 2; do [ -t $n ] && a=${a}T || a=${a}-; done; echo \"<$a>\"");
    let mut terminal = Terminal::open(project);
    terminal.enter("$run sh which").expect("<TTT>\r\n").expect(PROMPT);
    terminal.enter("echo | $run sh which").expect("<-TT>\r\n").expect(PROMPT);
    terminal.enter("$run sh which 2> /dev/null").expect("<TT->\r\n").expect(PROMPT);
    terminal.enter("$run sh which > out").expect_status(0);
    assert_eq!(project.read("out"), "<T-T>\n");
    // Every last byte is shown before the launcher exits.
    terminal.enter("$run seq 50000").expect("\n49999\r\n50000\r\n").expect_status(0);
}

fn a_pager_in_the_pipeline_keeps_the_keyboard(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("$run seq 100000000 | less").expect("\n23\r\n").press(" ").expect("46\r\n");
    terminal.press("q").expect_status(0);
}

fn a_background_job_waits_for_the_foreground(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("set -b; $run -c 'echo ready$((1)); read -r line; echo got $line' &");
    terminal.expect("ready1").expect("Stopped").enter("fg");
    eventually("it has the keyboard", || terminal.is_raw());
    terminal.enter("this").expect("got this").expect_status(0);
}

fn a_command_in_a_script_gets_the_keyboard_when_it_wants_it(project: &Project) {
    let mut terminal = Terminal::open(project);
    project.write("reads", "$run -c 'echo ready$((1)); read -r line; echo got $line'; :");
    terminal.enter("sh reads").expect("ready1").enter("this").expect("got this").expect_status(0);

    project
        .write("waits", "$run bash -c 'echo ready$((2)); read -t 600 -r line; echo got $line'; :");
    terminal.enter("sh waits").expect("ready2").enter("that").expect("got that").expect_status(0);

    project.write("sleeps", "$run -c 'echo ready$((3)); exec sleep 600'; :");
    terminal.enter("sh sleeps").expect("ready3").press(INTERRUPT).expect_status(130);
}

fn the_command_cannot_type_into_the_users_terminal(project: &Project) {
    project.write(
        "type.py",
        "import fcntl, os, termios
print('device', os.fstat(0).st_dev, os.fstat(0).st_rdev, 'end')
try: fcntl.ioctl(0, termios.TIOCSTI, b'#')
except OSError as error: print('errno', error.errno)",
    );
    let mut terminal = Terminal::open(project);
    let inside = terminal.enter("$run python3 type.py").expect("device").until("end");
    terminal.expect("errno 1\r\n").expect_status(0);
    let outside = terminal.enter("python3 type.py").expect("device").until("end");
    assert_ne!(inside, outside);
    // A kernel that has the call switched off answers with another error.
    assert!(!terminal.until(PROMPT).contains("errno 1\r\n"));
}

fn closing_the_terminal_ends_the_jail(project: &Project) {
    let mut terminal = Terminal::open(project);
    let marker = project.outside.to_str().unwrap();
    terminal.enter(&format!("$run -c 'echo ready$((1)); sleep 600; : {marker}'")).expect("ready1");
    let is_running =
        || project.command("pgrep").args(["-f", marker]).output().unwrap().status.success();
    assert!(is_running());
    drop(terminal);
    eventually("the jail has ended", || !is_running());
}

fn a_suspended_jail_stays_guarded(project: &Project) {
    project.unjailed("git init -q .").ok();
    project.write("plant", "setsid sh -c 'touch away; until [ -e go ]; do sleep 0.01; done
        echo /elsewhere > .git/commondir; touch planted; sleep 600' & until [ -e away ]; do :; done; kill -TSTP $$");
    let mut terminal = Terminal::open(project);
    terminal.enter("$run sh plant").expect("Stopped");
    project.write("go", "");
    eventually("the redirect has been planted", || project.path("planted").exists());
    eventually("it has been moved aside", || !project.path(".git/commondir").exists());
}

fn a_terminal_that_is_open_one_way_works_both_ways(project: &Project) {
    project.write("asks", "echo ready$((1)) > /dev/tty; read -r it < /dev/tty; echo $it > got");
    let mut terminal = Terminal::open(project);
    let one_way = ["> /dev/tty", "> /dev/tty 2>&1", "< /dev/tty > /dev/null 2>&1"];
    for (round, streams) in one_way.into_iter().enumerate() {
        terminal.enter(&format!("$run sh asks < /dev/null {streams}")).expect("ready1");
        terminal.enter(&round.to_string()).expect_status(0);
        assert_eq!(project.read("got"), format!("{round}\n"));
    }
}

fn a_signal_to_the_job_arrives_once(project: &Project) {
    project.write(
        "count.py",
        "import signal
wanted = [signal.SIGUSR1, signal.SIGUSR2]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print('ready', flush=True)
while True: print(f'<{signal.sigwait(wanted).name}>', flush=True)",
    );
    let mut terminal = Terminal::open(project);
    terminal.enter("sh -c 'echo $$ > pid; exec $run python3 count.py'").expect("ready");
    let signal = |order: &str| _ = project.unjailed(&format!("p=$(cat pid); {order}")).ok();
    // Copies that come close together merge, so one round could miss a second copy.
    for _ in 0..20 {
        signal("kill -USR1 -$p");
        terminal.expect("<SIGUSR1>");
        signal("kill -USR2 $p");
        assert_eq!(terminal.until("<SIGUSR2>").trim(), "");
    }
    signal("kill -TERM -$p");
    terminal.expect_status(128 + libc::SIGTERM);
}

fn a_suspended_job_can_be_ended(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("set -b; $run -c 'echo ready$((1)); exec cat'").expect("ready1");
    terminal.press(SUSPEND).expect("Stopped").expect(PROMPT).enter("kill %1").expect("Terminated");
}

fn an_inherited_alarm_reaches_the_command(project: &Project) {
    // If it comes before the command has started, it ends the launcher in the same way.
    let mut terminal = Terminal::open(project);
    terminal.enter("perl -e 'alarm 1; exec @ARGV' $run sleep 600");
    terminal.expect_status(128 + libc::SIGALRM);
}

fn a_signal_from_outside_a_container_arrives(project: &Project) {
    project.write("waits", "trap 'exit 7' TERM; echo ready$((1)); sleep 600 & wait");
    let container = "unshare --map-current-user --pid --fork --mount-proc";
    let mut terminal = Terminal::open(project);
    terminal.enter(&format!("sh -c 'echo $$ > pid; exec {container} $run sh waits'"));
    terminal.expect("ready1");
    project.unjailed("kill -TERM $(pgrep -P $(cat pid))").ok();
    terminal.expect_status(7);
}
