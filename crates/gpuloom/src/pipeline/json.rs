//! JSON with comments, trailing commas and bare keys, where every value knows its place.

use crate::data::Value;
use crate::error::{Error, Faults, Result};
use crate::text::{Span, TextFile};
use jsonc_parser::common::Ranged;
use jsonc_parser::{ParseOptions, ast, parse_to_ast};
use std::collections::HashSet;
use std::sync::Arc;

const MAX_NESTING: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub span: Span,
    pub json: Json,
}

#[derive(Debug, Clone)]
pub(super) enum Json {
    Null,
    Bool(bool),
    Number(Value),
    Text(String),
    List(Vec<Node>),
    Object(Vec<Member>),
}

#[derive(Debug, Clone)]
pub(super) struct Member {
    pub key: String,
    pub key_span: Span,
    pub value: Node,
}

pub(super) fn parse(file: &Arc<TextFile>) -> Result<Node> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(&file.text, &Default::default(), &options).map_err(|error| {
        let within = |offset: usize| file.text.floor_char_boundary(offset);
        let span = file.span(within(error.range().start)..within(error.range().end));
        Error::pipeline(format!("`{}` is not valid JSON", file.name))
            .at(&span, error.kind().to_string().to_lowercase())
    })?;
    let root = parsed.value.ok_or_else(|| Error::pipeline(format!("`{}` is empty", file.name)))?;
    convert(file, &root, 0)
}

fn convert(file: &Arc<TextFile>, value: &ast::Value, depth: usize) -> Result<Node> {
    let span = file.span(value.start()..value.end());
    if depth > MAX_NESTING {
        return Err(Error::pipeline(format!("the pipeline nests more than {MAX_NESTING} deep"))
            .at(&span, ""));
    }
    let json = match value {
        ast::Value::NullKeyword(_) => Json::Null,
        ast::Value::BooleanLit(flag) => Json::Bool(flag.value),
        ast::Value::StringLit(text) => Json::Text(text.value.to_string()),
        ast::Value::NumberLit(number) => {
            Json::Number(number.value.parse().map_err(|e: Error| e.at(&span, ""))?)
        }
        ast::Value::Array(list) => Json::List(
            list.elements
                .iter()
                .map(|item| convert(file, item, depth + 1))
                .collect::<Result<_>>()?,
        ),
        ast::Value::Object(object) => {
            let mut seen = HashSet::new();
            let mut members = Vec::new();
            for ast::ObjectProp { name, value, .. } in &object.properties {
                let (key, key_span) = (name.as_str(), file.span(name.start()..name.end()));
                if !seen.insert(key) {
                    return Err(
                        Error::pipeline(format!("`{key}` is given twice")).at(&key_span, "")
                    );
                }
                members.push(Member {
                    key: key.into(),
                    key_span,
                    value: convert(file, value, depth + 1)?,
                });
            }
            Json::Object(members)
        }
    };
    Ok(Node { span, json })
}

impl Node {
    pub fn expected(&self, what: &str) -> Error {
        Error::pipeline(format!("expected {what}")).at(&self.span, "")
    }

    pub fn text(&self) -> Result<&str> {
        match &self.json {
            Json::Text(text) => Ok(text),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub fn flag(&self) -> Result<bool> {
        match self.json {
            Json::Bool(flag) => Ok(flag),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn list(&self) -> Result<&[Node]> {
        match &self.json {
            Json::List(items) => Ok(items),
            _ => Err(self.expected("a list")),
        }
    }

    /// A list's items, or else the value itself.
    pub fn one_or_more(&self) -> &[Node] {
        self.list().unwrap_or(std::slice::from_ref(self))
    }

    pub fn members(&self) -> Result<&[Member]> {
        match &self.json {
            Json::Object(members) => Ok(members),
            _ => Err(self.expected("an object")),
        }
    }

    pub fn number(&self) -> Result<f64> {
        match self.json {
            Json::Number(Value::Int(number)) => Ok(number as f64),
            Json::Number(Value::Float(number)) => Ok(number),
            _ => Err(self.expected("a number")),
        }
    }

    /// The same for nodes that differ only in layout and comments.
    pub fn spelt(&self) -> String {
        let joined = |parts: Vec<String>| parts.join(",");
        match &self.json {
            Json::List(items) => format!("[{}]", joined(items.iter().map(Node::spelt).collect())),
            Json::Object(members) => {
                let mut parts: Vec<_> =
                    members.iter().map(|m| format!("{:?}:{}", m.key, m.value.spelt())).collect();
                parts.sort();
                format!("{{{}}}", joined(parts))
            }
            plain => format!("{plain:?}"),
        }
    }

    /// A number, or lists and objects of them.
    pub fn value(&self) -> Result<Value> {
        Ok(match &self.json {
            Json::Bool(flag) => Value::from(*flag),
            Json::Number(number) => number.clone(),
            Json::List(items) => Value::List(items.iter().map(Node::value).collect::<Result<_>>()?),
            Json::Object(members) => {
                let field = |member: &Member| Ok((member.key.clone(), member.value.value()?));
                Value::Record(members.iter().map(field).collect::<Result<_>>()?)
            }
            Json::Null | Json::Text(_) => {
                return Err(self.expected("a number or a list of numbers"));
            }
        })
    }

    /// The object's members; a key that is not in `known` is a fault. `what` names the object.
    pub fn fields<'a>(
        &'a self,
        what: &'a str,
        known: &[&str],
        faults: &mut Faults,
    ) -> Result<Fields<'a>> {
        let members = self.members()?;
        for member in members.iter().filter(|member| !known.contains(&&*member.key)) {
            let unknown = Error::pipeline(format!("{what} has no key `{}`", member.key));
            faults.add(unknown.at(&member.key_span, "").suggest(&member.key, known));
        }
        Ok(Fields { what, node: self, members })
    }
}

pub(super) struct Fields<'a> {
    what: &'a str,
    pub node: &'a Node,
    members: &'a [Member],
}

impl<'a> Fields<'a> {
    /// `null` counts as absent.
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        let found = self.members.iter().find(|member| member.key == key);
        found.map(|member| &member.value).filter(|node| !matches!(node.json, Json::Null))
    }

    pub fn need(&self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| {
            Error::pipeline(format!("{} needs `{key}`", self.what)).at(&self.node.span, "")
        })
    }

    /// The members of the object under `key`, if there is one.
    pub fn entries(&self, key: &str) -> Result<&'a [Member]> {
        self.get(key).map_or(Ok(&[]), Node::members)
    }
}
