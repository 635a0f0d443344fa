//! Compiles a verdict for each system call into one seccomp program.
//!
//! seccompiler builds the checks on arguments. It cannot notify, and it spends five instructions
//! on each call in a straight line, which the kernel takes long to load. So the calls are found
//! here, by binary search over runs of equal verdicts.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::Error;
use crate::error::Step;

/// Above every system call's number, and below those of the x32 ABI.
const CALLS: usize = 512;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Allow,
    Refuse(i32),
    /// Held until the launcher answers.
    Notify,
    /// Allowed if all the tests of any one alternative pass, and else refused with this `errno`.
    AllowIf(Vec<Vec<Test>>, i32),
    /// The first case whose tests all pass decides, and else the last verdict. None is conditional.
    Cases(Vec<(Vec<Test>, Verdict)>, Box<Verdict>),
}

/// A test of an argument's low 32 bits, which are all that the kernel reads of those tested here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Is(u8, u32),
    IsNot(u8, u32),
    LacksBits(u8, u32),
    /// The bits of this mask have this value.
    Masked(u8, u32, u32),
    /// All 64 bits are zero.
    IsNull(u8),
}

pub(super) struct Filter(Vec<Verdict>);

impl Filter {
    /// `ENOSYS` makes programs fall back, as they would on an older kernel.
    pub(super) fn refusing_everything() -> Self {
        Self(vec![Verdict::Refuse(libc::ENOSYS); CALLS + 1])
    }

    pub(super) fn set(&mut self, calls: &[c_long], verdict: &Verdict) {
        for &call in calls {
            self.0[call as usize] = verdict.clone();
        }
    }

    /// Refuses these calls unless all the tests of any one alternative pass. Then each keeps the
    /// verdict that it has, which must not be conditional.
    pub(super) fn require(&mut self, calls: &[c_long], alternatives: &[Vec<Test>]) {
        for &call in calls {
            let verdict = &mut self.0[call as usize];
            let cases = alternatives.iter().map(|tests| (tests.clone(), verdict.clone())).collect();
            *verdict = Verdict::Cases(cases, Verdict::Refuse(libc::EPERM).into());
        }
    }

    /// Binds this thread and everything that it starts. Gives the descriptor for notifications.
    pub(super) fn install(&self) -> Result<OwnedFd, Error> {
        self.install_with(0)
    }

    /// The same, but no signal interrupts a call once it has been received: a call that is being
    /// performed for its caller must not be made again.
    pub(super) fn install_for_broker(&self) -> Result<OwnedFd, Error> {
        self.install_with(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
    }

    fn install_with(&self, flags: libc::c_ulong) -> Result<OwnedFd, Error> {
        let installed = self.compile().map_err(io::Error::other);
        match installed.and_then(|program| crate::sys::confine::install_filter(&program, flags)) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Err(Error::Unenforceable {
                what: "a jail under another seccomp listener, since the kernel allows only one".into(),
                fix: "start vis-jail outside the other sandbox; on WSL, set networkingMode=nat in .wslconfig".into(),
            }),
            installed => installed.step(|| "install the seccomp filter"),
        }
    }

    fn compile(&self) -> Result<BpfProgram, seccompiler::BackendError> {
        let mut runs: Vec<(u32, &Verdict)> = (0..).zip(&self.0).collect();
        // A check on arguments is compiled for one call, so it never starts a longer run.
        runs.dedup_by(|(_, this), (_, before)| {
            this == before && !matches!(this, Verdict::AllowIf(..) | Verdict::Cases(..))
        });
        let mut program = vec![
            statement(BPF_LD | BPF_W | BPF_ABS, 4),
            jump(BPF_JEQ, ARCHITECTURE, 1, 0),
            statement(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS),
            statement(BPF_LD | BPF_W | BPF_ABS, 0),
        ];
        program.extend(search(&runs)?);
        Ok(program)
    }
}

