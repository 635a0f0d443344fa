//! The manual's examples, run as they are written. Its Rust examples run as doc tests.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::rig::{self, Finish, Project};

/// The fenced blocks of one language in a page of the checkout.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.into()))
        .collect()
}

fn pages() -> Vec<String> {
    let manual =
        std::fs::read_dir("docs").unwrap().map(|page| page.unwrap().path().display().to_string());
    let top = ["README.md", "CHANGELOG.md", "SECURITY.md"].map(String::from);
    manual.filter(|page| page.ends_with(".md")).chain(top).collect()
}

/// A program of a user who has installed vis-jail.
fn installed(project: &Project, program: &str) -> Command {
    let mut command = project.command(program);
    command.env(
        "PATH",
        format!("{}:/usr/local/bin:/usr/bin:/bin", rig::binary().parent().unwrap().display()),
    );
    command
}

#[test]
fn the_readmes_transcript_is_real() {
    let project = Project::new();
    project.write("~/.ssh/id_ed25519", "private key");
    let transcript = blocks("README.md", "console").remove(0);
    let mut shown = String::new();
    for line in transcript.lines().filter(|line| line.starts_with("$ ")) {
        let outcome =
            installed(&project, "sh").args(["-c", &format!("{} 2>&1", &line[2..])]).outcome();
        shown += &format!("{line}\n{}", outcome.stdout);
    }
    assert_eq!(shown.replace(project.home.to_str().unwrap(), "/home/ada"), transcript);
}

#[test]
fn the_python_and_node_examples_print_what_they_say() {
    let project = Project::new();
    for (language, program, file, comment) in
        [("python", "python3", "a.py", "# "), ("js", "node", "a.mjs", "// ")]
    {
        let example = blocks("docs/embedding.md", language).remove(0);
        let outcome = installed(&project, program).arg(project.write(file, &example)).outcome();
        assert_eq!(outcome.ok(), example.rsplit_once(comment).unwrap().1.trim());
    }
}

#[test]
fn the_mcp_example_serves_over_stdio_from_any_folder() {
    let project = Project::new();
    let secret = project.write("~/secret", "");
    project.write(
        "~/notes/server.py",
        "import json, os, sys
for request in map(json.loads, sys.stdin):
    print(json.dumps({'id': request['id'], 'result': os.path.exists(request['params'])}), flush=True)",
    );
    let config = blocks("docs/embedding.md", "json")
        .remove(0)
        .replace("/home/ada", project.home.to_str().unwrap());
    let server =
        serde_json::from_str::<serde_json::Value>(&config).unwrap()["mcpServers"]["notes"].take();
    for folder in [project.home.as_path(), &project.workspace, "/".as_ref()] {
        let mut command = installed(&project, server["command"].as_str().unwrap());
        command.args(server["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
        let mut child = command
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
        for (path, is_visible) in [(project.path("~/notes"), true), (secret.clone(), false)] {
            writeln!(
                child.stdin.as_ref().unwrap(),
                "{}",
                serde_json::json!({"id": 1, "params": path})
            )
            .unwrap();
            assert_eq!(
                answers.next().unwrap().unwrap(),
                format!("{{\"id\": 1, \"result\": {is_visible}}}")
            );
        }
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn the_example_programs_work() {
    let project = Project::new();
    let example = |name: &str| project.command(rig::root().join("build/examples").join(name));
    let repl = example("python_repl").args(["x = 6", "x * 7", "1 / 0"]).outcome();
    repl.exits(0).prints(">>> x * 7\n42\n").prints("ZeroDivisionError");
    let tool = example("shell_tool")
        .args(["echo hi > /tmp/note", "cat /tmp/note", "curl -s private.test"])
        .outcome();
    tool.exits(0).prints("hi\n[exit status: 0]").prints("[the jail refused private.test");
}

#[test]
fn every_config_example_is_valid() {
    let is_config = |yaml: &String| {
        ["jail:", "workspace:", "environment:"].iter().any(|key| yaml.starts_with(key))
    };
    let examples: Vec<String> =
        pages().iter().flat_map(|page| blocks(page, "yaml")).filter(is_config).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        let project = Project::new();
        project.global_config(&example);
        project.vis_jail(&["check"]).outcome().ok();
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(
            |character: char| !character.is_alphanumeric() && !"-_".contains(character),
            "",
        )
    };
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone().into()
            } else {
                std::path::Path::new(&page).with_file_name(file)
            };
            assert!(target.exists(), "{page}: {link}");
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            assert!(fragment.is_empty() || has_heading(), "{page}: {link}");
        }
    }
}

#[test]
fn doctor_tries_each_backend_and_names_what_is_missing() {
    let project = Project::new();
    let report = project.vis_jail(&["doctor", "--ro", "/no/such/root"]).outcome();
    report
        .exits(0)
        .prints("namespaces: works, and is the one used")
        .prints("bwrap: works")
        .prints("/no/such/root");

    // In a user namespace that may hold no others.
    let forbid = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" doctor --json";
    let mut unshare = project.command("unshare");
    let report = unshare
        .args(["--map-current-user", "--keep-caps", "sh", "-c", forbid])
        .arg(rig::binary())
        .outcome();
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(
        (&report["backends"][0]["works"], &report["backends"][1]["works"]),
        (&false.into(), &false.into())
    );
    assert!(report["backends"][0]["fixes"].to_string().contains("sysctl user.max_user_namespaces"));
}

#[test]
fn every_command_has_a_manual_page_and_an_example() {
    let project = Project::new();
    project.vis_jail(&["man", "pages"]).outcome().ok();
    let help = project.vis_jail(&["--help"]).outcome();
    let listed = help.ok().lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands =
        listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let commands: Vec<&str> = commands.collect();
    assert!(commands.contains(&"run") && commands.len() > 15, "{commands:?}");
    for command in commands {
        assert!(project.read(format!("pages/vis-jail-{command}.1")).contains(".SH SYNOPSIS"));
        project.vis_jail(&[command, "--help"]).outcome().prints("Example");
    }
}
