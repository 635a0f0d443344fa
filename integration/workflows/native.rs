//! Compilers, debuggers and the shell's own plumbing.

use super::{on_host, work};
use crate::rig::Project;

crate::on_every_backend!(
    make_and_gcc,
    cmake_ninja_and_ctest,
    address_and_leak_sanitizers,
    gdb_runs_and_attaches,
    strace_follows_children,
    archives_keep_their_metadata,
    shell_plumbing,
    orphans_are_reaped,
    words_in_the_output_are_not_taken_for_a_refusal,
);

const ANSWER: &str = "#include <stdio.h>\n#include <unistd.h>\nint answer(int half) { return 2 * half; }
int main(int count, char **words) { printf(\"%d\\n\", answer(21)); fflush(0); if (count > 1) pause(); }";

fn make_and_gcc(project: &Project) {
    project.write("main.cc", "#include <cstdio>\nextern \"C\" int twice(int);\nint main() { printf(\"%d\", twice(21)); }");
    project.write("twice.c", "int twice(int n) { return 2 * n; }");
    project.write(
        "Makefile",
        "app: main.o libtwice.so\n\tg++ -flto=jobserver -o $@ $^ -Wl,-rpath,'$$ORIGIN'\n\
         libtwice.so: twice.c\n\tgcc -shared -fPIC -o $@ $<\n",
    );
    assert_eq!(work(project, "make -sj4 CXXFLAGS=-flto; ./app"), "42");
    assert_eq!(on_host(project, "make -q; ./app"), "42");
}

fn cmake_ninja_and_ctest(project: &Project) {
    project.write("answer.c", ANSWER);
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(answer C)\nadd_executable(answer answer.c)
        enable_testing()\nadd_test(runs answer)\ninstall(TARGETS answer)",
    );
    let script = "(cmake -GNinja -Bbuild --install-prefix ~/.local; ninja -Cbuild install; ninja -Cbuild test) >&2";
    assert_eq!(work(project, &format!("{script}; ~/.local/bin/answer")), "42");
}

/// The leak checker stops the program with ptrace, and reads its threads from /proc.
fn address_and_leak_sanitizers(project: &Project) {
    project.write(
        "leak.c",
        "#include <stdlib.h>\nint main(void) { for (int n = 0; n < 9; n++) malloc(7); }",
    );
    let report = work(project, "gcc -w -g -fsanitize=address leak.c; ! setarch -R ./a.out 2>&1");
    assert!(report.contains("detected memory leaks") && report.contains("leak.c:2"), "{report}");
}

fn gdb_runs_and_attaches(project: &Project) {
    project.write("answer.c", ANSWER);
    let stopped = work(
        project,
        "gcc -g answer.c; gdb -batch -ex 'break answer' -ex run -ex 'set var half = 50' -ex continue ./a.out 2>&1",
    );
    assert!(stopped.contains("answer (half=21)") && stopped.contains("\n100\n"), "{stopped}");
    assert!(!stopped.contains("warning"), "{stopped}");
    // Where Yama is on, only an ancestor may attach, so the shell becomes the debugger.
    let attached = work(
        project,
        "read -r < <(exec ./a.out wait); exec gdb -batch -ex backtrace -ex kill -p $!",
    );
    assert!(attached.contains(" in main (count=2"), "{attached}");
}

fn strace_follows_children(project: &Project) {
    let trace = work(
        project,
        "strace -fe connect,mkdir sh -c 'mkdir made; curl -s http://allowed.test/small' 2>&1",
    );
    assert!(["mkdir(\"made\"", "connect(", "ok\n"].iter().all(|it| trace.contains(it)), "{trace}");
}

fn archives_keep_their_metadata(project: &Project) {
    work(
        project,
        "mkdir -p from/empty; cd from; echo text >file; chmod 750 file; touch -d @1000 file; ln file hard; ln -s file soft; mkfifo pipe
        cd ..; there=$(mktemp -d); tar -cz from | tar -C $there -xpz; rsync -aH $there/from/ synced; cp -a synced $there/copy; mv $there/copy moved",
    );
    let list =
        |folder| on_host(project, &format!("cd {folder}; stat -c '%N %A %h' *; stat -c %Y file"));
    assert_eq!([list("synced"), list("moved")], [list("from"), list("from")]);
}

fn shell_plumbing(project: &Project) {
    let script = "diff <(seq 3) <(printf '1\\n2\\n3\\n'); echo out >/dev/stdout; cat /dev/stdin <<<here
        seq 50000 | sort -S 64k -rn | sed -n 1p; seq 4 | xargs -P4 -I{} flock lock sh -c 'echo >>lines'; wc -l <lines; rm lines
        timeout 0.1 sleep 9 || echo $?; sleep 60 & until pkill -P $$ sleep; do :; done; wait $! || echo $?
        script -qec 'test -t 0 && echo terminal >/dev/tty' /dev/null; whoami; nproc; date -d @0 +%Z; df . >/dev/null; ps -o comm= $$";
    assert_eq!(work(project, script), on_host(project, script));
}

/// A zombie would still take the signal.
fn orphans_are_reaped(project: &Project) {
    let script = "orphan=$(sh -c 'sleep 0.1 & echo $!'); while kill -0 $orphan; do sleep 0.02; done; echo gone";
    assert_eq!(work(project, script), "gone");
}

fn words_in_the_output_are_not_taken_for_a_refusal(project: &Project) {
    let words = "sandbox: Operation not permitted, Permission denied, Read-only file system";
    let outcome = project.jailed(&format!("echo {words} >&2; exit 1"));
    assert_eq!(outcome.exits(1).stderr.trim(), words);
}
