//! The regular expressions that profiles hold. Any other syntax panics.

use std::collections::BTreeSet;

pub(super) enum Node {
    Bytes(Box<[bool; 256]>),
    Start,
    End,
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    /// Whether it may be left out, and whether it may repeat.
    Counted(Box<Node>, bool, bool),
}

impl Node {
    pub(super) fn parse(mut text: &[u8]) -> Self {
        assert_eq!(text.first(), Some(&b'^'), "an expression is anchored");
        let node = choice(&mut text);
        assert!(text.is_empty(), "unbalanced parentheses");
        node
    }

    pub(super) fn matches(&self, path: &[u8]) -> bool {
        !self.ends(path, [0].into()).is_empty()
    }

    /// Where a match can end, if it starts at one of these places.
    fn ends(&self, path: &[u8], starts: BTreeSet<usize>) -> BTreeSet<usize> {
        if starts.is_empty() {
            return starts;
        }
        let each = starts.iter().copied();
        match self {
            Self::Bytes(set) => {
                let fits = |at: &usize| path.get(*at).is_some_and(|byte| set[usize::from(*byte)]);
                each.filter(fits).map(|at| at + 1).collect()
            }
            Self::Start => each.filter(|at| *at == 0).collect(),
            Self::End => each.filter(|at| *at == path.len()).collect(),
            Self::Sequence(nodes) => nodes.iter().fold(starts, |at, node| node.ends(path, at)),
            Self::Choice(nodes) => {
                nodes.iter().flat_map(|it| it.ends(path, starts.clone())).collect()
            }
            Self::Counted(node, optional, repeats) => {
                let mut newest = node.ends(path, starts.clone());
                let mut all = newest.clone();
                while *repeats && !newest.is_empty() {
                    newest = node.ends(path, newest);
                    newest.retain(|at| all.insert(*at));
                }
                all.extend(each.filter(|_| *optional));
                all
            }
        }
    }
}

fn take(text: &mut &[u8], wanted: &[u8]) -> Option<u8> {
    let first = *text.first().filter(|first| wanted.contains(first))?;
    text.split_off_first().and(Some(first))
}

fn next(text: &mut &[u8]) -> u8 {
    *text.split_off_first().expect("the expression is cut short")
}

fn choice(text: &mut &[u8]) -> Node {
    let mut choices = vec![sequence(text)];
    while take(text, b"|").is_some() {
        choices.push(sequence(text));
    }
    Node::Choice(choices)
}

fn sequence(text: &mut &[u8]) -> Node {
    const SPECIAL: &[u8] = br"\.^$*+?()[]{}|";
    let only = |byte: u8| Node::Bytes(std::array::from_fn(|it| it == usize::from(byte)).into());
    let mut nodes = Vec::new();
    while text.first().is_some_and(|first| !b"|)".contains(first)) {
        let node = match next(text) {
            b'^' => Node::Start,
            b'$' => Node::End,
            b'(' => (choice(text), take(text, b")").expect("a group is closed")).0,
            b'[' => class(text),
            b'\\' => only(take(text, SPECIAL).expect("only special characters are escaped")),
            byte if SPECIAL.contains(&byte) => panic!("a bare {}", char::from(byte)),
            byte => only(byte),
        };
        nodes.push(match take(text, b"?*+") {
            Some(count) => Node::Counted(node.into(), count != b'+', count != b'?'),
            None => node,
        });
    }
    assert!(!nodes.is_empty(), "dialects differ on an empty alternative");
    Node::Sequence(nodes)
}

fn class(text: &mut &[u8]) -> Node {
    let negated = take(text, b"^").is_some();
    let mut set = [negated; 256];
    while take(text, b"]").is_none() {
        let first = next(text);
        let last = take(text, b"-").map_or(first, |_| next(text));
        let is_plain = |byte: u8| byte.is_ascii() && !br"-[\]^".contains(&byte);
        assert!(is_plain(first) && is_plain(last), "dialects differ on this class");
        set[first.into()..=last.into()].fill(!negated);
    }
    Node::Bytes(set.into())
}
