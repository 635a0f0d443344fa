//! Databases and daemons, inside the jail and on the host.

use super::{on_host, work, work_with};
use crate::hosts;
use crate::rig::{Background, Project, eventually};

crate::on_every_backend!(
    sqlite_shares_a_database_with_the_host,
    postgres_runs_inside,
    redis_on_the_host_is_reached_by_its_port,
    tmux_drives_an_editor,
    an_ssh_agent_of_its_own_signs,
);

/// Write-ahead logging needs file locks and a mapping that both sides share.
fn sqlite_shares_a_database_with_the_host(project: &Project) {
    on_host(project, "sqlite3 db 'pragma journal_mode = wal; create table rows (n)'");
    let insert = "seq -f 'insert into rows values (%g);' 200 | sqlite3 -bail -cmd '.timeout 60000' -cmd 'pragma synchronous = off' db";
    std::thread::scope(|scope| {
        scope.spawn(|| on_host(project, insert));
        work(project, insert);
    });
    assert_eq!(
        work(project, "sqlite3 db 'vacuum; pragma integrity_check; select count(*) from rows'"),
        "ok\n400"
    );
}

fn postgres_runs_inside(project: &Project) {
    let port = hosts::unique();
    let script = format!(
        "PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH; export PGDATA=data PGPORT={port} PGHOST=$(mktemp -d)
        (initdb --no-sync --auth=trust; pg_ctl start -o \"-F -k $PGHOST\") >&2
        psql -Atc 'select 6 * 7' postgres; psql -h localhost -Atc 'select inet_server_port()' postgres; pg_ctl stop >&2"
    );
    assert_eq!(work(project, &script), format!("42\n{port}"));
}

fn redis_on_the_host_is_reached_by_its_port(project: &Project) {
    let port = &hosts::unique().to_string();
    let _redis = Background::start(project.command("redis-server").args([
        "--port",
        port,
        "--save",
        "",
        "--logfile",
        "log",
    ]));
    let get = format!("redis-cli -p {port} get answer");
    eventually("Redis is up", || project.unjailed(&get).status.success());
    work_with(project, &["--host-port", port], &format!("redis-cli -p {port} set answer 42"));
    project.contained(&get);
    assert_eq!(on_host(project, &get), "42");
}

fn tmux_drives_an_editor(project: &Project) {
    let script = "tmux new-session -d -x 80 -y 24 'vi note; tmux wait-for -S saved'
        shows() { until tmux capture-pane -p | grep \"$1\"; do sleep 0.05; done; }
        shows '\"note\"' >&2; tmux send-keys 'ityped in tmux' Escape; shows 'in tmux'
        tmux send-keys :wq Enter ';' wait-for saved";
    assert_eq!(work(project, script), "typed in tmux");
    assert_eq!(project.read("note"), "typed in tmux\n");
}

fn an_ssh_agent_of_its_own_signs(project: &Project) {
    let script =
        "ssh-keygen -qN '' -t ed25519 -f key; eval $(ssh-agent -s) >&2; ssh-add -q key; rm key
        echo text | ssh-keygen -qY sign -f key.pub -n file >signature";
    work(project, script);
    on_host(project, "echo text | ssh-keygen -Y check-novalidate -n file -s signature");
}
