//! `only_for`: the real value reaches its hosts, and nothing else.

use super::TUNNELS;
use crate::hosts::{self, Server};
use crate::rig::{Finish, Outcome, Project, eventually};

crate::on_every_backend!(
    the_command_never_holds_the_secret,
    only_its_hosts_get_it_and_only_over_tls,
    a_header_that_servers_quote_does_not_get_it,
    another_site_on_loopback_does_not_get_it,
    git_pushes_with_basic_credentials,
);

const SECRET: &str = "real-secret-value";

fn with_token(project: &Project, script: &str) -> Outcome {
    project.global_config(
        "environment:\n  TOKEN: {env: REAL, only_for: [api.test, untrusted.test]}\n",
    );
    project.run(&["-c", script]).env("REAL", SECRET).outcome()
}

fn the_command_never_holds_the_secret(project: &Project) {
    let script = "echo $TOKEN; cat /proc/*/environ /proc/*/cmdline 2>/dev/null
        curl -si -H \"X-Api-Key: $TOKEN\" https://api.test/authorization/";
    let (first, second) = (with_token(project, script), with_token(project, script));
    assert!(!first.stdout.contains(SECRET), "{first:#?}");
    let stand_in = first.stdout.lines().next().unwrap();
    first.prints(&format!("x-echo: {stand_in}"));
    assert!(stand_in.len() >= 32 && !second.stdout.contains(stand_in));
}

fn another_site_on_loopback_does_not_get_it(project: &Project) {
    let (_server, port) = super::local_tls_server(project);
    project.global_config(&format!(
        "environment: {{TOKEN: {{env: REAL, only_for: [api.localhost]}}}}\njail: {{network: {{host_ports: [{port}]}}}}"
    ));
    for (site, host, gets_it) in [
        ("api", "api", true),
        ("other", "other", false),
        ("api", "other", false),
        ("other", "api", false),
    ] {
        let script = format!(
            "curl -fsS -H 'Host: {host}.localhost' -H \"Authorization: $TOKEN\" https://{site}.localhost:{port}/"
        );
        let outcome = project.run(&["-c", &script]).env("REAL", SECRET).outcome();
        assert_eq!(outcome.prints("got ").ok().contains(SECRET), gets_it, "{site} {host}");
    }
}

fn only_its_hosts_get_it_and_only_over_tls(project: &Project) {
    let received = |flags: &str, origin: &str| {
        let page = format!("/authorization/{}", hosts::unique());
        with_token(
            project,
            &format!("curl -fsS {flags} -H \"Authorization: Bearer $TOKEN\" {origin}{page}"),
        )
        .ok();
        hosts::logged("authorizations.log", &page).concat()
    };
    for lane in TUNNELS {
        assert!(received(lane, "https://api.test").contains(&format!("Bearer {SECRET}")));
        for elsewhere in ["http://api.test", "https://allowed.test"] {
            assert!(received(lane, elsewhere).contains("Bearer visjail"));
        }
    }
    with_token(project, "curl -si -H \"X-Api-Key: $TOKEN\" https://untrusted.test/").prints("502");
}

fn a_header_that_servers_quote_does_not_get_it(project: &Project) {
    let page = format!("/authorization/{}", hosts::unique());
    let script = format!(
        "curl -fsS -A $TOKEN -H \"X-Api-Key: $TOKEN\" https://api.test/agent https://api.test{page}"
    );
    let seen = with_token(project, &script);
    assert!(!seen.stdout.contains(SECRET), "{seen:#?}");
    seen.prints("visjail").says("TOKEN was not put in the header user-agent");
    eventually("the key arrives", || {
        hosts::logged("authorizations.log", &page).concat().contains(SECRET)
    });
}

fn git_pushes_with_basic_credentials(project: &Project) {
    let server = Server::start("git init -q --bare www/$PORT.git; python3 $RIG/origin.py https");
    project
        .unjailed(
            "git init -q && git -c user.name=a -c user.email=a@b commit --allow-empty -m pushed",
        )
        .ok();
    let push = |password: &str| {
        format!(
            "git push -q https://robot:{password}@api.test:{0}/{0}.git HEAD:refs/heads/main",
            server.port
        )
    };
    with_token(project, &push("guess")).says("Authentication failed");
    with_token(project, &push("$TOKEN")).ok();
    let repository = hosts::path(&format!("www/{}.git", server.port));
    project.unjailed(&format!("git -C {} log main", repository.display())).prints("pushed");
}
