//! The password of a proxy port that the host's other programs can reach too.

use std::io;

use hyper::HeaderMap;
use hyper::header::PROXY_AUTHORIZATION;
use ring::digest::{SHA256, digest};

use super::credentials::basic_pair;

/// One jail's own. It is the password, since many clients send nothing when that is empty.
pub(super) struct Token(String);

impl Token {
    pub fn new() -> io::Result<Self> {
        Ok(Self(format!("{:032x}", u128::from_be_bytes(super::random_bytes()?))))
    }

    /// What stands before the `@` in the proxy's URL.
    pub fn user_info(&self) -> String {
        format!("jail:{}", self.0)
    }

    /// Compares digests, so the time that it takes says nothing about the token.
    pub fn is(&self, password: &[u8]) -> bool {
        digest(&SHA256, password).as_ref() == digest(&SHA256, self.0.as_bytes()).as_ref()
    }

    /// Whether a request has it as the password of its Basic credentials.
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let credentials = || basic_pair(headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?);
        credentials().is_some_and(|credentials| {
            credentials.splitn(2, |&byte| byte == b':').nth(1).is_some_and(|it| self.is(it))
        })
    }
}
