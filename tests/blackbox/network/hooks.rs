//! An embedder's filter, its answers to questions, and its stream of decisions.

use std::sync::{Arc, Mutex};

use vis_jail::config::Loader;
use vis_jail::egress::{Answer, Filter, Hooks, Request, Response};
use vis_jail::events::Event;
use vis_jail::policy::network::HostPattern;
use vis_jail::{Backend, Jail};

use super::{TUNNELS, network, python};
use crate::hosts;
use crate::rig::{Project, eventually};

crate::on_every_backend!(
    a_filter_refuses_requests_and_responses,
    only_undecided_public_hosts_are_asked_about,
    an_answer_counts_after_its_client_has_left,
    every_decision_is_an_event,
);
crate::on_namespace_backends!(
    a_signal_does_not_fail_a_non_blocking_connect,
    an_interrupted_connect_still_learns_of_its_failure,
);

fn start(project: &Project, keys: &str, hooks: Hooks) -> Jail {
    network(project, keys);
    let variables = [("HOME", project.home.as_os_str()), ("PATH", "/usr/bin".as_ref())];
    let policy = Loader::new().directory(&project.workspace).launcher_variables(variables).load();
    let backend: Backend = project.backend.parse().unwrap();
    Jail::builder(policy.unwrap()).backend(backend).hooks(hooks).start().unwrap()
}

fn curl(jail: &Jail, arguments: &str) -> String {
    String::from_utf8(jail.shell(format!("curl -s {arguments}")).output().unwrap().stdout).unwrap()
}

struct Censor;

impl Filter for Censor {
    fn request(&self, request: &Request) -> Result<(), String> {
        assert!(!request.path.contains("panic"), "the filter is meant to panic here");
        if request.headers.contains_key("x-secret") { Err("it\nleaks".into()) } else { Ok(()) }
    }

    fn response(&self, request: &Request, response: &Response) -> Result<(), String> {
        if response.status.is_redirection() {
            Err(format!("{} moved", request.path))
        } else {
            Ok(())
        }
    }
}

fn a_filter_refuses_requests_and_responses(project: &Project) {
    let hooks = Hooks::default().filter([HostPattern::parse("api.test").unwrap()], Censor);
    let jail = start(project, "exclude_domains: [pinned.api.test]", hooks);
    let id = format!("filtered{}", hosts::unique());
    for lane in TUNNELS {
        let fetch = |rest: &str| curl(&jail, &format!("{lane} {rest}"));
        assert!(fetch(&format!("https://api.test/panic/{id}")).contains("filter panicked"));
        assert!(fetch(&format!("-H X-Secret:1 http://api.test/{id}")).contains("it\\nleaks"));
        assert!(fetch("https://api.test/redirect?to=/").contains("/redirect moved"));
        for passed in
            ["https://api.test/", "https://pinned.api.test/panic", "https://other.test/panic"]
        {
            assert!(fetch(passed).starts_with("GET "), "{passed}");
        }
    }
    assert_eq!(hosts::logged("requests.log", &id), [""; 0]);
}

fn an_answer_counts_after_its_client_has_left(project: &Project) {
    let (answer, answers) = std::sync::mpsc::channel();
    let (answers, asked) = (Mutex::new(answers), project.path("asked"));
    let hooks = Hooks::default().ask(move |_| {
        std::fs::write(&asked, "").unwrap();
        answers.lock().unwrap().recv().unwrap_or(Answer::No)
    });
    let jail = start(project, "allowed_domains: [allowed.test]", hooks);
    let resets = r#"import os, socket, struct, time
client = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rsplit(":")[-1])))
client.send(b"CONNECT other.test:443 HTTP/1.1\r\n\r\n")
while not os.path.exists("asked"): time.sleep(0.01)
client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
client.close()
time.sleep(2.5)"#;
    assert!(jail.shell(python(project, resets)).output().unwrap().exit.success());
    answer.send(Answer::ForThisRun).unwrap();
    drop(answer);
    assert!(curl(&jail, "https://other.test/").starts_with("GET"));
}

