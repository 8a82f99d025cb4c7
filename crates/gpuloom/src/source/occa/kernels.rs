//! Writes the kernels of a plan, and the order in which to launch them.

use super::counting::{Counting, Trips};
use super::emit::{self, Callees, Writer};
use super::plan::{Due, Life, Plan, Work};
use super::{Target, matmul};
use crate::error::Result;
use crate::source::c::parser::Unit;
use crate::source::c::syntax::{Expression, Statement};
use crate::source::lexer;
use crate::source::mapped::MappedText;

/// Of a work-group on a GPU.
pub(crate) const GROUP_ITEMS: usize = 256;

/// The work-items of a launch. An `@outer` loop is given by its number.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Spread {
    One,
    /// One for each round.
    Rounds(usize),
    /// A work-group for each row of `gpuloom_groups`: a round, the group's number among that
    /// round's, and how many those are.
    Groups(usize),
}

#[derive(Debug, Clone)]
pub(crate) enum Turn {
    /// `numbers` are for `gpuloom_a` and `gpuloom_b`.
    Launch { kernel: String, spread: Spread, numbers: [usize; 2] },
    /// Without a count, `body` is due for as long as `test` sets `gpuloom_flag`.
    Loop { trips: Option<Trips>, test: Box<Turn>, body: Vec<Turn> },
}

pub(super) struct Program {
    pub text: MappedText,
    /// The start of `text`, up to the frames' types.
    pub types: String,
    /// The type of each level's frame; empty if no level has one.
    pub frames: Vec<String>,
    pub turns: Vec<Turn>,
}

pub(super) fn write(unit: &Unit, plan: &Plan, target: &Target, pragmas: &str) -> Result<Program> {
    let ([mut types, mut code], mut callees) = (<[MappedText; 2]>::default(), Callees::new());
    let variables = &plan.function.variables[..];
    let mut writer =
        Writer { unit, variables, plan: Some(plan), out: &mut types, callees: &mut callees };
    unit.declarations.iter().for_each(|declaration| writer.statement(declaration));
    let frames = frame_types(&mut writer, plan);

    let writer =
        Writer { unit, variables, plan: Some(plan), out: &mut code, callees: &mut callees };
    let turns = Kernels { writer, plan, target }.level(0);
    let [prototypes, definitions] = emit::functions(unit, callees)?;

    let words: Vec<_> = [&types, &definitions, &code]
        .into_iter()
        .flat_map(|text| lexer::tokens(text.text()))
        .collect();
    let mut text = MappedText::default();
    text.push_own(pragmas);
    let mentions = |name: &str| words.iter().any(|word| word.is(name));
    text.push_own(&float_functions(&mentions));
    target.operators.iter().for_each(|operator| text.push_own(&operator.preamble(&mentions)));
    text.append(types);
    let types = text.text().into();
    [prototypes, definitions, code].into_iter().for_each(|part| text.append(part));
    Ok(Program { text, types, frames, turns })
}

fn has_frame(plan: &Plan, level: usize) -> bool {
    plan.levels[level].needs_control && !plan.levels[level].due.is_empty()
}

/// Whether a level has memory: for a frame, or for arrays.
fn has_room(plan: &Plan, level: usize) -> bool {
    has_frame(plan, level) || plan.lives.contains(&Life::Stored(level))
}

fn frame_types(writer: &mut Writer, plan: &Plan) -> Vec<String> {
    let levels = (0..plan.levels.len())
        .filter(|_| (0..plan.levels.len()).any(|level| has_room(plan, level)));
    let declare = |level: usize| {
        for (name, first, life) in [
            ("Frame", "int gpuloom_at".into(), Life::Kept(level)),
            ("Room", format!("gpuloom_Frame{level} gpuloom_frame"), Life::Stored(level)),
        ] {
            writer.own(&format!("typedef struct {{\n{first};\n"));
            for &index in plan.levels[level].variables.iter().filter(|&&v| plan.lives[v] == life) {
                writer.declarator(index, false);
                writer.own(";\n");
            }
            writer.own(&format!("}} gpuloom_{name}{level};\n"));
        }
        format!("gpuloom_Room{level}")
    };
    levels.map(declare).collect()
}

/// C's functions for `float`, which OpenCL has under the names of those for `double`.
fn float_functions(mentions: &dyn Fn(&str) -> bool) -> String {
    const UNARY: &str = "acos asin atan cbrt ceil cos cosh erf exp fabs floor log log10 log2 round sin sinh sqrt tan tanh";
    let unary = UNARY.split(' ').map(|name| (name, "x", "(float)(x)"));
    let binary = ["atan2", "copysign", "fmax", "fmin", "fmod", "hypot", "pow"];
    (unary.chain(binary.map(|name| (name, "x, y", "(float)(x), (float)(y)"))))
        .filter(|(name, ..)| mentions(&format!("{name}f")))
        .map(|(name, params, arguments)| format!("#define {name}f({params}) {name}({arguments})\n"))
        .collect()
}

