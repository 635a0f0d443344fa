//! The `environment` block.

use serde_json::{Value as Json, json};

use super::reader::{FromYaml, Grant, Limiting, Reader, block};
use super::values::Identifier;
use super::yaml::{Entry, Node, Value};
use crate::policy::Sourced;
use crate::policy::environment::{Declaration, Source, names_a_secret, require_settable};
use crate::policy::network::HostPattern;

const SOURCES: &str = "env, dotenv, literal, command or keychain";

block! {
    struct VariableBlock {
        /// The name of one of your own variables.
        env: Option<Grant<Identifier>>,
        /// A name in the project's .env or .env.local.
        dotenv: Option<Grant<Identifier>>,
        /// The value itself. Never a secret.
        literal: Option<Grant<String>>,
        /// A program and its arguments, run on the host with no shell.
        command: Option<Grant<Vec<String>>>,
        /// The service name of a keychain item.
        keychain: Option<Grant<String>>,
        /// The account of the keychain item.
        account: Option<Grant<String>>,
        /// The command sees a stand-in, and only these hosts get the real value.
        only_for: Limiting<HostPattern>,
    }
}

#[derive(Default)]
pub(super) struct Variables(pub Vec<(String, Sourced<Declaration>)>);

impl FromYaml for Variables {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let entries = match &node.value {
            Value::Map(entries) => entries,
            Value::Null => return Some(Self::default()),
            _ => return reader.mismatch(node, "a map such as {CI: {env: CI}}"),
        };
        let read = |entry: &Entry| {
            let declared = reader.under_key(&entry.key, |reader| declaration(entry, reader))?;
            Some((entry.key.to_string(), Sourced::new(declared, reader.origin(entry.line))))
        };
        let variables: Vec<_> = entries.iter().filter_map(read).collect();
        (variables.len() == entries.len()).then_some(Self(variables))
    }

    fn schema() -> Json {
        let mut entry = VariableBlock::schema();
        let sources = ["env", "dotenv", "literal", "command", "keychain"];
        entry["type"] = "object".into();
        entry["oneOf"] = sources.map(|source| json!({"required": [source]})).to_vec().into();
        json!({
            "type": ["object", "null"],
            "propertyNames": {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"},
            "additionalProperties": entry,
        })
    }
}

fn declaration(entry: &Entry, reader: &mut Reader) -> Option<Declaration> {
    let (name, line) = (&*entry.key, entry.line);
    if let Err(why) = require_settable(name) {
        return reader.refuse(line, why);
    }
    if !matches!(entry.node.value, Value::Map(_)) {
        let or_literal = if names_a_secret(name) { "" } else { " or {literal: VALUE}" };
        return reader
            .refuse(line, format!("needs a source; write {name}: {{env: {name}}}{or_literal}"));
    }
    let (expanded, problems) = (reader.expanded.len(), reader.problems);
    let mut block =
        VariableBlock::read(&entry.node, reader).filter(|_| reader.problems == problems)?;
    if block.literal.is_some() && names_a_secret(name) {
        let message =
            format!("a secret does not belong in a config file; write {name}: {{env: {name}}}");
        return reader.refuse(line, message);
    }
    let only_for = block.only_for.0.take();
    if only_for
        .as_ref()
        .is_some_and(|hosts| hosts.is_empty() || hosts.iter().any(HostPattern::is_wildcard))
    {
        return reader.refuse(line, "only_for must name the hosts that may get the value");
    }
    let source = block.source().map_or_else(|why| reader.refuse(line, why), Some)?;
    let mut declaration = Declaration::new(source, Some(reader.anchor().to_owned()));
    if reader.expanded.len() > expanded {
        declaration.described = describe_as_written(&entry.node, reader);
    }
    declaration.only_for = only_for;
    Some(declaration)
}

/// The entry's source with no `${NAME}` filled in.
fn describe_as_written(node: &Node, reader: &mut Reader) -> String {
    let Value::Map(entries) = &node.value else { return String::new() };
    let mut text = |key| {
        let node = &entries.iter().find(|entry| entry.key == key)?.node;
        reader.verbatim(|reader| match node.value {
            Value::List(_) => Vec::read(node, reader),
            _ => Option::<String>::read(node, reader)?.map(|word| vec![word]),
        })
    };
    let mut one = |key| text(key).map(|words| words.concat());
    let account = one("account");
    let source = (one("env").map(Source::Env))
        .or(one("dotenv").map(Source::Dotenv))
        .or(one("keychain").map(|item| Source::Keychain { item, account }))
        .or_else(|| text("command").map(Source::Command));
    source.unwrap_or(Source::Literal("".into())).to_string()
}

impl VariableBlock {
    fn source(self) -> Result<Source, String> {
        let Self { env, dotenv, literal, command, keychain, account, .. } = self;
        if account.is_some() && keychain.is_none() {
            return Err("account goes with keychain alone".into());
        }
        let keychain = keychain.map(|Grant(item)| {
            let account = account.map_or(Some(None), |Grant(account)| account.map(Some));
            item.zip(account).map(|(item, account)| Source::Keychain { item, account })
        });
        let mut given = [
            env.map(|Grant(name)| name.map(|name| Source::Env(name.0))),
            dotenv.map(|Grant(name)| name.map(|name| Source::Dotenv(name.0))),
            literal.map(|Grant(value)| value.map(|value| Source::Literal(value.into()))),
            command.map(|Grant(words)| words.map(Source::Command)),
            keychain,
        ]
        .into_iter()
        .flatten();
        match (given.next(), given.next()) {
            (Some(Some(Source::Command(words))), None)
                if words.first().is_none_or(String::is_empty) =>
            {
                Err("command needs a program, such as [gh, auth, token]".into())
            }
            // A dropped source leaves the name declared and blank, so that it never falls back.
            (Some(source), None) => Ok(source.unwrap_or(Source::Literal("".into()))),
            _ => Err(format!("needs exactly one of {SOURCES}")),
        }
    }
}
