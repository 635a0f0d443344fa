//! Front-end work: a dev server that the user's browser reaches, and a browser in the jail.

use super::{Site, in_jail, installed, on_host, work};
use crate::hosts;
use crate::rig::{Background, Finish, Project, eventually};

crate::on_every_backend!(
    vite_serves_the_host_and_builds,
    headless_chromium,
    the_very_first_connection_succeeds
);

/// Connects as the browser's page would, saves a file, and waits to be told.
const HOT_RELOAD: &str = r#"
import asyncio, pathlib, sys, websockets
async def main():
    async with websockets.connect(sys.argv[1], subprotocols=["vite-hmr"]) as page:
        assert "connected" in await page.recv()
        while True:
            pathlib.Path("main.ts").write_text("document.title = 'second' as string")
            try:
                return print(await asyncio.wait_for(page.recv(), 1))
            except asyncio.TimeoutError:
                pass
asyncio.run(asyncio.wait_for(main(), 60))
"#;

fn vite_serves_the_host_and_builds(project: &Project) {
    on_host(project, &format!("cp -r {}/. .", installed("vite").display()));
    project.write("index.html", "<script type=module src=/main.ts></script>");
    project.write("main.ts", "document.title = 'first' as string");
    project.write("~/reload.py", HOT_RELOAD);

    let port = &hosts::unique().to_string();
    let serve = format!("exec node_modules/.bin/vite --logLevel warn --strictPort --port {port}");
    let server = Background::start(&mut in_jail(project, &["--port", port], &serve));
    let fetch = format!("curl -fsS http://localhost:{port}/main.ts");
    eventually("Vite answers", || project.unjailed(&fetch).stdout.contains("title = \"first\";"));
    assert!(
        on_host(project, &format!("python3 ~/reload.py ws://localhost:{port}/")).contains("reload")
    );
    project.unjailed(&fetch).prints("title = \"second\";");
    drop(server);

    assert!(work(project, "npx vite build >&2; cat dist/assets/*.js").contains("title=`second`"));
}

/// Chromium's own sandbox needs user namespaces, which a jail refuses.
fn headless_chromium(project: &Project) {
    let Site { url, .. } =
        Site::publish(project, "echo 'document.write(\"from afar\")' >$site/far.js");
    let url = url.replace("https", "http");
    project.write(
        "index.html",
        format!(
            "<p><script>document.write(6 * 7 + ' ')</script><script src={url}/far.js></script>"
        ),
    );
    let port = hosts::unique();
    let script = format!(
        "python3 -m http.server -b 127.0.0.1 {port} >&2 & until curl -s localhost:{port} >&2; do sleep 0.05; done
        chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --screenshot --dump-dom http://localhost:{port}/"
    );
    let page = work(project, &script);
    assert!(page.contains("</script>42 ") && page.contains("from afar"), "{page}");
    assert!(std::fs::read(project.path("screenshot.png")).unwrap().starts_with(b"\x89PNG"));
}

/// The shell connects by itself, so no program's start gives the proxy time to get ready.
fn the_very_first_connection_succeeds(project: &Project) {
    let connect =
        "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; echo junk$'\\r\\n' >&3; head -c8 <&3";
    for _ in 0..20 {
        assert_eq!(project.run(&["bash", "-ec", connect]).outcome().ok(), "HTTP/1.1");
    }
}
