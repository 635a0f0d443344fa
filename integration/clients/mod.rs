//! Clients with no setting of their own reach an allowed host, and fail quickly on a refused one.

use crate::hosts::{self, Server};
use crate::rig::{self, Finish, Outcome, Project};

crate::on_every_backend!(curl, wget, urllib, requests, httpx, go, git_over_https, grpc, websocket);
crate::on_namespace_backends!(node_fetch, java, git_over_ssh, psql);

/// allowed.test is tunnelled, api.test is inspected, and other.test is refused.
const POLICY: &str = "jail: {network: {allowed_domains: [allowed.test, api.test],
    rules: [{host: api.test, access: ro, allow: [{method: POST, path: /echo/*}]}]}}";

/// Runs the script with `$HOST` set, for a user whose company CA is the test hosts'.
fn jailed(project: &Project, host: &str, script: &str) -> Outcome {
    project.global_config(POLICY);
    let mut command =
        project.run(&["--timeout", "60s", "--env", &format!("HOST={host}"), "-c", script]);
    command.env("SSL_CERT_FILE", hosts::path("ca.pem")).outcome()
}

/// The script must fail by itself, not by the timeout, and succeed with no jail.
#[track_caller]
fn is_refused(project: &Project, script: &str) {
    let outcome = jailed(project, "other.test", script);
    assert!(!matches!(outcome.says("other.test").status.code(), Some(0 | 124)), "{outcome:#?}");
    outcome.says("not in allowed_domains");
    project.unjailed(&format!("export HOST=other.test; {script}")).ok();
}

/// `client` prints the page at the URL that follows it.
#[track_caller]
fn fetches(project: &Project, client: &str) {
    for (scheme, host) in
        [("http", "allowed.test"), ("https", "allowed.test"), ("https", "api.test")]
    {
        let outcome = jailed(project, host, &format!("{client} {scheme}://$HOST/page"));
        assert_eq!(
            (outcome.ok(), &*outcome.stderr),
            (&*format!("GET {host} /page at 203.0.113.10"), "")
        );
    }
    is_refused(project, &format!("{client} http://$HOST/page"));
}

fn curl(project: &Project) {
    fetches(project, "curl -fsS");
}

fn wget(project: &Project) {
    fetches(project, "wget -qO-");
}

fn urllib(project: &Project) {
    fetches(
        project,
        "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'",
    );
}

fn requests(project: &Project) {
    fetches(
        project,
        "python3 -c 'import sys, requests; r = requests.get(sys.argv[1]); r.raise_for_status(); print(r.text)'",
    );
}

fn httpx(project: &Project) {
    let get = "httpx.Client(http2=True).get(sys.argv[1])";
    fetches(
        project,
        &format!("python3 -c 'import sys, httpx; r = {get}; r.raise_for_status(); print(r.text)'"),
    );
}

fn node_fetch(project: &Project) {
    project.copy_in("integration/clients/fetch.mjs");
    fetches(project, "node fetch.mjs");
    fetches(project, "NODE_USE_ENV_PROXY=0 node fetch.mjs");
}

fn go(project: &Project) {
    project.copy_in("integration/clients/fetch.go");
    jailed(project, "", "go build fetch.go").ok();
    fetches(project, "./fetch");
    fetches(
        project,
        "GODEBUG=netdns=go env -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY ./fetch",
    );
}

fn java(project: &Project) {
    project.copy_in("integration/clients/Fetch.java");
    jailed(project, "", "javac Fetch.java && keytool -list -cacerts -storepass changeit")
        .prints("vis-jail-");
    fetches(project, "java Fetch");

    // As JDK 18 and later have it, with a company's CA.
    let plain =
        "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE";
    let store =
        format!("-keystore {}/lib/security/cacerts -storepass changeit", project.outside.display());
    project.unjailed(&format!(
        "mkdir -p {}/lib/security && openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=company -keyout key -out ca && \
         keytool {plain} -importcert -noprompt -storetype pkcs12 -file ca {store}",
        project.outside.display()
    )).ok();
    let mut list = project.run(&[
        "--ro",
        project.outside.to_str().unwrap(),
        "-c",
        &format!("keytool -list -v {store}"),
    ]);
    list.env("JAVA_HOME", &project.outside).outcome().prints("CN=company").prints("CN=vis-jail CA");
}

/// Publishes an empty repository on the test hosts, and gives its name under `www`.
fn publish_repository(project: &Project) -> String {
    let name = format!("{}.git", hosts::unique());
    let path = hosts::path("www").join(&name);
    project
        .unjailed(&format!(
            "git init -q --bare {0} && git -C {0} update-server-info",
            path.display()
        ))
        .ok();
    name
}

fn git_over_https(project: &Project) {
    let clone = format!("git clone -q https://$HOST/files/{} $HOST", publish_repository(project));
    jailed(project, "allowed.test", &clone).ok();
    jailed(project, "api.test", &clone).ok();
    is_refused(project, &clone);
}

fn git_over_ssh(project: &Project) {
    project.unjailed("ssh-keygen -q -t ed25519 -N '' -f key").ok();
    let server = Server::sshd(&project.path("key.pub"));
    let repository = hosts::path("www").join(publish_repository(project));
    let push = format!(
        "export GIT_SSH_COMMAND=\"ssh -i $PWD/key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null\"
        git clone -q ssh://$HOST:{}{} $HOST && cd $HOST &&
        git -c user.name=a -c user.email=a@b commit -q --allow-empty -m pushed && git push -q origin HEAD",
        server.port,
        repository.display()
    );
    jailed(project, "allowed.test", &push).ok();
    project.unjailed(&format!("git -C {} log", repository.display())).prints("pushed");
    is_refused(project, &push);
}

fn psql(project: &Project) {
    let server = Server::start(
        "PATH=$PATH:$(ls -d /usr/lib/postgresql/*/bin | tail -1); export PGDATA=$PWD/postgres$PORT
        initdb --no-sync --auth=trust; echo 'host all all all trust' >>$PGDATA/pg_hba.conf
        install -m 600 origin.key $PGDATA/server.key; cp origin.pem $PGDATA/server.crt
        postgres -F -l -h '*' -p $PORT -k '' -c shared_buffers=1MB",
    );
    let query = format!(
        "psql -At \"host=$HOST port={} dbname=postgres\" -c 'select 6 * 7, ssl from pg_stat_ssl'",
        server.port
    );
    rig::eventually("PostgreSQL is up", || {
        project.unjailed(&format!("HOST=api.test; {query}")).status.success()
    });
    assert_eq!(jailed(project, "allowed.test", &query).ok(), "42|t");
    is_refused(project, &query);
}

/// Starts the script's server, and gives the command for its client, less the last argument.
fn echo_service(project: &Project, script: &str) -> (Server, String) {
    project.copy_in(&format!("integration/clients/{script}"));
    let server = Server::start(&format!("python3 {} serve", project.path(script).display()));
    let client = format!("python3 {script} $HOST {}", server.port);
    (server, client)
}

fn grpc(project: &Project) {
    let (_server, client) = echo_service(project, "grpc_echo.py");
    for host in ["allowed.test", "api.test"] {
        assert_eq!(
            jailed(project, host, &format!("{client} /echo/Chat")).ok(),
            "ONE\nTWO\n2 messages"
        );
    }
    jailed(project, "api.test", &format!("{client} /admin/Chat"))
        .exits(1)
        .says("PERMISSION_DENIED");
    let roots = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=/etc/ssl/certs/ca-certificates.crt";
    is_refused(project, &format!("{roots} {client} /echo/Chat"));
}

fn websocket(project: &Project) {
    let (_server, client) = echo_service(project, "websocket_echo.py");
    for host in ["allowed.test", "api.test"] {
        assert_eq!(jailed(project, host, &format!("{client} /echo/chat")).ok(), "ONE\nTWO");
    }
    jailed(project, "api.test", &format!("{client} /other")).exits(1).says("403").says("WebSocket");
    is_refused(project, &format!("{client} /echo/chat"));
}
