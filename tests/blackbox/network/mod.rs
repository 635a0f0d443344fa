//! The network, from inside a jail, against the test hosts.

mod chain;
mod credentials;
mod direct;
mod hooks;
mod inspection;
mod lanes;
mod limits;
mod ports;

use crate::rig::{Background, Project};

/// What makes curl take each lane that carries TLS: CONNECT, SOCKS5 and a direct connection.
const TUNNELS: [&str; 3] = ["--proxytunnel", "--proxy socks5h://127.0.0.1:61080", "--noproxy '*'"];

/// Sets the `network` block, given as the inside of a YAML flow mapping.
fn network(project: &Project, keys: &str) {
    project.global_config(&format!("jail:\n  network: {{{keys}}}\n"));
}

/// Writes a Python program, and gives the command that runs it.
fn python(project: &Project, program: &str) -> String {
    let name = format!("program{}.py", crate::hosts::unique());
    project.write(&name, program);
    format!("python3 {name}")
}

/// A server on the host's loopback, for three names and no address. It repeats `Authorization`.
fn local_tls_server(project: &Project) -> (Background, u16) {
    let (port, ca) = (crate::hosts::unique(), crate::hosts::path("ca").display().to_string());
    let issue = format!(
        "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=local -keyout ../key -out ../leaf \
         -CA {ca}.pem -CAkey {ca}.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=DNS:localhost,DNS:api.localhost,DNS:other.localhost"
    );
    project.unjailed(&issue).ok();
    let program = format!(
        "import http.server, ssl
class Echo(http.server.BaseHTTPRequestHandler):
    def log_message(*_): pass
    def do_GET(self):
        body = ('got %s' % self.headers['Authorization']).encode()
        self.send_response(200); self.send_header('Content-Length', len(body)); self.end_headers()
        self.wfile.write(body)
server, tls = http.server.HTTPServer(('127.0.0.1', {port}), Echo), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('../leaf', '../key')
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()"
    );
    let server = Background::start(project.command("python3").args(["-c", &program]));
    let get = format!("curl -fsS https://localhost:{port}/");
    crate::rig::eventually("it serves", || project.unjailed(&get).status.success());
    (server, port)
}
