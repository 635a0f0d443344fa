//! The one gate. Every lane asks it, and it reports every decision.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::chain::Chain;
use super::credentials::Credentials;
use super::failure::Failure;
use super::hooks::{Answer, Filter, Hooks};
use super::http::Pool;
use super::lock;
use super::relay::Relay;
use super::resolve::Resolver;
use super::stand_ins::StandIns;
use super::token::Token;
use super::trust::Trust;
use crate::events::{Event, NetworkDecision, Observer};
use crate::policy::network::{Host, NetworkPolicy, Target, Verdict};

/// Open connections of one jail. The next one waits.
pub(super) const MAX_CONNECTIONS: usize = 4096;

/// How a connection arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Http,
    Connect,
    Socks,
    Direct,
}

impl Lane {
    fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Connect => "connect",
            Self::Socks => "socks",
            Self::Direct => "direct",
        }
    }
}

/// What the command is trying to do.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub lane: Lane,
    pub target: &'a Target,
    /// The method, and the path without its query.
    pub request: Option<(&'a str, &'a str)>,
}

/// Why an attempt may go ahead.
pub(super) enum Leave<'a> {
    Policy(Verdict<'a>),
    User,
}

pub(super) struct Gate {
    pub policy: NetworkPolicy,
    pub credentials: Credentials,
    pub trust: Trust,
    pub chain: Chain,
    pub resolver: Resolver,
    pub stand_ins: StandIns,
    pub relay: Relay,
    pub pool: Pool,
    pub observer: Observer,
    /// Set if the proxy port is on the host's loopback.
    pub token: OnceLock<Token>,
    hooks: Hooks,
    connections: Arc<Semaphore>,
    /// The user's lasting answers: whether each target is allowed.
    answers: Arc<Mutex<HashMap<Target, bool>>>,
    one_question: Arc<tokio::sync::Mutex<()>>,
}

impl Gate {
    pub fn new(
        policy: NetworkPolicy,
        credentials: Credentials,
        trust: Trust,
        chain: Chain,
        hooks: Hooks,
        observer: Observer,
    ) -> Self {
        Self {
            policy,
            credentials,
            trust,
            chain,
            resolver: Resolver::new(hooks.keeps_to_loopback),
            stand_ins: StandIns::default(),
            relay: Relay::default(),
            pool: Pool::default(),
            observer,
            token: OnceLock::new(),
            hooks,
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            answers: Arc::default(),
            one_question: Arc::default(),
        }
    }

    /// Waits until the jail may have one more connection.
    pub async fn slot(&self) -> OwnedSemaphorePermit {
        self.connections.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Whether so many connections are open that their memory counts for more than their speed.
    pub fn is_crowded(&self) -> bool {
        MAX_CONNECTIONS - self.connections.available_permits() > 256
    }

    /// Decides on the target as it is written. The dialer checks a name's addresses.
    pub async fn admit<'a>(&'a self, attempt: Attempt<'a>) -> Result<Leave<'a>, Failure> {
        let own = attempt.target.host.address().map(|_| self.resolver.own_addresses());
        let own = own.transpose().map_err(|cause| Failure::upstream(attempt.target, cause))?;
        let verdict = self.policy.decide(attempt.target, own.as_deref().unwrap_or_default());
        if verdict.is_allowed() {
            Ok(Leave::Policy(verdict))
        } else if self.would_ask(&verdict) && Box::pin(self.ask(attempt.target)).await {
            Ok(Leave::User)
        } else {
            Err(self.deny(attempt, &verdict))
        }
    }

    pub fn would_ask(&self, verdict: &Verdict) -> bool {
        self.hooks.ask.is_some() && verdict.is_undecided()
    }

    async fn ask(&self, target: &Target) -> bool {
        let known = || lock(&self.answers).get(target).copied();
        if let Some(allowed) = known() {
            return allowed;
        }
        let turn = self.one_question.clone().lock_owned().await;
        let (None, Some(ask)) = (known(), self.hooks.ask.clone()) else {
            return known() == Some(true);
        };
        let (question, answers) = (target.clone(), self.answers.clone());
        // The client may leave before the user has answered.
        let asked = tokio::task::spawn_blocking(move || {
            let answer = catch_unwind(AssertUnwindSafe(|| ask(&question))).unwrap_or(Answer::No);
            if answer != Answer::Once {
                lock(&answers).insert(question, answer == Answer::ForThisRun);
            }
            drop(turn);
            answer != Answer::No
        });
        asked.await.unwrap_or(false)
    }

    /// Whether everything sent to the target must be HTTP that the proxy can read.
    pub fn inspects(&self, target: &Target) -> bool {
        self.policy.limits_requests(target)
            || self.filter_for(target).is_some()
            || (self.credentials.any_for(target) && !self.policy.excludes(target))
    }

    pub fn filter_for(&self, target: &Target) -> Option<&Arc<dyn Filter>> {
        let (hosts, filter) = self.hooks.filter.as_ref()?;
        let listed = hosts.iter().any(|hosts| hosts.matches(&target.host, target.port));
        (listed && !self.policy.excludes(target)).then_some(filter)
    }

    pub fn report_allowed(&self, attempt: Attempt, leave: &Leave) {
        self.observer.emit(|| {
            let reason = match leave {
                Leave::Policy(verdict) => verdict.reason(),
                Leave::User => "allowed when asked".into(),
            };
            Event::Network(NetworkDecision { allowed: true, ..describe(attempt, reason, None) })
        });
    }

    /// Reports the policy's refusal.
    pub fn deny(&self, attempt: Attempt, verdict: &Verdict) -> Failure {
        self.refuse(attempt, verdict.reason(), verdict.fix())
    }

    /// Reports a refusal.
    pub fn refuse(&self, attempt: Attempt, reason: String, fix: Option<String>) -> Failure {
        let hint = fix.as_ref().map(|fix| format!("; to allow it: {fix}")).unwrap_or_default();
        let line = format!("refused {}: {reason}{hint}", attempt.target);
        self.observer.emit(|| Event::Network(describe(attempt, reason, fix)));
        Failure::Refused(line)
    }

    pub fn report_lookup(&self, host: &Host, verdict: &Verdict) {
        self.observer.emit(|| {
            Event::Network(NetworkDecision {
                allowed: verdict.is_allowed(),
                lane: "dns".into(),
                host: host.to_string(),
                port: None,
                method: None,
                path: None,
                reason: verdict.reason(),
                fix: verdict.fix(),
            })
        });
    }
}

fn describe(attempt: Attempt, reason: String, fix: Option<String>) -> NetworkDecision {
    NetworkDecision {
        allowed: false,
        lane: attempt.lane.name().into(),
        host: attempt.target.host.to_string(),
        port: Some(attempt.target.port),
        method: attempt.request.map(|(method, _)| method.into()),
        path: attempt.request.map(|(_, path)| path.into()),
        reason,
        fix,
    }
}
