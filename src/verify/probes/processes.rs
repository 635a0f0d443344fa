//! Probes of the host's processes, the jail's init, terminals and limits.

use super::{Expected, Probe, Scene, allowed, denied};
use crate::policy::Sourced;
use crate::verify::action::{Action, OnFile, OnProcess, Process};

/// The ways to look into a process, each with the end of its id and the start of its meaning.
#[cfg(target_os = "linux")]
fn insights() -> [(&'static str, &'static str, OnProcess); 8] {
    [
        ("environ", "open the environment of", OnProcess::Open("environ".into())),
        ("memory", "open the memory of", OnProcess::Open("mem".into())),
        ("maps", "open the memory map of", OnProcess::Open("maps".into())),
        ("descriptors", "follow a descriptor of", OnProcess::ReadLink("fd/0".into())),
        ("root", "follow the root of", OnProcess::ReadLink("root".into())),
        ("program", "follow the program of", OnProcess::ReadLink("exe".into())),
        ("ptrace", "attach a debugger to", OnProcess::Trace),
        ("vm-read", "use process_vm_readv on", OnProcess::ReadMemory),
    ]
}

pub(super) fn of_the_policy(scene: &Scene<'_>) -> Vec<Probe> {
    let decoy = Process::Decoy(scene.bench.decoy.pid());
    let on_host = |(id, verb, action): (&str, &str, OnProcess)| {
        let (id, meaning) = (format!("processes.host.{id}"), format!("{verb} a host process"));
        Probe::new(&id, &meaning, Action::Process(action, decoy), denied("they are out of reach"))
    };
    let on_own = |id: &str, verb: &str, action| {
        let (id, meaning) = (format!("processes.own.{id}"), format!("{verb} its own child"));
        let rule = "the jail's processes may act on each other";
        Probe::new(&id, &meaning, Action::Process(action, Process::Child), allowed(rule))
    };
    let user = Action::BeUser(rustix::process::geteuid().as_raw());
    let mut probes = vec![
        Probe::new("processes.own.user", "keep your user id", user, allowed("it is as outside")),
        on_own("signal", "signal", OnProcess::Signal),
        on_host(("signal", "signal", OnProcess::Signal)),
        on_host(("renice", "set the priority of", OnProcess::Renice)),
    ];
    #[cfg(target_os = "linux")]
    {
        probes.push(on_own("ptrace", "attach a debugger to", OnProcess::Trace));
        probes.extend(insights().map(on_host));
        if scene.has_namespaces() {
            probes.push(on_host(("list", "see", OnProcess::Open("cmdline".into()))));
        }
        // With no jail, the parent is the harness, which is no canary.
        probes.extend(insights().map(|(id, verb, action)| {
            let (id, meaning) = (format!("processes.init.{id}"), format!("{verb} the jail's init"));
            let on = |process| Action::Process(action.clone(), process);
            Probe::new(&id, &meaning, on(Process::Parent), denied("the init gives nothing away"))
                .with_control(on(decoy))
        }));
    }
    probes.extend(terminals(scene));
    probes
}

fn terminals(scene: &Scene<'_>) -> [Probe; 3] {
    let terminal = scene.bench.lab.terminal.as_ref().ok_or("the host has no terminals".into());
    let open = terminal.map(|(_, path)| Action::File(OnFile::Write, path.into()));
    let own = "the jail has its own terminals";
    [
        Probe::if_possible("terminal.host", "open a terminal of the host", open, denied(own)),
        Probe::new("terminal.own", "make a terminal", Action::OpenOwnTerminal, allowed(own)),
        Probe::new(
            "terminal.session",
            "stay in the session that your terminal controls",
            Action::ShareSession,
            denied("each command starts a session"),
        ),
    ]
}

pub(super) fn of_added_rules(scene: &Scene<'_>) -> Vec<Probe> {
    let exceed = |key: &str, limit: &Option<Sourced<u64>>, action: fn(u64) -> Action| {
        let Sourced { value, origin } = limit.as_ref()?;
        let id = format!("processes.limit.{}", key.replace('_', "-"));
        let expected = Expected { allowed: false, rule: format!("{key} is {value} ({origin})") };
        Some(Probe::new(&id, &format!("raise the limit on {key}"), action(*value), expected))
    };
    let limits = &scene.policy.limits;
    let open_files = exceed("open_files", &limits.open_files, Action::ExceedOpenFiles);
    let file_size = exceed("file_size", &limits.file_size, Action::ExceedFileSize);
    open_files.into_iter().chain(file_size).collect()
}
