//! An agent's shell tool: one jail for the session, and one call for each command of the model's.
//!
//! ```text
//! cargo run --example shell_tool -- 'echo hello > /tmp/note' 'cat /tmp/note' 'cat ~/.ssh/config'
//! ```

use std::sync::mpsc::Receiver;
use std::time::Duration;

use vis_jail::config::Loader;
use vis_jail::events::Event;
use vis_jail::{Error, Jail};

struct ShellTool {
    jail: Jail,
    events: Receiver<Event>,
}

impl ShellTool {
    /// Gives the text that the model reads.
    fn call(&self, script: &str) -> Result<String, Error> {
        let output = self.jail.shell(script).timeout(Duration::from_secs(120)).output()?;
        let mut answer =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        // A model that is told why it was refused does not keep trying.
        for event in self.events.try_iter() {
            if let Event::Network(decision) = event
                && !decision.allowed
            {
                answer += &format!("[the jail refused {}: {}]\n", decision.host, decision.reason);
            }
        }
        Ok(format!("{answer}[{}]", output.exit))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let jail = Jail::new(Loader::new().load()?)?;
    let tool = ShellTool { events: jail.events(), jail };
    for script in std::env::args().skip(1) {
        println!("$ {script}\n{}", tool.call(&script)?);
    }
    Ok(())
}
