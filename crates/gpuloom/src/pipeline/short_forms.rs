//! Passes that are written as lists, put into the long form.

use super::json::{Json, Member, Node};
use crate::error::Result;

/// `[program, output, inputs, uniforms]`, with `"compute", dispatch` after it for a compute pass.
pub(super) fn lengthen(node: &Node, items: &[Node]) -> Result<Node> {
    let member =
        |key: &str, value: Node| Member { key: key.into(), key_span: value.span.clone(), value };
    let made = |json| Node { span: node.span.clone(), json };
    let is_compute = match items.get(4).map(Node::text).transpose()? {
        Some("compute") if items.len() <= 6 => true,
        None | Some("render") if (2..=5).contains(&items.len()) => false,
        _ => {
            return Err(node.expected(
                "[program, output, inputs, uniforms], or that and \"compute\", [x, y, z]",
            ));
        }
    };
    let mut members = vec![member(
        "type",
        made(Json::Text(if is_compute { "compute_gl" } else { "render" }.into())),
    )];
    let keys = ["program", "output", "", "uniforms", "", "dispatch"].into_iter().zip(items);
    let given = keys.filter(|(key, item)| !key.is_empty() && !matches!(item.json, Json::Null));
    members.extend(given.map(|(key, item)| member(key, item.clone())));

    let resources = items.get(2).filter(|item| !matches!(item.json, Json::Null));
    let mut groups: [(_, Vec<Member>); 4] =
        ["inputs", "ssbos", "ubos", "images"].map(|key| (key, Vec::new()));
    for entry in resources.map_or(Ok(&[][..]), Node::members)? {
        let named = groups
            .iter()
            .position(|(key, _)| key.trim_end_matches('s') == entry.key.trim_end_matches('s'));
        match (named, &entry.value.json) {
            (Some(group), Json::Object(entries)) => groups[group].1.extend(entries.iter().cloned()),
            _ => groups[usize::from(is_compute && entry.key.parse::<u32>().is_ok())]
                .1
                .push(entry.clone()),
        }
    }
    let filled = groups.into_iter().filter(|(_, entries)| !entries.is_empty());
    members.extend(filled.map(|(key, entries)| member(key, made(Json::Object(entries)))));
    Ok(made(Json::Object(members)))
}
