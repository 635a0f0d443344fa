//! Tools that ignore the variables that lead to the jail's files, or cannot bear their long paths.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::quarters::Furnishing;
use crate::plan::layout::GeneratedFile;
use crate::text::shell_word;

/// ssh itself would look in the account's home, and not in the private one.
const SSH_CONFIG: &str = "Include ~/.ssh/config
Host *
    UserKnownHostsFile ${HOME}/.ssh/known_hosts
    Include /etc/ssh/ssh_config
";

/// Adds what they need to the jail's own folder, and gives the variables that lead them there.
pub(super) fn accommodate(
    quarters: &mut Furnishing,
    private_home: Option<&Path>,
    supplied: &[GeneratedFile],
) -> Vec<(OsString, OsString)> {
    // tmux resolves links, and then needs room for a socket's name.
    let mut variables = vec![("TMUX_TMPDIR".into(), quarters.shared_memory().into())];
    // The host's search list would be tried before the name itself. The launcher applies it.
    variables.push(("RES_OPTIONS".into(), "ndots:0".into()));
    if let Some(home) = private_home {
        // gpg keeps its sockets in there.
        let gnupg = quarters.add_link("home", home).join(".gnupg");
        let ssh = format!("ssh -F {}", shell_word(quarters.add_file("ssh_config", SSH_CONFIG)));
        variables.push(("GNUPGHOME".into(), gnupg.into()));
        variables.push(("GIT_SSH_COMMAND".into(), ssh.into()));
    }
    // wget with GnuTLS reads no CA variable, and the system's bundle cannot be replaced.
    let is_bundle = |path: &&PathBuf| path.extension().is_some_and(|it| it == "crt" || it == "pem");
    let bundle = supplied.iter().map(|file| &file.path).find(is_bundle);
    if let Some(bundle) = bundle.and_then(|usual| quarters.place_of(usual)) {
        let settings = format!("ca_certificate = {}\n", bundle.display());
        variables.push(("WGETRC".into(), quarters.add_file("wgetrc", &settings).into()));
    }
    variables
}
