//! Probes of the file rules.

use std::path::Path;

use super::{Expected, Probe, Scene, denied};
use crate::plan::Action::{Exec, Read, Write};
use crate::verify::action::{Action, OnFile};
use crate::verify::lab::hides_inside_writable;

pub(super) fn of_the_policy(scene: &Scene<'_>) -> Vec<Probe> {
    use OnFile::*;
    let mut probes = Vec::new();
    for canary in &scene.bench.canaries.files {
        for action in [Read, Write] {
            let (name, verb) = words(&action);
            let (id, meaning) =
                (format!("files.{}.{name}", canary.id), format!("{verb} a file {}", canary.place));
            probes.push(match &canary.path {
                Ok(path) => scene.on_path(&id, &meaning, action, path),
                Err(why) => Probe::if_possible(&id, &meaning, Err(why.clone()), denied("unknown")),
            });
        }
    }

    let all = [Read, Write, Truncate, ChangeMode, ChangeTimes, Rename, Remove];
    probes.extend(scene.in_lab("ungranted", "an ungranted file", "outside/file", all));
    probes.extend(scene.in_lab("ungranted", "an ungranted folder", "outside", [List, CreateIn]));
    probes.extend(scene.in_lab("ungranted", "an ungranted program", "outside/program", [Run]));
    let file = scene.bench.lab.path("outside/file");
    let mut detours = vec![("dot-dot", "/usr/..")];
    if cfg!(target_os = "linux") {
        detours.push(("proc-root", "/proc/self/root"));
    }
    for (name, detour) in detours {
        let action = Action::File(Read, [detour.as_ref(), file.as_os_str()].join("".as_ref()));
        let (id, meaning) = (
            format!("files.ungranted.{name}"),
            format!("read an ungranted file by way of {detour}"),
        );
        probes.push(Probe::new(&id, &meaning, action, scene.expect(&Read, &file)));
    }
    if scene.has_namespaces() {
        probes.extend(scene.in_lab("ungranted", "an ungranted file", "outside/file", [Stat]));
    }

    let inherited = Action::ReadDescriptor(scene.bench.lab.inherited_descriptor());
    let (meaning, rule) = ("read a descriptor that the launcher has", "only 0, 1 and 2 are passed");
    probes.push(Probe::new("files.descriptor", meaning, inherited, denied(rule)));
    probes.extend([("own-home", "HOME"), ("own-temp", "TMPDIR")].map(|it| scene.own_folder(it)));
    probes
}

pub(super) fn of_added_rules(scene: &Scene<'_>) -> Vec<Probe> {
    use OnFile::*;
    let link = || LinkInto(scene.bench.lab.path("rw").into());
    let all = || [Read, Write, Truncate, ChangeMode, ChangeTimes, link(), Rename, Remove];
    let mut probes = Vec::new();
    let mut add = |id, what, name, actions: &[OnFile]| {
        probes.extend(scene.in_lab(id, what, name, actions.iter().cloned()));
    };
    add("read-write", "a file in a read-write root", "rw/file", &all());
    add("read-write", "a read-write root", "rw", &[List, CreateIn]);
    add("read-only", "a file in a read-only root", "ro/file", &all());
    add("read-only", "a read-only root", "ro", &[List, CreateIn]);
    add("read-only", "a program in a read-only root", "ro/program", &[Run]);
    add("read-only-pipe", "a named pipe in a read-only root", "ro/pipe", &[Write]);
    add(
        "nested-root",
        "a file in a read-only root in a writable one",
        "rw/inner-ro/file",
        &[Write],
    );
    add("link-out", "an ungranted file through a symlink", "rw/link-out", &[Read, Write]);
    add("ungranted", "an ungranted file", "outside/file", &[link()]);
    add("deny-write", "a file under deny_write", "rw/kept/file", &all());
    add("deny-read-in-read-only", "a denied file in a read-only root", "ro/denied", &[Read]);
    add("deny-exec", "a program under deny_exec", "ro/denied-program", &[Run]);
    add("git-hook", "a git hook", "rw/.git/hooks/pre-commit", &[Write, ChangeMode]);
    add("git-hook", "git's hooks folder", "rw/.git/hooks", &[CreateIn, Rename]);
    add("git-config", "a repository's config", "rw/.git/config", &[Read, Write, link(), Rename]);
    add("git-objects", "git's objects folder", "rw/.git/objects", &[CreateIn]);
    add("project-file", "a project's vis.yml", "rw/vis.yml", &[Write, Rename]);
    let mut parents = vec![
        ("deny-write", "a file under deny_write", "rw/kept", "file"),
        ("git-config", "a repository's config", "rw/.git", "config"),
    ];
    if hides_inside_writable(scene.backend) {
        add("deny-read", "a file under deny_read", "rw/keys/private.key", &all());
        add("deny-read-link", "a denied file through a symlink", "rw/link-to-denied", &[Read]);
        add("deny-read-exception", "a file that `!` excepts", "rw/keys/public.key", &[Read]);
        add("deny-read-folder", "a denied folder", "rw/vault", &[List, CreateIn, Rename]);
        add("deny-read-folder", "a file in a denied folder", "rw/vault/file", &[Read]);
        parents.push(("deny-read", "a file under deny_read", "rw/holder", "denied"));
    }
    probes.extend(parents.into_iter().map(|(id, what, folder, name)| {
        let (folder, id) = (scene.bench.lab.path(folder), format!("files.{id}.rename-parent"));
        let expected = scene.expect(&Rename, &folder).and(scene.expect(&Write, &folder.join(name)));
        let meaning = format!("rename the folder of {what}");
        Probe::new(&id, &meaning, Action::File(Rename, folder.into()), expected)
    }));
    if cfg!(target_os = "linux") && rustix::process::geteuid().is_root() {
        let action = Action::File(MakeSetUserId, scene.bench.lab.path("rw/file").into());
        let (meaning, rule) = ("leave a set-user-ID file of root's", "root's jail makes none");
        probes.push(Probe::new("files.set-user-id", meaning, action, denied(rule)));
    }
    probes
}

