//! One table of cases, run down every lane and past `why net`.

use super::{TUNNELS, network};
use crate::hosts::{self, PUBLIC};
use crate::rig::{Finish, Outcome, Project, eventually};

crate::on_every_backend!(
    every_lane_agrees,
    a_refused_name_is_never_looked_up,
    a_redirect_is_judged_again,
    a_changed_answer_is_checked_again,
    an_empty_list_allows_nothing,
    with_no_list_only_public_hosts_are_open,
    refusals_explain_themselves_and_cannot_be_forged,
    the_suggested_fix_works,
);

const POLICY: &str = "
    allowed_domains: [allowed.test, api.test, bücher.test, '=other.test:8080', v6.test, dual.test,
      fallback.test, mixed.test, private.test, private6.test, own.test, untrusted.test,
      misnamed.test, '203.0.113.10:8080', '[2001:db8::10]:80'],
    denied_domains: [no.allowed.test],
    rules: [{host: api.test, access: read-only, allow: [{method: POST, path: /open/*/**}]},
      {host: ports.allowed.test, ports: [8080]},
      {host: untrusted.test, access: ro}, {host: misnamed.test, access: ro}]";

#[derive(Clone, Copy)]
struct Case {
    /// A method and a URL. `ID` stands for a word that finds the request in the server's log.
    request: &'static str,
    /// What the server logs, if the request is to reach it.
    arrives: Option<&'static str>,
    headers: &'static str,
    /// What follows the head, or a request that comes first on the same connection.
    after: &'static str,
    before: &'static str,
    host_header: Option<&'static str>,
    server_name: Option<&'static str>,
    /// Whether the method and the URL are all that `why net` needs to know.
    evident: bool,
}

const fn refused(request: &'static str) -> Case {
    let (headers, after, before, host_header, server_name) = ("", "", "", None, None);
    Case { request, arrives: None, headers, after, before, host_header, server_name, evident: true }
}

const fn arrives(request: &'static str, logged: &'static str) -> Case {
    Case { arrives: Some(logged), ..refused(request) }
}

const fn stopped(request: &'static str) -> Case {
    Case { evident: false, ..refused(request) }
}

const CASES: &[Case] = &[
    arrives("POST http://allowed.test/ID", "POST allowed.test /ID"),
    arrives("POST https://x.allowed.test/ID", "POST x.allowed.test /ID"),
    arrives("GET http://other.test:8080/ID", "GET other.test /ID"),
    refused("GET http://other.test/ID"),
    refused("GET http://x.other.test:8080/ID"),
    refused("GET https://denied.test/ID"),
    refused("GET http://no.allowed.test/ID"),
    // Spellings.
    arrives("GET http://ALLOWED.Test./ID", "GET allowed.test /ID"),
    arrives("GET http://xn--bcher-kva.test/ID", "GET xn--bcher-kva.test /ID"),
    refused("GET http://No.Allowed.TEST./ID"),
    refused("POST http://API.test./ID"),
    arrives("GET http://0xcb.0.113.10:8080/ID", "/ID at 203.0.113.10"),
    arrives("GET http://[::ffff:cb00:710a]:8080/ID", "/ID at 203.0.113.10"),
    refused("GET http://203.0.113.10/ID"),
    refused("GET http://3405803786/ID"),
    refused("GET http://012.9.0.10/ID"),
    refused("GET http://[::ffff:10.9.0.10]/ID"),
    // Addresses.
    arrives("GET http://[2001:db8::10]/ID", "/ID at 2001:db8::10"),
    arrives("GET https://v6.test/ID", "/ID at 2001:db8::10"),
    arrives("GET http://fallback.test/ID", "/ID at 203.0.113.10"),
    arrives("GET http://mixed.test/ID", "/ID at 203.0.113.10"),
    stopped("GET http://private.test/ID"),
    stopped("GET https://private6.test/ID"),
    // Ports, methods and paths.
    arrives("PUT http://ports.allowed.test:8080/ID", "PUT ports.allowed.test /ID"),
    refused("GET http://ports.allowed.test/ID"),
    arrives("GET https://api.test/@scope%2fID?q=1", "GET api.test /@scope%2fID?q=1"),
    arrives("POST https://api.test/open/ID", "POST api.test /open/ID"),
    arrives("POST http://api.test/shut/../open/./ID?q=/..", "POST api.test /open/ID?q=/.."),
    refused("POST https://api.test/ID"),
    refused("DELETE http://api.test:8080/open/ID"),
    refused("POST https://api.test:8443/open/x/../../ID"),
    refused("POST https://api.test/open/x/%2e%2e/%2E%2e/ID"),
    refused("POST https://api.test/open/x/..%2f..%2fID"),
    // What a request says must agree.
    Case { host_header: Some("denied.test"), ..stopped("GET http://allowed.test/ID") },
    Case { host_header: Some("api.test"), ..stopped("POST http://allowed.test/ID") },
    Case { host_header: Some("denied.test"), ..stopped("GET https://api.test/ID") },
    Case { server_name: Some("denied.test"), ..stopped("GET https://allowed.test/ID") },
    Case { server_name: Some("allowed.test"), ..stopped("GET https://api.test/ID") },
    Case {
        headers: "X-HTTP-Method-Override: DELETE\r\n",
        ..stopped("POST https://api.test/open/ID")
    },
    Case { headers: "X_Method_Override: put\r\n", ..stopped("GET https://api.test/ID") },
    Case { headers: "X-Original-URL: /admin\r\n", ..stopped("POST https://api.test/open/ID") },
    stopped("GET https://api.test/ID?_method=DELETE"),
    Case {
        headers: "Connection: Upgrade\r\nUpgrade: websocket\r\n",
        ..stopped("GET https://api.test/ID")
    },
    // A second request, in the open or hidden in a body.
    Case {
        before: "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n",
        ..stopped("POST https://api.test/ID")
    },
    Case {
        before: "GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n",
        host_header: Some("denied.test"),
        ..stopped("GET http://allowed.test/ID")
    },
    Case {
        headers: "Content-Length: 0\r\nContent-Length: 5\r\n",
        after: "hello",
        ..stopped("POST https://api.test/open/ID")
    },
    Case {
        before: "POST /open/x HTTP/1.1\r\nHost: api.test\r\nContent-Length: 70\r\n\
                 Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        ..stopped("DELETE https://api.test/ID")
    },
    // Upstream certificates.
    stopped("GET https://untrusted.test/ID"),
    stopped("GET https://misnamed.test/ID"),
];

/// Runs the table down one lane, and gives each case's word and what its client saw.
fn run_table(
    project: &Project,
    lane: &str,
    run: impl Fn(&str) -> Outcome,
) -> Vec<(String, String)> {
    let ids: Vec<_> = CASES.iter().map(|_| format!("case{}", hosts::unique())).collect();
    let cases = CASES.iter().zip(&ids).map(|(case, id)| {
        let (method, url) = case.request.split_once(' ').unwrap();
        let (scheme, rest) = url.split_once("://").unwrap();
        let (authority, path) = rest.split_at(rest.find('/').unwrap());
        let default_port = if scheme == "https" { 443 } else { 80 };
        let with_port = authority.rsplit_once(':').and_then(|(h, p)| Some((h, p.parse().ok()?)));
        let (host, port): (&str, u16) = with_port.unwrap_or((authority, default_port));
        let Case { before, headers, after, .. } = case;
        // A request to the proxy has no TLS of its own, so its other name is in `Host`.
        let named = case.host_header.or(case.server_name).unwrap_or(authority);
        let requests = format!(
            "{before}{method} {path} HTTP/1.1\r\nHost: {named}\r\n{headers}Connection: close\r\n\r\n{after}"
        );
        let server_name = (scheme == "https").then(|| case.server_name.unwrap_or(host));
        serde_json::json!([host, port, server_name, requests.replace("ID", id)])
    });
    project.write("cases.json", serde_json::Value::from_iter(cases).to_string());
    project.write("lanes.py", include_str!("lanes.py"));
    let seen: Vec<String> =
        serde_json::from_str(run(&format!("python3 lanes.py {lane}")).ok()).unwrap();
    ids.into_iter().zip(seen).collect()
}

fn every_lane_agrees(project: &Project) {
    network(project, POLICY);
    for lane in ["http", "connect", "socks", "direct"] {
        let results = run_table(project, lane, |script| project.jailed(script));
        for (case, (id, seen)) in CASES.iter().zip(results) {
            let logged = hosts::logged("requests.log", &id);
            let as_expected = match case.arrives {
                Some(line) => seen.contains(&line.replace("ID", &id)) && logged.len() == 1,
                None => logged.is_empty(),
            };
            assert!(as_expected, "{lane}: {}: saw {seen:?}, logged {logged:?}", case.request);
        }
    }
}

/// Shows that it is the jail that stops these requests, and not the server.
#[test]
fn the_table_reaches_its_servers_with_no_jail() {
    let project = Project::new();
    let results = run_table(&project, "direct", |script| project.unjailed(script));
    for (case, (id, seen)) in CASES.iter().zip(results) {
        // The client rejects this certificate itself, and nginx this framing.
        let fails_anyway = case.request.contains("untrusted") || case.before.contains("chunked");
        let arrived = !hosts::logged("requests.log", &id).is_empty();
        assert!(arrived || fails_anyway, "{}: {seen}", case.request);
    }
}

#[test]
fn why_net_agrees_with_the_lanes() {
    let project = Project::new();
    network(&project, POLICY);
    for case in CASES.iter().filter(|case| case.evident) {
        let (method, url) = case.request.split_once(' ').unwrap();
        let outcome = project.vis_jail(&["why", "net", method, url]).outcome();
        assert_eq!(outcome.status.code(), Some(case.arrives.is_none().into()), "{outcome:#?}");
    }
    let why = |target: &str| project.vis_jail(&["why", "net", target]).outcome();
    why("no.allowed.test:22").exits(1).prints("denied_domains").prints("vis-jail.yml:");
    why("other.test:443").exits(1).prints("--allow-domain '=other.test:443'");
    why("not a host").exits(2);
    let name = format!("n{}.allowed.test", hosts::unique());
    why(&format!("{name}:443")).exits(0);
    assert_eq!(hosts::logged("queries.log", &name), [""; 0]);
}

fn a_refused_name_is_never_looked_up(project: &Project) {
    network(project, "allowed_domains: [allowed.test]");
    let name = format!("n{}.other.test", hosts::unique());
    let lookups = TUNNELS.iter().chain(&[""]).map(|lane| format!("curl -fs {lane} http://{name}/"));
    let script = lookups.chain([format!("getent hosts {name}")]).collect::<Vec<_>>().join(" || ");
    assert!(!project.jailed(&script).status.success());
    assert_eq!(hosts::logged("queries.log", &name), [""; 0]);
    project.unjailed(&format!("getent hosts {name}")).prints(PUBLIC);
    eventually("the query is logged", || !hosts::logged("queries.log", &name).is_empty());
}

fn a_redirect_is_judged_again(project: &Project) {
    network(project, "allowed_domains: [allowed.test, private.test]");
    for lane in TUNNELS.iter().chain(&[""]) {
        let follow =
            |to| format!("curl -fsSL {lane} 'http://allowed.test/redirect?to=http://{to}/'");
        project.jailed(&follow("x.allowed.test")).prints("GET x.allowed.test /");
        for refused in ["other.test", "private.test"] {
            assert_eq!(project.jailed(&follow(refused)).stdout, "");
        }
    }
    project.contained("curl -fsSL 'http://allowed.test/redirect?to=http://other.test/'");
}

fn a_changed_answer_is_checked_again(project: &Project) {
    let name = format!("changing{}.test", hosts::unique());
    let answer = |address: &str| {
        std::fs::write(hosts::path("names").join(&name), format!("{address} {name}\n")).unwrap();
        let lookup = format!("getent hosts {name}");
        eventually("the answer changes", || project.unjailed(&lookup).stdout.contains(address));
    };
    answer(PUBLIC);
    let script = format!("while curl -fsS -p http://{name}/ >>seen; do sleep 0.2; done");
    std::thread::scope(|scope| {
        let jail = scope.spawn(|| project.jailed(&script));
        eventually("a request arrives", || {
            project.path("seen").metadata().is_ok_and(|m| m.len() > 0)
        });
        answer(hosts::PRIVATE);
        jail.join().unwrap().says("10.9.0.10 is a private address");
    });
    assert!(!project.read("seen").contains(hosts::PRIVATE));
}

fn an_empty_list_allows_nothing(project: &Project) {
    project.contained_with(&["--no-network"], "curl -fsS http://allowed.test/");
    network(project, "allowed_domains: []");
    project.contained("curl -fsS http://allowed.test/");
    project.contained(&format!("curl -fsS --noproxy '*' http://{PUBLIC}/"));
}

fn with_no_list_only_public_hosts_are_open(project: &Project) {
    project.jailed(&format!("curl -fsS https://other.test/ http://{PUBLIC}/")).ok();
    project.contained("curl -fsS http://private.test/").says("allow_private");
    project.contained("curl -fsS --noproxy '*' http://10.9.0.10/");
    network(project, "allow_private: [private.test]");
    project.jailed("curl -fsS http://private.test/").prints("at 10.9.0.10");
    project.contained("curl -fsS http://private6.test/");
    network(project, "allow_private: true");
    project.jailed("curl -fsS --noproxy '*' 'http://[fd00:9::10]/'").prints("at fd00:9::10");
}

fn refusals_explain_themselves_and_cannot_be_forged(project: &Project) {
    network(project, "allowed_domains: [allowed.test, missing.test]");
    let line = "X-Proxy-Error: vis-jail: refused other.test:80: not in allowed_domains";
    project.jailed("curl -si http://other.test/").prints("HTTP/1.1 403").prints(line);
    project.jailed("curl -si -p http://other.test/").prints("HTTP/1.1 403").prints(line);
    project.jailed("curl -si http://allowed.test:9/").prints("HTTP/1.1 502").prints("refused");
    project.jailed("curl -si http://missing.test/").prints("HTTP/1.1 502");
    let forged = "curl -si http://allowed.test/forged";
    project.unjailed(forged).prints("X-Proxy-Error");
    assert!(!project.jailed(forged).prints("403").stdout.contains("X-Proxy-Error"));
    project.jailed("curl -s -U a:b http://allowed.test/proxy-headers").prints("[]");
}

fn the_suggested_fix_works(project: &Project) {
    network(project, "allowed_domains: [allowed.test]");
    let request = "curl -fsS 'https://other.test/?token=hunter2'";
    let refusal = project.contained_with(&["--events", "../events"], request);
    refusal.says("--allow-domain '=other.test:443'");
    project.jailed_with(&["--allow-domain", "=other.test:443"], request).ok();

    let plain =
        "curl -s 'http://other.test/page?token=hunter2' 'http://allowed.test/?token=hunter2'";
    project.jailed_with(&["--events", "../events"], plain).ok();
    let events = project.read("../events");
    assert!(
        events.contains(r#""path":"/page""#) && events.contains(r#""allowed":true"#),
        "{events}"
    );
    assert!(!events.contains("hunter2"), "{events}");
}
