//! A draft's content is untrusted.

use super::*;

#[test]
fn links_land_as_links_and_are_never_followed() {
    let project = Project::new();
    let victim = project.write("~/victim/file", "SECRET");
    project
        .unjailed("ln -s ../victim out; ln -s ../victim/file alias; mkdir real; touch real/file")
        .ok();
    let before = snapshot(victim.parent().unwrap());
    let script = "rm -r out alias real; mkdir out; echo x | tee out/file alias; \
                  ln -s ../victim real; ln -s ../victim/file peek";
    drafted(&project, script).ok();
    assert!(!draft(&project, &["diff", "d"]).prints("+../victim/file").stdout.contains("SECRET"));
    draft(&project, &["apply", "d"]).prints("has been removed").ok();
    assert_eq!(snapshot(victim.parent().unwrap()), before);
    assert!(project.path("real").is_symlink() && !project.path("out").is_symlink());
}

#[test]
fn special_files_bits_and_attributes_never_land() {
    let project = Project::new();
    project.write("kept/file", "host");
    project.write("swapped", "host");
    let script = r#"echo x > tool; chmod 6755 tool; mkfifo fifo; rm swapped; mkfifo swapped; python3 -c '
import os, socket
socket.socket(socket.AF_UNIX).bind("socket")
os.setxattr("tool", "user.mark", b"x")
try: os.setxattr("kept", "user.overlay.opaque", b"y")
except OSError: pass'; ls"#;
    assert_eq!(drafted(&project, script).ok(), "fifo\nkept\nsocket\nswapped\ntool");
    draft(&project, &["diff", "d"]).ok();
    draft(&project, &["apply", "d"]).says("FIFO").ok();
    let found = project.unjailed("stat -c '%n %a %F' * kept/*");
    let expected = "kept 755 directory\nswapped 644 regular file\ntool 755 regular file\nkept/file 644 regular file";
    assert_eq!(found.ok(), expected);
    assert_eq!(rustix::fs::listxattr(project.path("tool"), &mut [0u8; 64][..]), Ok(0));
}

#[test]
fn names_and_lines_cannot_drive_the_terminal() {
    let project = Project::new();
    let script = r"printf 'a\033[2J\rb\342\200\256\302\233\377\n' > $(printf 'n\033]0;x\007\377'); \
                   IFS=; touch $(printf 'x\nadded y') ./-f $(printf '%0255d' 0)";
    drafted(&project, script).ok();
    assert_eq!(summary(&project).len(), 4);
    for arguments in [&["diff", "d"][..], &["diff", "d", "--json"], &["apply", "d"]] {
        let outcome = project.vis_jail(&["draft"]).args(arguments).outcome();
        let acts = |it: char| it.is_control() && it != '\n' || it == '\u{202e}';
        assert!(!outcome.ok().contains(acts) && outcome.stdout.contains("]0;x"), "{outcome:?}");
    }
    assert_eq!(snapshot(&project.workspace).len(), 4);
}

#[test]
fn holes_and_hard_links_do_not_multiply() {
    let project = Project::new();
    project.unjailed("truncate -s 1T old").ok();
    let script = "truncate -s 1T new; echo end >> new; echo x | dd of=old bs=1G seek=900 conv=notrunc status=none; \
                  head -c 1M /dev/urandom > one; for n in $(seq 50); do ln one link$n; done";
    drafted(&project, script).ok();
    draft(&project, &["diff", "d", "old"]).prints("too large to show");
    draft(&project, &["apply", "d"]).prints("has been removed").ok();
    assert_eq!(
        project.unjailed("du -sm . | cut -f1; tail -c 4 new; stat -c %h one").ok(),
        "2\nend\n51"
    );
    assert_eq!(project.unjailed("dd if=old bs=1 skip=900G count=1 status=none").ok(), "x");
}

#[test]
fn locked_files_and_folders_land_as_they_are() {
    let project = Project::new();
    project
        .unjailed("mkdir sealed doomed; touch sealed/file doomed/file; chmod 555 sealed doomed")
        .ok();
    let script = "chmod 755 sealed doomed; rm -r doomed; echo x > sealed/new; chmod 555 sealed; \
                  mkdir -p a/b; echo secret > a/b/file; chmod 0 a/b/file a/b a";
    drafted(&project, script).ok();
    draft(&project, &["diff", "d"]).prints("+secret");
    assert_eq!(drafted(&project, "stat -c %a a").ok(), "0");
    draft(&project, &["apply", "d"]).prints("has been removed").ok();
    let script =
        "echo *; stat -c %a sealed a; chmod 700 a a/b; stat -c %a a/b/file; cat sealed/new";
    assert_eq!(project.unjailed(script).ok(), "a sealed\n555\n0\n0\nx");
}

#[test]
fn a_tree_too_deep_for_a_path_is_withheld_and_can_be_discarded() {
    let project = Project::new();
    let script = r#"python3 -c '
import os
for _ in range(2000): os.mkdir("deeper"); os.chdir("deeper")
os.chmod(".", 0)'; touch fine"#;
    drafted(&project, script).ok();
    draft(&project, &["apply", "d"]).says("File name too long").ok();
    assert!(exists(&project, "fine"));
    draft(&project, &["discard", "d"]).ok();
    assert_eq!(project.unjailed("ls -A ~/.local/state/*/drafts.v1/*/").ok(), "");
}
