//! A day's first job: clone, compile and install, with the user's secrets out of reach.

use crate::hosts;
use crate::rig::{Finish, Project};

crate::on_every_backend!(a_project_is_cloned_built_and_installed);

const WHEEL: &str = r#"
import sys, zipfile
with zipfile.ZipFile(f"{sys.argv[1]}/greeting-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greeting.py", "print('hello from Python')")
    wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
    wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("greeting-1.0.dist-info/RECORD", "")
"#;

fn a_project_is_cloned_built_and_installed(project: &Project) {
    let site = format!("site{}", hosts::unique());
    let served = hosts::path("www").join(&site);
    project.write("~/source/Makefile", "hello: hello.c\n");
    project.write(
        "~/source/hello.c",
        "#include <stdio.h>\nint main(void) { puts(\"hello from C\"); }\n",
    );
    project.write("~/wheel.py", WHEEL);
    let publish = format!(
        "set -e; cd ~/source; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first
        mkdir -p {0}/simple/greeting; python3 ~/wheel.py {0}/simple/greeting
        git clone -q --bare . {0}/hello.git; git -C {0}/hello.git update-server-info",
        served.display()
    );
    project.unjailed(&publish).ok();
    project.write("~/.ssh/id_ed25519", "a private key");
    project.global_config("jail: {network: {allowed_domains: [allowed.test, private.test]}}");

    let work = format!(
        "set -e; git clone -q https://allowed.test/files/{site}/hello.git; make -sC hello; hello/hello
        python3 -m venv venv; venv/bin/pip install -q -i https://allowed.test/files/{site}/simple greeting
        venv/bin/python -m greeting; echo token:$AMBIENT_TOKEN"
    );
    let outcome = project.run(&["-c", &work]).env("AMBIENT_TOKEN", "secret").outcome();
    assert_eq!(outcome.ok(), "hello from C\nhello from Python\ntoken:");
    project.contained("cat ~/.ssh/id_ed25519");
    project.contained(&format!("git ls-remote https://other.test/files/{site}/hello.git"));
    project.contained(&format!("git ls-remote https://private.test/files/{site}/hello.git"));
}
