//! Language runtimes that use sockets, semaphores and shared memory to talk to themselves.

use super::work;
use crate::rig::Project;

crate::on_every_backend!(
    pytest_with_multiprocessing,
    python_asyncio,
    node_workers_and_watchers,
    java_tools
);

fn pytest_with_multiprocessing(project: &Project) {
    project.copy_in("integration/workflows/test_processes.py");
    let report = work(project, "python3 -m pytest -q -n 2 -W error");
    assert!(report.contains("9 passed"), "{report}");
}

fn python_asyncio(project: &Project) {
    project.copy_in("integration/workflows/event_loop.py");
    assert_eq!(work(project, "python3 event_loop.py"), "UNIX\nTCP\nchild\nthread");
}

fn node_workers_and_watchers(project: &Project) {
    project.copy_in("integration/workflows/workers.test.mjs");
    let report = work(project, "node --test --test-reporter tap");
    assert!(report.contains("# pass 4"), "{report}");
}

/// JShell talks to a second JVM over loopback.
fn java_tools(project: &Project) {
    project.write(
        "session.jsh",
        "var file = Files.writeString(Files.createTempFile(\"a\", \"b\"), \"temp\");
        Files.copy(file, Path.of(System.getProperty(\"user.home\"), \"kept\"));
        System.out.println(Files.readString(file) + \" \" + InetAddress.getLocalHost().getHostName().isEmpty());\n/exit\n",
    );
    assert_eq!(
        work(project, "jshell -J-XX:TieredStopAtLevel=1 session.jsh; cat ~/kept"),
        "temp false\ntemp"
    );
}
