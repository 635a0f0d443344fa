//! Carries a tool's registry settings into the jail, and leaves its credentials behind.
//!
//! Only listed keys are copied, so whatever is not understood stays outside.

use std::borrow::Cow;

use serde_json::Value;

use super::format::{Format, Settings};
use super::toml_settings;
use crate::policy::files::wildcard::Wildcard;

/// The kept part of a settings file, if it has any of the keys.
pub(super) fn carried_over(settings: &Settings, text: &str) -> Option<String> {
    let wanted: Vec<_> =
        settings.keep.iter().filter_map(|it| Wildcard::parse(it, true).ok()).collect();
    let keeps = |key: &str| wanted.iter().any(|it| it.matches(key.as_bytes()));
    let text = text.trim_start_matches('\u{feff}');
    let kept = match settings.format {
        Format::Ini => from_ini(text, &keeps),
        Format::Toml => toml_settings::kept(text, &keeps),
        Format::Yaml => from_yaml(text, &keeps),
        Format::Xml => from_xml(text, &keeps),
    };
    kept.map(|kept| without_credentials(&kept).into())
}

fn from_ini(text: &str, keeps: &dyn Fn(&str) -> bool) -> Option<String> {
    let (mut kept, mut header, mut whole_section, mut in_kept_value) =
        (String::new(), None, false, false);
    for line in text.lines() {
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            continue;
        }
        if trimmed.starts_with('[') {
            (header, whole_section, in_kept_value) = (Some(trimmed), keeps(trimmed), false);
            continue;
        }
        let assignment = trimmed.split_once('=').or(trimmed.split_once(": "));
        let assignment = assignment.filter(|(key, _)| !key.contains("://"));
        // A line with no key goes on with the value above it.
        in_kept_value = assignment.map_or(in_kept_value, |(key, _)| keeps(key.trim()));
        if !in_kept_value && !whole_section {
            continue;
        }
        let line = line.split(" #").next().unwrap_or(line);
        kept.extend(header.take().into_iter().chain([line]).flat_map(|line| [line, "\n"]));
    }
    (!kept.is_empty()).then_some(kept)
}

fn from_yaml(text: &str, keeps: &dyn Fn(&str) -> bool) -> Option<String> {
    fn prune(value: Value, keeps: &dyn Fn(&str) -> bool) -> Option<Value> {
        let Value::Object(map) = value else { return None };
        let kept = map.into_iter().filter_map(|(key, value)| {
            let value = if keeps(&key) { value } else { prune(value, keeps)? };
            Some((key, value))
        });
        Some(kept.collect::<serde_json::Map<_, _>>()).filter(|it| !it.is_empty()).map(Value::Object)
    }
    let Value::Object(kept) = prune(serde_saphyr::from_str(text).ok()?, keeps)? else {
        return None;
    };
    // Keys stay bare, since Ruby reads `:sources` as a symbol. JSON values are YAML as they are.
    Some(kept.iter().map(|(key, value)| format!("{key}: {value}\n")).collect())
}

fn from_xml(text: &str, keeps: &dyn Fn(&str) -> bool) -> Option<String> {
    fn prune(node: roxmltree::Node, inside_kept: bool, keeps: &dyn Fn(&str) -> bool) -> String {
        let name = node.tag_name().name();
        let kept = inside_kept || keeps(name);
        let inner = |child: roxmltree::Node| match child.text() {
            Some(text) if child.is_text() && kept => {
                text.trim().replace('&', "&amp;").replace('<', "&lt;")
            }
            _ if child.is_element() && name != "servers" && name != "proxies" => {
                prune(child, kept, keeps)
            }
            _ => String::new(),
        };
        let content: String = node.children().map(inner).collect();
        if content.is_empty() { content } else { format!("<{name}>{content}</{name}>\n") }
    }
    let document = roxmltree::Document::parse(text).ok()?;
    Some(prune(document.root_element(), false, keeps)).filter(|kept| kept.contains("://"))
}

/// Whether a key or a stretch of text has a word that settings use for a secret.
pub(in crate::plan) fn names_a_credential(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let words = ["token", "passw", "passphrase", "secret", "smtppass", "extraheader", "_auth"];
    words.iter().chain(&["apikey", "api-key", "api_key"]).any(|word| text.contains(word))
}

/// Whether text of any format may hold a secret. It errs towards yes.
pub(in crate::plan) fn mentions_a_credential(text: &str) -> bool {
    // A proxy may be written with no scheme.
    let has_login = |word: &str| word.split_once('@').is_some_and(|(user, _)| user.contains(':'));
    names_a_credential(text)
        || text.split_whitespace().any(has_login)
        || without_credentials(text) != text
}

