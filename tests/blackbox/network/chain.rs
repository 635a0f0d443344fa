//! Behind a company's proxy: squid, with a password.

use super::{TUNNELS, network};
use crate::hosts::{self, PRIVATE, Server};
use crate::rig::{Finish, Project, eventually};

crate::on_every_backend!(
    the_policy_comes_first_and_then_the_companys_proxy,
    its_password_is_not_inherited
);

fn its_password_is_not_inherited(project: &Project) {
    project.global_config("jail: {environment: inherit}");
    let names = [
        "http_proxy",
        "HTTPS_PROXY",
        "all_proxy",
        "ALL_PROXY",
        "ftp_proxy",
        "npm_config_https_proxy",
    ];
    let variables = names.map(|name| (name, "http://worker:hunter2@proxy.test:3128"));
    let seen = project.run(&["env"]).envs(variables).env("OTHER", "kept").outcome();
    assert!(!seen.prints("OTHER=kept").stdout.contains("hunter2"), "{seen:#?}");
}

/// Only squid can resolve intranet.test.
const SQUID: &str = r#"mkdir squid$PORT; cd squid$PORT
echo "203.0.113.10 intranet.test" >hosts
echo "worker:$(openssl passwd -apr1 p@ss)" >passwords
cat >squid.conf <<END
http_port $PORT
hosts_file $PWD/hosts
auth_param basic program /usr/lib/squid/basic_ncsa_auth $PWD/passwords
acl known proxy_auth REQUIRED
http_access allow known
access_log stdio:$PWD/access.log
cache_log /dev/stderr
pid_filename none
cache deny all
pinger_enable off
max_filedescriptors 256
shutdown_lifetime 0 seconds
visible_hostname squid.test
END
exec squid -N -n "test$PORT" -f squid.conf"#;

fn the_policy_comes_first_and_then_the_companys_proxy(project: &Project) {
    let squid = Server::start(SQUID);
    let logged = |text: &str| hosts::logged(&format!("squid{}/access.log", squid.port), text);
    let behind = |password: &str, script: &str| {
        let url = format!("http://worker:{password}@{PRIVATE}:{}", squid.port);
        let variables =
            [("http_proxy", &*url), ("HTTPS_PROXY", &url), ("no_proxy", "x, .dual.test")];
        project.run(&["-c", script]).envs(variables).outcome()
    };
    let jailed = |script: &str| behind("p%40ss", script);
    network(
        project,
        "allowed_domains: [intranet.test, api.test, dual.test, private.test],
        rules: [{host: api.test, access: ro}]",
    );

    assert!(!project.unjailed("curl -s http://intranet.test/").status.success());
    for lane in TUNNELS.iter().chain(&[""]) {
        let both = format!("curl -fsS {lane} http://intranet.test/ https://intranet.test/ | wc -l");
        assert_eq!(jailed(&both).ok(), "2", "{lane}");
    }
    jailed("curl -fsS https://api.test/ https://dual.test/")
        .prints("GET api.test")
        .prints("GET dual.test");
    eventually("squid logs the inspected host", || {
        !logged("CONNECT api.test:443 worker").is_empty()
    });
    assert!(
        !jailed("env; curl -sv http://intranet.test/proxy-headers 2>&1")
            .prints("[]")
            .stdout
            .contains("worker")
    );

    // Either answer of squid's would quote the request.
    jailed("curl -si -X TRACE -H 'Max-Forwards: 0' http://intranet.test/").prints("HTTP/1.1 502");
    jailed("curl -si http://intranet.test:9/").prints("HTTP/1.1 502").prints("answered 503");

    jailed("curl -si -H 'Host: intranet.test' http://intranet.test:9/").prints("answered 503");

    for refused in ["http://other.test/", "http://private.test/", "-d x https://api.test/"] {
        jailed(&format!("curl -s {refused}")).prints("vis-jail: refused");
    }
    for never_asked in ["other.test", "private.test", "dual.test"] {
        assert_eq!(logged(never_asked), [""; 0]);
    }
    for url in ["http://intranet.test/", "https://intranet.test/"] {
        behind("wrong", &format!("curl -si {url}")).prints("HTTP/1.1 502").prints("407");
    }
}
