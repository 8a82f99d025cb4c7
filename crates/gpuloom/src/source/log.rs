//! Turns a compiler's log into faults at the user's own lines.

use super::lexer::Lexer;
use super::mapped::MappedText;
use crate::error::{Error, Faults};
use crate::text::lines_with_offsets;
use regex_lite::Regex;
use std::sync::LazyLock;

/// `FILE:3:7: error: TEXT` from Clang, `error: FILE:3:7: TEXT` from PoCL (which adds where a macro
/// is spelt), and `"FILE", line 3: error: TEXT` from AMD's older compiler.
static MESSAGE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let clang = r"^.*?:(\d+):(\d+): (?:fatal )?error: (.*)";
    let pocl = r"^error: .*?:(\d+):(\d+)(?: <Spelling=.*?>)?: (.*)";
    let edg = r#"^".*", line (\d+)(): (?:catastrophic )?error: (.*)"#;
    Regex::new(&format!("{pocl}|{clang}|{edg}")).ok()
});

pub(super) fn diagnose(text: &MappedText, name: &str, log: &str) -> Error {
    let lines: Vec<_> = lines_with_offsets(text.text()).collect();
    let mut faults = Faults::default();
    for captures in log.lines().filter_map(|line| MESSAGE.as_ref()?.captures(line)) {
        let parts: Vec<_> = captures.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        let [line, column, message] = parts[..] else { continue };
        let from_one = |number: &str| number.parse::<usize>().unwrap_or(1).saturating_sub(1);
        let fault = Error::build(message);
        faults.add(match lines.get(from_one(line)) {
            Some(&(start, line)) => {
                let tokens = Lexer::new(line).next().map(|line| line.tokens).unwrap_or_default();
                let at = tokens.iter().find(|token| token.range.end > from_one(column));
                let range = at.or(tokens.last()).map_or(0..0, |token| token.range.clone());
                fault.within(text, start + range.start..start + range.end)
            }
            None => fault,
        });
    }
    // PoCL adds its optimiser's remarks, which have no place.
    let telling: Vec<_> =
        log.lines().filter_map(|line| line.split("<unknown>:0:0").next()).collect();
    let unplaced =
        || Error::build(format!("`{name}` doesn't build:\n{}", telling.join("\n").trim()));
    faults.finish().err().unwrap_or_else(unplaced).with_compiler_output(log, text.text())
}