/// The text with each URL's user, password and query taken out, and conda's `/t/TOKEN` too.
pub(in crate::plan) fn without_credentials(text: &str) -> Cow<'_, str> {
    if !text.contains("://") {
        return text.into();
    }
    let mut parts = text.split("://");
    let mut clean = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let (authority, path, rest) = split_url(part);
        // An ssh user is part of the address, and no secret.
        let keeps_user = clean.ends_with("ssh")
            && !authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'));
        let host =
            if keeps_user { authority } else { authority.rsplit('@').next().unwrap_or(authority) };
        let path = path.split('?').next().unwrap_or(path);
        let path = path
            .strip_prefix("/t/")
            .map_or(path, |token| token.find('/').map_or("", |end| &token[end..]));
        clean.extend(["://", host, path, rest]);
    }
    clean.into()
}

/// Splits what follows `://` into the authority, the path with its query, and the text after them.
fn split_url(text: &str) -> (&str, &str, &str) {
    // A password may hold anything, even a slash, so the host starts after the last `@` that
    // does not begin an npm scope.
    let word = &text[..text.find(char::is_whitespace).unwrap_or(text.len())];
    let before_slash = &word[..word.find('/').unwrap_or(word.len())];
    let has_password = before_slash
        .split_once(':')
        .is_some_and(|(_, it)| !it.starts_with(|it: char| it.is_ascii_digit()));
    let user_part = if has_password && !before_slash.contains('@') { word } else { before_slash };
    let host_start = user_part.rfind('@').map_or(0, |at| at + 1);
    let end = host_start
        + word[host_start..].find(['"', '\'', '<', ',', '|']).unwrap_or(word.len() - host_start);
    let path_start =
        host_start + text[host_start..end].find(['/', '?']).unwrap_or(end - host_start);
    (&text[..path_start], &text[path_start..end], &text[end..])
}

/// The hosts of the web addresses in a text that has no credentials.
pub(super) fn hosts_in(text: &str) -> impl Iterator<Item = String> {
    let urls = text
        .match_indices("://")
        .filter(|(at, _)| ["http", "https"].iter().any(|it| text[..*at].ends_with(it)));
    urls.map(|(at, _)| split_url(&text[at + 3..]).0.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(format: Format, keep: &[&str], text: &str) -> Option<String> {
        let keep = keep.iter().map(|&it| it.into()).collect();
        carried_over(&Settings { format, keep, ..Settings::default() }, text)
    }

    #[test]
    fn urls_lose_their_credentials() {
        for (url, clean) in [
            ("https://u:p@h/simple", "https://h/simple"),
            ("https://u:p/a,s@s@h:8/x?token=t", "https://h:8/x"),
            ("https://tok@a,https://u:p@b/x|direct", "https://a,https://b/x|direct"),
            ("\"sparse+https://h:8/@scope/\"", "\"sparse+https://h:8/@scope/\""),
            ("https://h/t/tok/channel", "https://h/channel"),
            ("ssh://git@h/index", "ssh://git@h/index"),
        ] {
            assert_eq!(without_credentials(url), clean);
        }
    }

    #[test]
    fn only_listed_keys_carry_over() {
        let npmrc = "\u{feff}//h/:_authToken=s\r\n@a:registry = https://u:s@h/\r\n";
        assert_eq!(
            kept(Format::Ini, &["@*:registry"], npmrc).unwrap(),
            "@a:registry = https://h/\n"
        );
        assert_eq!(kept(Format::Ini, &["registry"], npmrc), None);

        let pip = "[global]\nextra =\n  https://u:s@a/?k=s\n  https://b\npassword = s\n  s\n";
        assert_eq!(
            kept(Format::Ini, &["extra"], pip).unwrap(),
            "[global]\nextra =\n  https://a/\n  https://b\n"
        );

        let cargo = "[registry]\ntoken = \"s\"\n[registries]\na = { index = \"https://h\", token = \"s\" }\n";
        let expected = "[registries.a]\nindex = \"https://h\"\n";
        for cargo in [cargo, &cargo.replace("{ ", "{\n").replace(", ", ",\n")] {
            assert_eq!(kept(Format::Toml, &["index", "registry"], cargo).unwrap(), expected);
        }
        let uv = "[[index]]\nurl = \"https://u:s@h\"\npassword = \"s\"\n";
        assert_eq!(kept(Format::Toml, &["url"], uv).unwrap(), "[[index]]\nurl = \"https://h\"\n");

        let yarn = "npmScopes:\n  a:\n    server: https://h\n    npmAuthToken: s\n";
        assert_eq!(
            kept(Format::Yaml, &["server"], yarn).unwrap(),
            "npmScopes: {\"a\":{\"server\":\"https://h\"}}\n"
        );

        let maven = "<settings><servers><server><id>a</id><password>s</password></server></servers>\
                     <mirrors><mirror><url>https://u:s@h/m</url></mirror></mirrors></settings>";
        let expected =
            "<settings><mirrors><mirror><url>https://h/m</url></mirror></mirrors></settings>";
        assert_eq!(
            kept(Format::Xml, &["mirrors", "id"], maven).unwrap().replace('\n', ""),
            expected
        );
    }
}
