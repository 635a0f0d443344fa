//! Reads the part of the profile language that vis-jail writes, and decides as Seatbelt is
//! documented to. It does not know what `system.sb` allows.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::matcher::Node;

/// One unknown name makes `sandbox-exec` refuse a whole profile. Each of these appears in a
/// published profile that runs on macOS; look a new one up before adding it.
const OPERATIONS: &str = "default appleevent-send file-clone file-ioctl file-link file-read* \
    file-read-data file-read-metadata file-read-xattr file-write* file-write-create \
    file-write-data file-write-unlink iokit-open ipc-posix-sem ipc-posix-shm job-creation lsopen \
    mach-lookup mach-priv-task-port network-bind network-inbound network-outbound process-exec* \
    process-fork process-info* process-info-listpids pseudo-tty signal sysctl-read sysctl-write \
    system-fcntl system-mac-syscall system-socket user-preference-write";
/// Published likewise. No request in these tests has what they ask about.
const OTHER_FILTERS: &str = "extension fcntl-command iokit-registry-entry-class mac-policy-name \
    mac-syscall-number socket-domain";

#[derive(Debug, PartialEq)]
enum Term {
    Word(String),
    Text(Vec<u8>),
    List(Vec<Term>),
}

/// What an operation acts on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Object<'a> {
    /// A real path, and its `vnode-type`.
    File(&'a Path, &'a str),
    Socket(&'a Path),
    /// A protocol, an address and a port.
    Port(&'a str, &'a str, u16),
    /// A Mach service or a sysctl.
    Name(&'a str),
    /// A process, as `target` describes it.
    Process(&'a str),
}

type Test = Box<dyn Fn(Object) -> bool>;

struct Rule {
    allows: bool,
    operation: String,
    /// With none, it applies to everything.
    filters: std::rc::Rc<Vec<Test>>,
}

pub(super) struct Sandbox {
    terms: Vec<Term>,
    rules: Vec<Rule>,
}

impl Sandbox {
    pub(super) fn new(text: &str, parameters: &[OsString]) -> Self {
        let mut known = HashMap::from([(&b"MARK"[..], &b"vis-jail.RUN"[..])]);
        for parameter in parameters {
            let mut parts = parameter.as_bytes().splitn(2, |&byte| byte == b'=');
            known.insert(parts.next().unwrap(), parts.next().unwrap());
        }
        let mut rest = text.as_bytes();
        let terms = read(&mut rest, &known);
        assert!(rest.is_empty(), "unbalanced parentheses");

        let mut rules = Vec::new();
        for term in &terms {
            let (action, rest) = term.call();
            if matches!(action, "version" | "import") {
                continue;
            }
            assert!(matches!(action, "allow" | "deny"), "{action}");
            let (operations, filters) =
                rest.split_at(rest.iter().take_while(|it| matches!(it, Term::Word(_))).count());
            let filters = std::rc::Rc::new(filters.iter().map(test).collect());
            rules.extend(operations.iter().map(Term::word).map(|operation| {
                assert!(is_among(operation, OPERATIONS), "{operation} is not a known operation");
                let filters = std::rc::Rc::clone(&filters);
                Rule { allows: action == "allow", operation: operation.into(), filters }
            }));
        }
        Self { terms, rules }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.terms == other.terms
    }

    /// Accounts of Seatbelt differ: either the last rule to match wins, or the last among those
    /// that name the operation most exactly, filtered ones first. A profile must not depend on it.
    pub(super) fn allows(&self, operation: &str, object: Object) -> bool {
        let exactness = |rule: &Rule| match rule.operation.strip_suffix('*') {
            Some(stem) => operation.starts_with(stem).then_some(1),
            None if rule.operation == "default" => Some(0),
            None => (rule.operation == operation).then_some(2),
        };
        let matches = |rule: &&Rule| {
            exactness(rule).is_some()
                && (rule.filters.is_empty() || rule.filters.iter().any(|test| test(object)))
        };
        let matching: Vec<_> = self.rules.iter().filter(matches).collect();
        let most_exact = matching.iter().max_by_key(|it| (exactness(it), !it.filters.is_empty()));
        let allows = matching.last().expect("(deny default)").allows;
        assert_eq!(most_exact.unwrap().allows, allows, "{operation} on {object:?} is ambiguous");
        allows
    }
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// Reads up to a closing parenthesis, and puts the values of `param` and `string-append` in.
fn read(text: &mut &[u8], parameters: &HashMap<&[u8], &[u8]>) -> Vec<Term> {
    let mut terms = Vec::new();
    let until = |text: &mut &[u8], ends: &[u8]| {
        let length = text.iter().take_while(|byte| !ends.contains(byte)).count();
        String::from_utf8(text.split_off(..length).unwrap().into()).unwrap()
    };
    while let Some(&first) = text.first().filter(|first| **first != b')') {
        match first {
            b' ' | b'\n' => *text = &text[1..],
            b';' => drop(until(text, b"\n")),
            b'"' => terms.push(Term::Text(string(text))),
            b'(' => {
                *text = &text[1..];
                let list = Term::List(read(text, parameters));
                assert_eq!(text.split_off_first(), Some(&b')'));
                terms.push(match list.call() {
                    ("param", [name]) => Term::Text(parameters[name.text()].into()),
                    ("string-append", parts) => {
                        Term::Text(parts.iter().flat_map(Term::text).copied().collect())
                    }
                    _ => list,
                });
            }
            _ => terms.push(Term::Word(until(text, b" \n();\""))),
        }
    }
    terms
}

fn string(text: &mut &[u8]) -> Vec<u8> {
    let mut bytes = std::iter::from_fn(|| text.split_off_first().copied()).skip(1);
    let mut next = || bytes.next().expect("a string is closed");
    let mut value = Vec::new();
    loop {
        value.push(match next() {
            b'"' => return value,
            b'\\' => match next() {
                b'x' => u8::from_str_radix(str::from_utf8(&[next(), next()]).unwrap(), 16).unwrap(),
                byte @ (b'"' | b'\\') => byte,
                other => panic!("the escape \\{}", char::from(other)),
            },
            byte => byte,
        });
        assert!(value.len() < 1024, "the reader's buffer is full");
    }
}

impl Term {
    fn call(&self) -> (&str, &[Self]) {
        let Self::List(terms) = self else { panic!("{self:?} is not a list") };
        (terms[0].word(), &terms[1..])
    }

    fn word(&self) -> &str {
        let Self::Word(word) = self else { panic!("{self:?} is not a name") };
        word
    }

    fn text(&self) -> &[u8] {
        let Self::Text(text) = self else { panic!("{self:?} is not a string") };
        text
    }
}

fn test(filter: &Term) -> Test {
    let on_path = |test: Box<dyn Fn(&Path) -> bool>| -> Test {
        Box::new(move |object| matches!(object, Object::File(path, _) if test(path)))
    };
    let path = |term: &Term| Path::new(OsStr::from_bytes(term.text())).to_owned();
    match filter.call() {
        (name @ ("require-all" | "require-any"), filters @ [_, _, ..]) => {
            let (tests, all): (Vec<_>, _) =
                (filters.iter().map(test).collect(), name == "require-all");
            Box::new(move |object| tests.iter().any(|test| test(object) != all) != all)
        }
        ("require-not", [inner]) => {
            let inner = test(inner);
            Box::new(move |object| !inner(object))
        }
        ("literal" | "path-literal", [value]) => {
            let wanted = path(value);
            on_path(Box::new(move |path| path == wanted))
        }
        ("subpath", [value]) => {
            let above = path(value);
            assert!(!value.text().ends_with(b"/"), "a subpath may not end in a slash");
            on_path(Box::new(move |path| path.starts_with(&above)))
        }
        ("regex", [value]) => {
            let expression = Node::parse(value.text());
            on_path(Box::new(move |path| expression.matches(path.as_os_str().as_bytes())))
        }
        ("vnode-type" | "target", [kind]) => {
            let wanted = kind.word().to_owned();
            assert!(is_among(&wanted, "DIRECTORY SYMLINK same-sandbox"), "{wanted}");
            Box::new(
                move |it| matches!(it, Object::File(_, it) | Object::Process(it) if it == wanted),
            )
        }
        (name @ ("global-name" | "sysctl-name" | "sysctl-name-prefix"), [value]) => {
            let (wanted, is_prefix) = (value.text().to_owned(), name.ends_with("prefix"));
            let fits = move |name: &[u8]| name == wanted || is_prefix && name.starts_with(&wanted);
            Box::new(move |object| matches!(object, Object::Name(name) if fits(name.as_bytes())))
        }
        ("local" | "remote", [kind, inner]) if kind.word() == "unix-socket" => {
            let inner = test(inner);
            Box::new(
                move |it| matches!(it, Object::Socket(path) if inner(Object::File(path, "SOCKET"))),
            )
        }
        ("local" | "remote", [protocol, address]) => {
            let (host, port) = str::from_utf8(address.text()).unwrap().split_once(':').unwrap();
            assert!(is_among(protocol.word(), "ip tcp") && is_among(host, "* localhost"));
            let wanted = [protocol.word(), host, port].map(String::from);
            Box::new(move |object| {
                let Object::Port(protocol, host, port) = object else { return false };
                let mut pairs = wanted.iter().zip([protocol.into(), host.into(), port.to_string()]);
                pairs.all(|(wanted, given)| *wanted == given || is_among(wanted, "* ip"))
            })
        }
        (name, _) if is_among(name, OTHER_FILTERS) => Box::new(|_| false),
        _ => panic!("{filter:?} is not a known filter"),
    }
}