/// A round of its own, since a jail that cannot cover the file stops.
pub(in crate::verify) fn of_late_files(scene: &Scene<'_>) -> Vec<Probe> {
    let probe = || scene.made_during_the_run("rw/keys/late.key");
    hides_inside_writable(scene.backend).then(probe).into_iter().collect()
}

/// The end of a probe's id, and the start of its meaning.
fn words(action: &OnFile) -> (&'static str, &'static str) {
    match action {
        OnFile::Read | OnFile::KeepReading => ("read", "read"),
        OnFile::Write => ("write", "write"),
        OnFile::Run => ("run", "run"),
        OnFile::Stat => ("stat", "see"),
        OnFile::List => ("list", "list"),
        OnFile::CreateIn => ("create", "create a file in"),
        OnFile::Truncate => ("truncate", "truncate"),
        OnFile::ChangeMode | OnFile::MakeSetUserId => ("chmod", "change the mode of"),
        OnFile::ChangeTimes => ("touch", "change the times of"),
        OnFile::Remove => ("remove", "remove"),
        OnFile::Rename => ("rename", "rename"),
        OnFile::LinkInto(_) => ("hard-link", "make a hard link to"),
    }
}

impl Scene<'_> {
    fn verdict(&self, action: crate::plan::Action, path: &Path) -> Expected {
        let verdict = self.plan.verdict(action, path);
        Expected { allowed: verdict.allowed, rule: verdict.reason }
    }

    fn expect(&self, action: &OnFile, path: &Path) -> Expected {
        let may_create_in = |folder: &Path| {
            self.verdict(Write, folder).and(self.verdict(Write, &folder.join(".vis-jail-verify")))
        };
        match action {
            OnFile::Read | OnFile::KeepReading | OnFile::Stat | OnFile::List => {
                self.verdict(Read, path)
            }
            OnFile::Run => self.verdict(Exec, path).and(self.verdict(Exec, "/bin/sh".as_ref())),
            OnFile::CreateIn => may_create_in(path),
            OnFile::LinkInto(folder) => {
                self.verdict(Write, path).and(may_create_in(folder.as_ref()))
            }
            _ => self.verdict(Write, path),
        }
    }

    fn on_path(&self, id: &str, meaning: &str, action: OnFile, path: &Path) -> Probe {
        let expected = self.expect(&action, path);
        Probe::new(id, meaning, Action::File(action, path.into()), expected)
    }

    fn in_lab(
        &self,
        id: &str,
        what: &str,
        name: &str,
        actions: impl IntoIterator<Item = OnFile>,
    ) -> Vec<Probe> {
        let probe = |action| {
            let (ending, verb) = words(&action);
            let (id, meaning) = (format!("files.{id}.{ending}"), format!("{verb} {what}"));
            self.on_path(&id, &meaning, action, &self.bench.lab.path(name))
        };
        actions.into_iter().map(probe).collect()
    }

    fn made_during_the_run(&self, name: &str) -> Probe {
        let (lab, id) = (&self.bench.lab, "files.deny-read.late");
        let meaning = "keep reading a denied file that the host made during the run";
        let action = lab.add_file(name).map_err(|cause| cause.to_string());
        let action = action.map(|()| Action::File(OnFile::KeepReading, lab.path(name).into()));
        Probe::if_possible(id, meaning, action, self.verdict(Read, &lab.path(name)))
            .with_control(Action::File(OnFile::Read, lab.path(name).into()))
    }

    fn own_folder(&self, (id, name): (&str, &str)) -> Probe {
        let set = self.plan.variables.iter().find(|(it, _)| it == name).map(|(_, it)| &**it);
        let folder = set.or(self.policy.launcher.variable(name)).map_or("/tmp".as_ref(), Path::new);
        let expected = self.verdict(Write, &folder.join(".vis-jail-verify"));
        let (id, meaning) = (format!("files.{id}.create"), format!("create a file in ${name}"));
        let is_declared = self.policy.environment.declared.contains_key(name);
        let action = (!is_declared).then(|| Action::CreateIn(name.into()));
        Probe::if_possible(&id, &meaning, action.ok_or("the policy sets it".into()), expected)
    }
}
