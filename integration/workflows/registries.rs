//! Package managers fetch from the registry that the user configured, which is all that their
//! profile has to allow, and fill caches that are the jail's own.

use super::{Site, on_host, work, work_with};
use crate::rig::Project;

crate::on_every_backend!(cargo, npm, pip, uv, go_modules, maven, ruby_gems);

/// The second script runs with no network, on what the first left in the private home.
#[track_caller]
fn fetches_once(project: &Project, profile: &str, cache: &str, [online, offline]: [&str; 2]) {
    let hello = "hello from the registry";
    assert_eq!(work_with(project, &["--profile", profile], online), hello);
    assert_eq!(work_with(project, &["--no-network"], offline), hello);
    assert!(!project.path(cache).exists(), "the host's {cache} was written");
}

fn cargo(project: &Project) {
    let Site { url, .. } = Site::publish(
        project,
        r#"mkdir -p greeting-1.0.0/src $site/gr/ee $site/crates/greeting/1.0.0
        printf '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n' >greeting-1.0.0/Cargo.toml
        echo 'fn main() { println!("cargo:rustc-env=FROM=the registry"); }' >greeting-1.0.0/build.rs
        echo 'pub const TEXT: &str = concat!("hello from ", env!("FROM"));' >greeting-1.0.0/src/lib.rs
        sum=$(tar -cz greeting-1.0.0 | tee $site/crates/greeting/1.0.0/download | sha256sum | cut -c-64)
        echo '{"dl": "'$url'/crates"}' >$site/config.json
        echo '{"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "'$sum'"}' >$site/gr/ee/greeting"#,
    );
    project.write(
        "~/.cargo/config.toml",
        format!(
            "[source.crates-io]\nreplace-with = \"mirror\"\n[source.mirror]\nregistry = \"sparse+{url}/\"\n"
        ),
    );
    project.write(
        "src/main.rs",
        "fn main() { println!(\"{}\", greeting::TEXT); }\n#[test] fn runs() { main() }",
    );
    let online =
        "cargo init -q; echo 'greeting = \"1\"' >>Cargo.toml; cargo test -q >&2; cargo run -q";
    let offline = "cargo install -q --debug --offline --locked --path . --target-dir $(mktemp -d)
        ${CARGO_HOME:-~/.cargo}/bin/project";
    fetches_once(project, "rust", "~/.cargo/registry", [online, offline]);
    let settings = project.write("~/.cargo/config.toml", "[registry]\ntoken = \"hunter2\"\n");
    project.contained(&format!("grep hunter2 {}", settings.display()));
}