struct Kernels<'a> {
    writer: Writer<'a>,
    plan: &'a Plan,
    target: &'a Target<'a>,
}

impl Kernels<'_> {
    /// Writes a level's kernels, and returns its launches.
    fn level(&mut self, level: usize) -> Vec<Turn> {
        let own = &self.plan.levels[level];
        let start = own.needs_control.then(|| {
            self.control(level);
            self.resume(level, 0)
        });
        if own.due.iter().any(|due| matches!(due, Due::Loop(..))) {
            self.open(&format!("test{level}"), level, "__global int *gpuloom_flag", false);
            self.writer.own(&format!(
                "const int gpuloom_at = gpuloom_home{level}->gpuloom_at;\n\
                 if (gpuloom_at >= gpuloom_a && gpuloom_at <= gpuloom_b) *gpuloom_flag = 1;\n}}\n"
            ));
        }
        start.into_iter().chain(self.due(&own.due, level)).collect()
    }

    fn due(&mut self, all: &[Due], level: usize) -> Vec<Turn> {
        let mut turns = Vec::new();
        for due in all {
            match due {
                Due::Region(region) => {
                    turns.extend(self.region(*region, level));
                    turns.extend(
                        has_frame(self.plan, level).then(|| self.resume(level, region + 1)),
                    );
                }
                Due::Loop(trips, body) => {
                    let numbers =
                        [first_region(body, <[_]>::first) + 1, first_region(body, <[_]>::last) + 1];
                    let test = self.launch(&format!("test{level}"), level, numbers).into();
                    turns.push(Turn::Loop {
                        trips: trips.clone(),
                        test,
                        body: self.due(body, level),
                    });
                }
            }
        }
        turns
    }

    fn launch(&self, name: &str, level: usize, numbers: [usize; 2]) -> Turn {
        let spread = level.checked_sub(1).map_or(Spread::One, Spread::Rounds);
        Turn::Launch { kernel: format!("{}_{name}", self.target.kernel), spread, numbers }
    }

    /// The launch that goes on after a region, by its number from 1, or starts given 0.
    fn resume(&self, level: usize, after: usize) -> Turn {
        self.launch(&format!("control{level}"), level, [after, 0])
    }

    /// Starts a kernel of `level`, up to where the level above has its variables and says to run.
    fn open(&mut self, name: &str, level: usize, more_params: &str, is_region: bool) {
        let (writer, plan) = (&mut self.writer, self.plan);
        writer.own(&format!("\n__kernel void {}_{name}(", self.target.kernel));
        writer.params();
        writer.own(if writer.variables.iter().any(|variable| variable.is_param) {
            ",\n"
        } else {
            ""
        });
        let frames: Vec<_> = [0, level]
            .into_iter()
            .take(1 + level.min(1))
            .filter(|&level| has_room(plan, level))
            .collect();
        let buffers =
            frames.iter().map(|&level| format!("__global void *gpuloom_frames{}", level.min(1)));
        let own = if is_region {
            "__global const uint *gpuloom_groups"
        } else {
            "int gpuloom_a, int gpuloom_b"
        };
        let params: Vec<_> = buffers
            .chain([own, more_params].map(String::from))
            .filter(|param| !param.is_empty())
            .collect();
        writer.own(&format!("{}) {{\n", params.join(", ")));
        writer.own(match is_region {
            true => "gpuloom_groups += 3 * get_group_id(0);\nconst long gpuloom_round = gpuloom_groups[0], gpuloom_part = gpuloom_groups[1], gpuloom_parts = gpuloom_groups[2];\n",
            false => "const long gpuloom_round = get_global_id(0);\n",
        });
        for level in frames {
            let (buffer, index) = if level == 0 { (0, "0") } else { (1, "gpuloom_round") };
            writer.own(&format!(
                "__global gpuloom_Room{level} *gpuloom_room{level} = (__global gpuloom_Room{level} *)gpuloom_frames{buffer} + {index};\n\
                 __global gpuloom_Frame{level} *gpuloom_home{level} = &gpuloom_room{level}->gpuloom_frame;\n"
            ));
        }
        if let Some((region, index, slots)) = plan.levels[level].outer {
            self.enter(region, 0);
            self.writer.declarator(index, true);
            self.writer.own(&format!(" = {} + {} * gpuloom_round;\n", slots.first, slots.step));
        }
    }

    /// Ends the launch unless `level` waits at `region`, and declares its variables as they are there.
    fn enter(&mut self, region: usize, level: usize) {
        let (writer, plan) = (&mut self.writer, self.plan);
        if has_frame(plan, level) {
            let number = region + 1;
            writer.own(&format!("if (gpuloom_home{level}->gpuloom_at != {number}) return;\ngpuloom_Frame{level} gpuloom_frame{level} = *gpuloom_home{level};\n"));
        }
        let own = plan.regions[region]
            .scope
            .iter()
            .filter(|index| plan.levels[level].variables.contains(index));
        own.filter(|&&index| plan.lives[index] == Life::Repeated)
            .for_each(|&index| writer.declaration(index));
    }

    fn control(&mut self, level: usize) {
        self.open(&format!("control{level}"), level, "", false);
        let (writer, plan) = (&mut self.writer, self.plan);
        for &index in plan.levels[level]
            .variables
            .iter()
            .filter(|&&index| plan.lives[index] == Life::Repeated)
        {
            writer.declarator(index, false);
            writer.own(";\n");
        }
        if has_frame(plan, level) {
            writer.own(&format!(
                "if (gpuloom_a != 0 && gpuloom_home{level}->gpuloom_at != gpuloom_a) return;\n\
                 gpuloom_Frame{level} gpuloom_frame{level} = *gpuloom_home{level};\ngpuloom_home{level}->gpuloom_at = 0;\n"
            ));
            let numbers = (1..).zip(&plan.regions).filter(|(_, region)| region.level == level);
            numbers.for_each(|(number, _)| {
                writer.own(&format!("if (gpuloom_a == {number}) goto gpuloom_after{number};\n"))
            });
        }
        // An `@outer` loop's `continue` leaves this.
        writer.own(if level > 0 { "do " } else { "" });
        writer.body(&plan.levels[level].body);
        writer.own(if level > 0 { "while (0);\n}\n" } else { "}\n" });
    }

    fn region(&mut self, region: usize, level: usize) -> Vec<Turn> {
        let name = format!("region{}", region + 1);
        match &self.plan.regions[region].work {
            Work::Outer(inner) => return self.level(*inner),
            Work::Inner(counting, body, guard) => {
                self.open(&name, level, "", true);
                self.enter(region, level);
                self.inner(counting, body, guard.as_ref());
            }
            Work::Products(products) => {
                self.open(&name, level, &matmul::params(products), true);
                self.enter(region, level);
                matmul::write(&mut self.writer, products, self.target.style);
            }
        }
        self.writer.own("}\n");
        vec![Turn::Launch {
            kernel: format!("{}_{name}", self.target.kernel),
            spread: Spread::Groups(level - 1),
            numbers: [0; 2],
        }]
    }

    fn inner(&mut self, counting: &Counting, body: &Statement, guard: Option<&Expression>) {
        let (writer, sign) = (&mut self.writer, if counting.is_rising { '+' } else { '-' });
        let first = writer.variables[counting.index].value.as_deref().unwrap_or_default();
        writer.enclosed("const long gpuloom_first =", first, ";\n");
        writer.enclosed(
            "const long gpuloom_step =",
            &counting.step,
            if counting.step.is_empty() { " 1;\n" } else { ";\n" },
        );
        // A bound need not be whole, so the loop's own test says whether it is reached.
        writer.enclosed("long gpuloom_end = (long)(", &counting.bound, ");\n");
        let test = format!(
            "if (gpuloom_end {}{} (",
            if counting.is_rising { '<' } else { '>' },
            if counting.is_inclusive { "=" } else { "" }
        );
        writer.enclosed(&test, &counting.bound, &format!(")) gpuloom_end {sign}= 1;\n"));
        guard.into_iter().for_each(|guard| {
            writer.enclosed("gpuloom_end = min(gpuloom_end, (long)(", guard, "));\n")
        });
        writer.own(&format!("const long gpuloom_count = ({sign}(gpuloom_end - gpuloom_first) + gpuloom_step - 1) / gpuloom_step;\n"));
        writer.own(each_share("gpuloom_count", self.target.style.is_cpu()).as_str());
        writer.declarator(counting.index, true);
        writer.own(&format!(" = gpuloom_first {sign} gpuloom_n * gpuloom_step;\n"));
        writer.body(body);
        writer.own("}\n");
    }
}

/// Opens a loop in which `gpuloom_n` takes this work-item's share of the numbers below `count`.
pub(super) fn each_share(count: &str, is_cpu: bool) -> String {
    match is_cpu {
        true => format!(
            "for (long gpuloom_n = {count} * gpuloom_part / gpuloom_parts, gpuloom_last = {count} * (gpuloom_part + 1) / gpuloom_parts; \
             gpuloom_n < gpuloom_last; gpuloom_n++) {{\n"
        ),
        false => format!(
            "for (long gpuloom_n = gpuloom_part * {GROUP_ITEMS} + get_local_id(0); gpuloom_n < {count}; gpuloom_n += gpuloom_parts * {GROUP_ITEMS}) {{\n"
        ),
    }
}

/// The region at one end of what is due.
fn first_region(all: &[Due], end: fn(&[Due]) -> Option<&Due>) -> usize {
    match end(all) {
        Some(Due::Region(region)) => *region,
        Some(Due::Loop(_, body)) => first_region(body, end),
        None => 0,
    }
}