fn only_undecided_public_hosts_are_asked_about(project: &Project) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let questions = asked.clone();
    let hooks = Hooks::default().ask(move |target| {
        let word = target.host.to_string().split('.').next().unwrap().to_owned();
        questions.lock().unwrap().push(word.clone());
        match word.as_str() {
            "once" => Answer::Once,
            "run" | "private" => Answer::ForThisRun,
            "panic" => panic!("the callback is meant to panic here"),
            _ => Answer::No,
        }
    });
    let jail =
        start(project, "allowed_domains: [allowed.test], denied_domains: [denied.test]", hooks);
    let refused = format!("no{}", hosts::unique());
    for lane in TUNNELS {
        let reaches =
            |host: &str| curl(&jail, &format!("-4 {lane} http://{host}/")).starts_with("GET");
        assert!(["allowed.test", "once.other.test", "run.other.test"].into_iter().all(reaches));
        let closed =
            ["denied.test", "panic.other.test", "private.test", hosts::PRIVATE, hosts::OWN];
        assert!(!closed.into_iter().any(reaches) && !reaches(&format!("{refused}.other.test")));
    }
    assert_eq!(
        *asked.lock().unwrap(),
        ["once", "run", "panic", "private", &refused, "once", "once"]
    );
    assert_eq!(hosts::logged("queries.log", &refused), [""; 0]);
}

fn every_decision_is_an_event(project: &Project) {
    let keys = "allowed_domains: [api.test], rules: [{host: api.test, access: ro}]";
    let jail = start(project, keys, Hooks::default());
    let events = jail.events();
    curl(&jail, "'https://api.test/a?q' http://other.test/b");
    curl(&jail, &format!("{} -d x https://api.test/c", TUNNELS[1]));
    let decisions = events.try_iter().filter_map(|event| match event {
        Event::Network(decision) => Some(decision),
        _ => None,
    });
    let lines: Vec<_> = decisions
        .map(|it| {
            let request = it.method.unwrap_or_default() + &it.path.unwrap_or_default();
            let fix = it.fix.unwrap_or_default().split(" to the rule").take(1).collect::<String>();
            format!("{} {} {} {request} {fix}", it.allowed, it.lane, it.host).trim().to_owned()
        })
        .collect();
    let expected = [
        "true connect api.test",
        "true connect api.test GET/a",
        "false http other.test GET/b --allow-domain '=other.test:80'",
        "true socks api.test",
        "false socks api.test POST/c add `allow: [{method: POST, path: \"/c\"}]`",
    ];
    assert_eq!(lines, expected);
}

/// Runs a Python program whose connections are refused, but not before it has made `decide`.
fn with_a_slow_refusal(project: &Project, program: &str) -> String {
    let (asked, decide) = (project.path("asked"), project.path("decide"));
    let hooks = Hooks::default().ask(move |_| {
        std::fs::write(&asked, "").unwrap();
        eventually("the program is ready for the answer", || decide.exists());
        Answer::No
    });
    let jail = start(project, "allowed_domains: [other.test]", hooks);
    let program = program.replace("PUBLIC", hosts::PUBLIC);
    let output = jail.shell(python(project, &program)).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn a_signal_does_not_fail_a_non_blocking_connect(project: &Project) {
    let program = r#"
import errno, signal, socket
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
answers = set()
for _ in range(10):
    s = socket.socket()
    s.setblocking(False)
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    answers.add(errno.errorcode[s.connect_ex(("PUBLIC", 80))])
print(*answers)
open("decide", "w")
"#;
    assert_eq!(with_a_slow_refusal(project, program), "EINPROGRESS\n");
}

fn an_interrupted_connect_still_learns_of_its_failure(project: &Project) {
    let program = r#"
import os, signal, socket, threading, time
def interrupt():
    while not os.path.exists("asked"): time.sleep(0.005)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
signal.signal(signal.SIGUSR1, lambda *_: open("decide", "w").close())
threading.Thread(target=interrupt).start()
try: socket.socket().connect(("PUBLIC", 80))
except OSError: print("failed")
"#;
    assert_eq!(with_a_slow_refusal(project, program), "failed\n");
}