fn npm(project: &Project) {
    let Site { url, .. } = Site::publish(
        project,
        r#"mkdir package; fields='"name": "greeting", "version": "1.0.0", "bin": {"greet": "greet.js"}'
        echo "{$fields}" >package/package.json
        printf '#!/usr/bin/env node\nconsole.log("hello from the registry")\n' >package/greet.js
        sum=$(tar -cz package | tee $site/greeting.tgz | sha1sum | cut -c-40)
        dist='"dist": {"tarball": "'$url'/greeting.tgz", "shasum": "'$sum'"}'
        echo '{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {'"$fields, $dist}}}" >$site/greeting"#,
    );
    project.write("~/.npmrc", format!("registry={url}/\n"));
    project.write("package.json", r#"{"scripts": {"test": "greet"}}"#);
    let online = "npm install --no-audit greeting >&2; npm test --silent";
    let offline = "npm ci --offline --no-audit >&2; npx --offline greet";
    fetches_once(project, "node", "~/.npm", [online, offline]);
}

fn python_index(project: &Project) -> String {
    let site = Site::publish(
        project,
        r#"about=greeting-1.0.dist-info; mkdir $about $site/greeting
        echo 'def main(): print("hello from the registry")' >greeting.py
        printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' >$about/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$about/WHEEL
        printf '[console_scripts]\ngreet = greeting:main\n' >$about/entry_points.txt
        printf '%s,,\n' greeting.py $about/{METADATA,WHEEL,entry_points.txt,RECORD} >$about/RECORD
        zip -qr $site/greeting/greeting-1.0-py3-none-any.whl ."#,
    );
    site.url
}

fn pip(project: &Project) {
    let index = python_index(project);
    project.write("~/.config/pip/pip.conf", format!("[global]\nindex-url = {index}\n"));
    let online = "python3 -m venv .venv; . .venv/bin/activate; pip install -q greeting; greet";
    fetches_once(project, "python", "~/.cache/pip", [online, ".venv/bin/greet"]);
}

fn uv(project: &Project) {
    let index = python_index(project);
    project
        .write("~/.config/uv/uv.toml", format!("[[index]]\nurl = \"{index}\"\ndefault = true\n"));
    let online = "uv init -q; uv add -q greeting; uv run -q greet";
    let offline = "rm -r .venv; uv run -q --offline greet";
    fetches_once(project, "python", "~/.cache/uv", [online, offline]);
    // Its environment must not depend on the jail's cache, which lies elsewhere on the host.
    assert_eq!(on_host(project, ".venv/bin/greet"), "hello from the registry");
}

fn go_modules(project: &Project) {
    Site::publish(
        project,
        r#"module=allowed.test/greeting; versions=$site/$module/@v; mkdir -p $module@v1.0.0 $versions
        echo "module $module" | tee $versions/v1.0.0.mod >$module@v1.0.0/go.mod
        printf 'package greeting\nconst Text = "hello from the registry"\n' >$module@v1.0.0/greeting.go
        zip -qrD $versions/v1.0.0.zip $module@v1.0.0
        echo v1.0.0 >$versions/list; echo '{"Version": "v1.0.0"}' >$versions/v1.0.0.info
        go env -w GOPROXY=$url GONOSUMDB=allowed.test GOFLAGS=-modcacherw"#,
    );
    project.write("main.go", "package main\nimport (\"fmt\"; \"allowed.test/greeting\")\nfunc main() { fmt.Println(greeting.Text) }");
    project.write(
        "main_test.go",
        "package main\nfunc Example() {\nmain()\n// Output: hello from the registry\n}",
    );
    let online =
        "go mod init project; go get allowed.test/greeting@v1.0.0; go test -vet=off >&2; go run .";
    fetches_once(project, "go", "~/go", [online, "go install; $(go env GOPATH)/bin/project"]);
}

fn maven(project: &Project) {
    let Site { url, .. } = Site::publish(project, "ln -s /usr/share/maven-repo $site/maven");
    let mirror = format!("<id>company</id><mirrorOf>*</mirrorOf><url>{url}/maven</url>");
    project.write(
        "~/.m2/settings.xml",
        format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"),
    );
    project.write(
        "src/main/java/Main.java",
        "class Main { public static void main(String[] a) { System.out.println(\"hello from the registry\"); } }",
    );
    project.write(
        "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>app</artifactId><version>1</version>
        <properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties></project>",
    );
    // Debian has one version of each plugin, and not the one that Maven would pick.
    let build = |flags: &str| {
        format!(
            "goal() {{ echo org.apache.maven.plugins:maven-$1-plugin:$(ls -v /usr/share/maven-repo/org/apache/maven/plugins/maven-$1-plugin | tail -1):$2; }}
            rm -rf target; mvn -B -q {flags} $(goal compiler compile) $(goal jar jar) >&2; java -cp target/app-1.jar Main"
        )
    };
    fetches_once(project, "jvm", "~/.m2/repository", [&build(""), &build("--offline")]);
}

fn ruby_gems(project: &Project) {
    project.write("lib/greeting.rb", "puts 'hello from a gem'");
    project.write(
        "greeting.gemspec",
        "Gem::Specification.new('greeting', '1.0') { |s| s.summary = 'hi'; s.authors = ['a']; s.files = ['lib/greeting.rb'] }",
    );
    work(
        project,
        "gem build -q greeting.gemspec; gem install --local --no-document greeting-1.0.gem",
    );
    assert_eq!(work(project, "ruby -rgreeting -e ''"), "hello from a gem");
    assert_eq!(on_host(project, "gem list greeting"), "");
}
