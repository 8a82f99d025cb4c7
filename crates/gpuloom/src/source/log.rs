//! Turns a compiler's log into faults at the user's own lines.

use super::lexer::Lexer;
use super::mapped::MappedText;
use crate::error::{Error, Faults};
use crate::text::lines_with_offsets;
use regex_lite::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// Each gives a line, a column or nothing, and a text.
const FORMATS: [&str; 6] = [
    // PoCL, which adds where a macro is spelt: `error: FILE:3:7: TEXT`
    r"^error: .*?:(\d+):(\d+)(?: <Spelling=.*?>)?: (.*)",
    // Mesa's GLSL, whose columns count in text with fewer blanks: `0:3(7): error: TEXT`
    r"^\d+:(\d+)\(\d+\)(): (?:preprocessor )?error: (.*)",
    // NVIDIA's GLSL: `0(3) : error C1008: TEXT`
    r"^\d+\((\d+)\)() : (?:fatal )?error \w+: (.*)",
    // AMD's, Apple's and Intel's GLSL: `ERROR: 0:3: TEXT`
    r"^ERROR: \d+:(\d+)(): (.*)",
    // Clang: `FILE:3:7: error: TEXT`
    r"^.*?:(\d+):(\d+): (?:fatal )?error: (.*)",
    // AMD's older compiler: `"FILE", line 3: error: TEXT`
    r#"^".*", line (\d+)(): (?:catastrophic )?error: (.*)"#,
];

static MESSAGE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&FORMATS.join("|")).ok());

pub(super) fn diagnose(text: &MappedText, name: &str, log: &str) -> Error {
    let lines: Vec<_> = lines_with_offsets(text.text()).collect();
    let (mut faults, mut last_line) = (Faults::default(), "");
    for captures in log.lines().filter_map(|line| MESSAGE.as_ref()?.captures(line)) {
        let parts: Vec<_> = captures.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        let [line, column, message] = parts[..] else { continue };
        // GLSL compilers go on to blame every expression around the first fault.
        if std::mem::replace(&mut last_line, line) == line && column.is_empty() {
            continue;
        }
        let from_one = |number: &str| Some(number.parse::<usize>().ok()?.saturating_sub(1));
        let fault = Error::build(message);
        faults.add(match from_one(line).and_then(|line| lines.get(line)) {
            Some(&(start, line)) => {
                let range = culprit(line, from_one(column), message);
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

/// The token of `line` at `column`; without one, the name that `message` quotes, or the whole line.
fn culprit(line: &str, column: Option<usize>, message: &str) -> Range<usize> {
    let tokens = Lexer::new(line).next().map_or_default(|line| line.tokens);
    let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return 0..0 };
    let quoted = message.split(['`', '\'', '"']).nth(1);
    let token = match column {
        Some(column) => tokens.iter().find(|token| token.range.end > column).or(Some(last)),
        None => tokens.iter().find(|token| quoted == Some(&token.text)),
    };
    token.map_or(first.range.start..last.range.end, |token| token.range.clone())
}
