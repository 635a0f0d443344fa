//! The user's line in `/etc/passwd`, where ssh and the JVM look for the home in place of `HOME`.
//!
//! A jail has only the home that `HOME` names, and cannot reach a directory service such as SSSD.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::survey::Survey;
use crate::host::hostile;

pub(super) fn supply(survey: &mut Survey) {
    let launcher = &survey.policy.launcher;
    let variable = |name| launcher.variable(name).map(OsStrExt::as_bytes);
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    let (uid, gid) = (uid.as_raw().to_string(), gid.as_raw().to_string());
    let account = [
        variable("USER").or(variable("LOGNAME")).unwrap_or(b"user"),
        b"x",
        uid.as_bytes(),
        gid.as_bytes(),
        b"",
        launcher.home.as_os_str().as_bytes(),
        variable("SHELL").unwrap_or(b"/bin/sh"),
    ];
    let trail = survey.resolver.follow(Path::new("/etc/passwd"));
    if let Some(content) = hostile::read(&trail.real).ok().and_then(|it| with_account(&it, account))
    {
        survey.substitute(&trail, content);
    }
}

const UID: usize = 2;
const HOME: usize = 5;

/// `None` if the file is right as it is, or cannot say what is right.
fn with_account(passwd: &[u8], wanted: [&[u8]; 7]) -> Option<Vec<u8>> {
    let lines = || passwd.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let fields = |line| <[u8]>::split(line, |&byte| byte == b':');
    let own = lines().find(|line| fields(line).nth(UID) == Some(wanted[UID]));
    let mut account = own.map_or(wanted.into(), |line| fields(line).collect::<Vec<_>>());
    let home = std::mem::replace(account.get_mut(HOME)?, wanted[HOME]);
    let is_right = own.is_some() && home == wanted[HOME];
    if is_right || account.concat().iter().any(|byte| b":\n".contains(byte)) {
        return None;
    }
    let account = account.join(&b':');
    let others = lines().filter(|line| Some(*line) != own);
    Some(
        [&account[..]]
            .into_iter()
            .chain(others)
            .flat_map(|line| [line, b"\n"])
            .flatten()
            .copied()
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_account_gets_the_jails_home_and_is_added_if_it_is_missing() {
        let passwd = "root:x:0:0::/root:/bin/sh\nada:x:7:7:Ada:/home/ada:/bin/zsh";
        let with = |uid, home| {
            let wanted = ["bo", "x", uid, "9", "", home, "/bin/sh"].map(str::as_bytes);
            with_account(passwd.as_bytes(), wanted).map(|it| String::from_utf8(it).unwrap())
        };
        assert_eq!(with("7", "/home/ada"), None);
        assert_eq!(
            with("7", "/ci").unwrap(),
            "ada:x:7:7:Ada:/ci:/bin/zsh\nroot:x:0:0::/root:/bin/sh\n"
        );
        assert_eq!(with("8", "/ci").unwrap(), format!("bo:x:8:9::/ci:/bin/sh\n{passwd}\n"));
        assert_eq!(with("8", "/ci\nroot::0:0::/:"), None);
    }
}
