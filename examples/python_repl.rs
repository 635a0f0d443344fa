//! A Python session that keeps its state between an agent's calls, in a jail with no network.
//!
//! ```text
//! cargo run --example python_repl -- 'x = 6' 'x * 7' '1 / 0'
//! ```

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::process::ChildStdout;

use vis_jail::config::Loader;
use vis_jail::{Child, Jail, Stdio};

/// Takes code, and answers with what it printed, each as a line of JSON.
const SERVER: &str = "
import code, contextlib, io, json, sys
session = code.InteractiveInterpreter()
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(printed):
        session.runsource(json.loads(line) + '\\n')
    print(json.dumps(printed.getvalue()), flush=True)
";

struct Repl {
    python: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Repl {
    fn start(jail: &Jail) -> Result<Self, vis_jail::Error> {
        let mut command = jail.command("python3");
        command.args(["-c", SERVER]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut python = command.kill_on_drop(true).spawn()?;
        let answers = BufReader::new(python.stdout.take().expect("it is piped")).lines();
        Ok(Self { python, answers })
    }

    fn run(&mut self, code: &str) -> io::Result<String> {
        writeln!(self.python.stdin.as_ref().expect("it is piped"), "{}", serde_json::json!(code))?;
        let answer = self.answers.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok(serde_json::from_str(&answer)?)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let jail = Jail::new(Loader::new().no_network().load()?)?;
    let mut repl = Repl::start(&jail)?;
    for code in std::env::args().skip(1) {
        print!(">>> {code}\n{}", repl.run(&code)?);
    }
    Ok(())
}