fn search(runs: &[(u32, &Verdict)]) -> Result<BpfProgram, seccompiler::BackendError> {
    if let [(first, verdict)] = runs {
        return decide(*first, verdict);
    }
    let (below, above) = runs.split_at(runs.len() / 2);
    let lower = search(below)?;
    let branch = match u8::try_from(lower.len()) {
        Ok(distance) => vec![jump(BPF_JGE, above[0].0, distance, 0)],
        Err(_) => {
            vec![jump(BPF_JGE, above[0].0, 0, 1), statement(BPF_JMP | BPF_JA, lower.len() as u32)]
        }
    };
    Ok([branch, lower, search(above)?].concat())
}

fn decide(call: u32, verdict: &Verdict) -> Result<BpfProgram, seccompiler::BackendError> {
    let action = match verdict {
        Verdict::Allow => libc::SECCOMP_RET_ALLOW,
        Verdict::Refuse(errno) => libc::SECCOMP_RET_ERRNO | *errno as u32,
        Verdict::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Verdict::AllowIf(alternatives, errno) => {
            let allowed = either(call, alternatives.iter(), &Verdict::Allow)?;
            return Ok([allowed, decide(call, &Verdict::Refuse(*errno))?].concat());
        }
        Verdict::Cases(cases, otherwise) => {
            let alike = cases.chunk_by(|(_, first), (_, second)| first == second);
            let parts = alike.map(|it| either(call, it.iter().map(|(tests, _)| tests), &it[0].1));
            return Ok(parts
                .chain([decide(call, otherwise)])
                .collect::<Result<Vec<_>, _>>()?
                .concat());
        }
    };
    Ok(vec![statement(BPF_RET | BPF_K, action)])
}

/// Gives the verdict if all the tests of any one alternative pass, and else runs on past its end.
fn either<'a>(
    call: u32,
    alternatives: impl Iterator<Item = &'a Vec<Test>>,
    verdict: &Verdict,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let rules = alternatives
        .map(|tests| SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?));
    let rules = BTreeMap::from([(call.into(), rules.collect::<Result<_, _>>()?)]);
    // Two actions that are never used stand in for the real ones.
    let (failed, passed) = (SeccompAction::Trace(0), SeccompAction::Trace(1));
    let returns = |action: &SeccompAction| statement(BPF_RET | BPF_K, action.clone().into());
    let (on_failure, on_passing) = (returns(&failed), returns(&passed));
    let filter = SeccompFilter::new(rules, failed, passed, std::env::consts::ARCH.try_into()?)?;
    let (mut program, decided) = (BpfProgram::try_from(filter)?, decide(call, verdict)?);
    // The search has checked the architecture and the call already.
    let on_the_call = program.iter().position(|it| *it == jump(BPF_JEQ, call, 0, 1));
    program.drain(..on_the_call.map_or(0, |at| at + 1));
    program.pop_if(|last| *last == on_failure);
    for (left, instruction) in (0..).zip(program.iter_mut().rev()) {
        if *instruction == on_failure {
            *instruction = statement(BPF_JMP | BPF_JA, left);
        } else if *instruction == on_passing {
            instruction.clone_from(&decided[0]);
        }
    }
    Ok(program)
}

fn condition(test: &Test) -> Result<SeccompCondition, seccompiler::BackendError> {
    let (argument, operator, value) = match *test {
        Test::Is(argument, value) => (argument, SeccompCmpOp::Eq, value),
        Test::IsNot(argument, value) => (argument, SeccompCmpOp::Ne, value),
        Test::LacksBits(argument, bits) => (argument, SeccompCmpOp::MaskedEq(bits.into()), 0),
        Test::Masked(argument, mask, bits) => (argument, SeccompCmpOp::MaskedEq(mask.into()), bits),
        Test::IsNull(argument) => {
            return SeccompCondition::new(argument, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0);
        }
    };
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.into())
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k }
}
