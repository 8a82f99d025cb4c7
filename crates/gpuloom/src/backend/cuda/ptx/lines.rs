//! Points PTX's line information at the user's own files, for NVIDIA's tools.

use crate::text::Span;
use indexmap::IndexSet;
use std::fmt::Write;

/// `origins` has each line of the text that was compiled, which is the PTX's first file. What follows
/// a position is dropped, since it names sections that are not loaded.
pub fn relocate(ptx: &str, origins: &[Option<Span>]) -> String {
    let (mut text, mut files) = (String::new(), IndexSet::new());
    for line in ptx.trim_end_matches('\0').lines() {
        match line.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            [".loc", "1", number, ..] => {
                let origin =
                    number.parse::<usize>().ok().and_then(|n| origins.get(n.checked_sub(1)?));
                if let Some(Some(origin)) = origin {
                    let file =
                        files.insert_full(origin.file.name.replace(['"', '\\', '\n'], "_")).0;
                    let _ = writeln!(text, "\t.loc {} {} 0", file + 1, origin.line());
                }
            }
            [".loc" | ".file", ..] => {}
            _ => _ = writeln!(text, "{line}"),
        }
    }
    (1..).zip(files).for_each(|(number, name)| _ = writeln!(text, ".file {number} \"{name}\""));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn lines_are_those_of_the_files_that_they_came_from() {
        let source = Source::from("\nkernel void f(global int *x) {\n*x = N;\n}").define("N", 1);
        let expanded = crate::testing::expand(source).unwrap();
        let line = 1 + expanded.text().lines().position(|line| line == "*x = N;").unwrap();
        let ptx = format!(
            ".file 1 \"<kernel>\"\n{{\n\t.loc\t1 {line} 4, function_name $L1, inlined_at 1 2 1\n.loc 2 9 1\nret;\n}}\0"
        );
        let expected = "{\n\t.loc 1 3 0\nret;\n}\n.file 1 \"<source>\"\n";
        assert_eq!(relocate(&ptx, &expanded.line_origins()), expected);
    }
}
