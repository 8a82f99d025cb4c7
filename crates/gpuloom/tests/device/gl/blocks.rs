use super::{Folder, read};
use crate::refused;
use gpuloom::ErrorKind::Pipeline as Faulty;
use gpuloom::{Pipeline, Result};

const STRUCTS: &str = "
    typedef struct { float3 p; float m; } Padded;
    typedef struct { float x, y, z, m; } Tight;
    typedef struct { float3 p; int id; float w; } Mixed;
    typedef struct { float b, a; } Reversed;
    kernel void none(int x) {}";

/// Stores `value`, which reads the block `B`, for a buffer `B` that counts 0, 1, 2 and so on.
fn probe(block: &str, value: &str, type_name: &str, shape: &str) -> Result<f32> {
    let shader = format!(
        "#version 430\nlayout(local_size_x = 1) in; {block}
         layout(std430) buffer R {{ float result; }}; void main() {{ result = float({value}); }}"
    );
    let mut p: Pipeline = Folder::with(&[("a.comp", &shader), ("s.cl", STRUCTS)]).build(&format!(
        r#"{{buffers: {{B: {{type: "{type_name}", shape: {shape}}}, result: {{type: "float", shape: 1}}}},
            pipeline: [{{CL "s.cl", global: 0, args: [0]}}, {{GL "a.comp", dispatch: 1}}]}}"#
    ))?;
    let mut contents = p.download("B")?;
    if contents.dtype().to_string() == "float32" {
        let numbers = contents.as_bytes_mut().chunks_mut(4).enumerate();
        numbers.for_each(|(i, bytes)| bytes.copy_from_slice(&(i as f32).to_ne_bytes()));
    }
    p.set("B", &contents)?;
    p.run(1)?;
    Ok(read(&mut p, "result")[0])
}

#[test]
fn buffers_fit_blocks_whose_layouts_agree() {
    let storage = |members: &str| {
        format!(
            "struct S {{ vec3 p; float m; }}; struct M {{ vec3 p; float pad; int id; float w; }}; layout(std430) buffer B {{ {members} }};"
        )
    };
    let cases = [
        (storage("vec3 v[];"), "v[1].y + 100 * v.length()", "float3", "5", 504.0),
        (storage("vec3 v[];"), "v[1].y", "float4", "5", 5.0),
        (storage("vec4 v[];"), "v[2].z", "float3", "5", 8.0),
        (storage("vec2 v[];"), "v[3].y", "float", "8", 7.0),
        (storage("float v[];"), "v[9]", "float4", "[2, 2]", 9.0),
        (storage("S v[];"), "v[1].m", "float4", "2", 7.0),
        (storage("S v[];"), "v.length()", "Tight", "3", 3.0),
        (storage("M v[];"), "v.length()", "Mixed", "3", 3.0),
        (storage("mat4 v[];"), "v[1][2].y", "float4", "8", 25.0),
        (storage("float t; vec4 v[];"), "v[0].x", "float4", "3", 4.0),
        (storage("uint v[];"), "v.length()", "uchar4", "6", 6.0),
        (storage("vec4 v[];"), "v.length()", "float4", "0", 0.0),
        (
            "layout(std140) uniform B { float a; vec3 b; float c; } u;".into(),
            "u.b.y + u.c",
            "float",
            "8",
            12.0,
        ),
        ("layout(std140) uniform B { vec3 v[3]; };".into(), "v[2].x", "float3", "3", 6.0),
    ];
    for (block, value, type_name, shape, expected) in cases {
        assert_eq!(
            probe(&block, value, type_name, shape).unwrap(),
            expected,
            "{block} on {type_name}"
        );
    }
}

#[test]
fn a_mismatch_shows_both_layouts() {
    let storage = |members: &str| {
        format!(
            "struct S {{ vec3 p; float m; }}; struct P {{ float a, b; }}; layout(std430) buffer B {{ {members} }};"
        )
    };
    let cases = [
        (
            storage("vec3 v[];"),
            "v[0].x",
            "float",
            "[4, 3]",
            ["16 bytes apart, and the buffer's 12", "float x 3"],
        ),
        (
            storage("vec3 v[];"),
            "v[0].x",
            "float",
            "12",
            ["vec3 v (every 16 bytes)", "every 4 bytes"],
        ),
        (storage("vec4 v[];"), "v[0].x", "float", "[4, 3]", ["16 bytes apart", "shape (4, 3)"]),
        (storage("vec4 v[];"), "v[0].x", "float", "7", ["in 28 bytes", "vec4 v"]),
        (storage("float v[];"), "v[0]", "float3", "4", ["at byte 12, `v` meets padding", "float3"]),
        (storage("S v[];"), "v[0].m", "Padded", "4", ["12  float v[0].m", "16  float m"]),
        (
            storage("P v[];"),
            "v[0].a + v[0].b",
            "Reversed",
            "4",
            ["`a` is at byte 0 in the block, and 4", "float b"],
        ),
        (storage("int v[];"), "v[0]", "float", "4", ["meets `float`", "int v"]),
        (storage("float v[];"), "v[0]", "double", "4", ["meets `double`", "float v"]),
        (storage("vec4 v[8];"), "v[7].x", "float4", "4", ["needs 128 bytes", "has 64"]),
        (
            "layout(std140) buffer B { float v[]; };".into(),
            "v[1]",
            "float",
            "16",
            ["16 bytes apart", "buffer's 4"],
        ),
        (
            "layout(std140) uniform B { float v[4]; };".into(),
            "v[3]",
            "float",
            "4",
            ["needs 52 bytes", "4 times, every 16 bytes"],
        ),
    ];
    for (block, value, type_name, shape, [a, b]) in cases {
        refused(
            probe(&block, value, type_name, shape),
            Faulty,
            &["block `B`", "in the shader:", "in the buffer", a, b],
        );
    }
}

#[test]
fn blocks_and_images_are_found_by_binding_or_by_any_of_their_names() {
    let shader = "#version 430
        layout(local_size_x = 2) in;
        layout(std430, binding = 3) buffer First { int a[]; };
        layout(std430) buffer Second { int unused, b; } second;
        layout(std430) buffer Third { int third[]; };
        layout(r32i, binding = 2) uniform iimage2D counts;
        uniform vec3 iResolution;
        void main() { uint i = gl_LocalInvocationIndex; third[i] = a[i] + second.b + int(iResolution.x); imageAtomicAdd(counts, ivec2(1, 0), 5); }";
    let folder = Folder::with(&[("a.comp", shader)]);
    let json = r#"{buffers: {x: {type: "int", shape: 2, init: [10, 20]}, second: {type: "int", shape: 2, init: 100}, third: {type: "int", shape: 2}},
        textures: {t: {format: "r32i", size: [3, 1]}}, pipeline: [PASS]}"#;
    let passes = [
        r#"{GL "a.comp", dispatch: [1], ssbos: {"3": "x"}, images: {"2": "t"}}"#,
        r#"{GL "a.comp", dispatch: 1, ssbos: {First: "x"}, images: {counts: "t"}}"#,
        r#"["a.comp", null, {ssbo: {"3": "x"}, images: {counts: "t"}}, ["absent"], "compute", [1, 1, 1]]"#,
    ];
    for pass in passes {
        let mut p = folder.run(1, &json.replace("PASS", pass));
        assert_eq!(
            (read::<i32>(&mut p, "third"), read::<i32>(&mut p, "t")),
            (vec![113, 123], vec![0, 10, 0])
        );
    }
    let json = json.replace("PASS", passes[0]);
    refused(
        folder.build(&json.replace("r32i", "rg32i")),
        Faulty,
        &["is `rg32i`, and the shader says `r32i`"],
    );
    refused(folder.build(&json.replace("\"3\"", "\"4\"")), Faulty, &["nothing for block `First`"]);
    refused(
        folder.build(&json.replace("[1]", "[1, 70000]")),
        Faulty,
        &["can't dispatch [1, 70000, 1]"],
    );
}

const READ_BLOCK: (&str, &str) = (
    "b.frag",
    "layout(binding = 2) readonly buffer B { vec4 b[]; };
     uniform float k[2] = float[2](0.0, 0.0); out vec4 c; void main() { c = b[0] + k[0]; }",
);
const TWO_BUFFERS: &str = r#"size: [4, 4], buffers: {B: {type: "float4", shape: 1, init: 1}, Z: {type: "float4", shape: 1, init: 2}}"#;

#[test]
fn a_draw_reads_its_block_before_a_later_pass_overwrites_it() {
    let json = format!(
        r#"{{{TWO_BUFFERS}, pipeline: [["b.frag", "first"], {{type: "copy", from: "Z", to: "B"}}, ["b.frag", "second"]]}}"#
    );
    let mut pipeline = Folder::with(&[READ_BLOCK]).run(1, &json);
    assert_eq!(
        ["first", "second"].map(|name| read::<f32>(&mut pipeline, name)),
        [[1.0; 64], [2.0; 64]]
    );
}

#[test]
fn a_mapping_that_would_be_ignored_is_refused() {
    let folder = Folder::with(&[READ_BLOCK]);
    let build = |keys| {
        folder.build(&format!(
            r#"{{{TWO_BUFFERS}, pipeline: [{{DRAW "b.frag", output: "t", {keys}}}]}}"#
        ))
    };
    build(r#"ssbos: {"2": "Z"}, uniforms: {k: [1, 2]}"#).unwrap();
    let kind = gpuloom::ErrorKind::Pipeline;
    refused(build(r#"ssbos: {"7": "Z"}"#), kind, &["no binding 7"]);
    refused(build(r#"ssbos: {"2": "Z", B: "B"}"#), kind, &["block `B` is given twice"]);
    refused(build("uniforms: {k: [1, 2, 3]}"), kind, &["3 numbers for 2 elements"]);
}

#[test]
fn an_atomic_counter_is_a_buffer() {
    let shader = "#version 430
        layout(local_size_x = 8) in;
        layout(binding = 0, offset = 0) uniform atomic_uint up;
        layout(binding = 0, offset = 4) uniform atomic_uint down[2];
        layout(binding = 0) buffer Seen { uint seen[]; };
        void main() {
            atomicAdd(seen[atomicCounterIncrement(up)], 1u);
            atomicAdd(seen[atomicCounterDecrement(down[1])], 10u);
        }";
    let mut p = Folder::with(&[("a.comp", shader)]).run(
        1,
        r#"{buffers: {up: {type: "uint", shape: 1},
        left: {type: "uint", shape: 2, init: 9}, out: {type: "uint", shape: 10}},
        pipeline: [{GL "a.comp", dispatch: 1, ssbos: {"0": "out", down: "left"}}]}"#,
    );
    assert_eq!(read::<u32>(&mut p, "up"), [8]);
    assert_eq!(read::<u32>(&mut p, "left"), [9, 1]);
    assert_eq!(read::<u32>(&mut p, "out"), [1, 11, 11, 11, 11, 11, 11, 11, 10, 0]);
}

/// The offsets and sizes of the fields of a buffer's type, and its own size.
fn placed(pipeline: &mut Pipeline, name: &str) -> (Vec<String>, usize) {
    let array = pipeline.download(name).unwrap();
    let gpuloom::DType::Struct(record) = array.dtype() else { panic!("{name} is no struct") };
    let field = |f: &gpuloom::Field| format!("{} {} {}", f.offset, f.name, f.dtype.size());
    (record.fields.iter().map(field).collect(), record.size)
}

#[test]
fn a_block_gives_a_buffer_its_type() {
    let shader = "#version 430
        layout(local_size_x = 2) in;
        struct Body { vec3 at; uint id; float trail[2]; };
        layout(std140) uniform Setup { int first; float by[2]; mat3 turn; bool on; };
        layout(std430) buffer Bodies { Body bodies[]; };
        layout(std430) buffer Totals { uint count; Body best[2]; };
        void main() {
            uint i = gl_LocalInvocationIndex;
            bodies[i].id += uint(first) + i;
            bodies[i].trail[1] = on ? by[1] * turn[2].y : 0.0;
            best[i] = bodies[i];
            atomicAdd(count, uint(bodies.length()));
        }";
    let mut p = Folder::with(&[("a.comp", shader)]).run(
        1,
        r#"{buffers: {
        bodies: {type: "Bodies", shape: 2, init: {at: [0, 0, 0], id: 100, trail: [0, 0]}},
        Totals: {type: "Totals", shape: 1},
        Setup: {type: "Setup", shape: 1, init: {first: 7, by: [[0, 0, 0, 0], [3, 0, 0, 0]],
            turn: [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0.5, 0, 0]], on: 1}}},
        pipeline: [{GL "a.comp", dispatch: 1}]}"#,
    );
    // By the specification's rules for std140 and std430.
    let expected: [(&str, &[&str], usize); 3] = [
        ("Setup", &["0 first 4", "16 by 32", "48 turn 48", "96 on 4"], 112),
        ("bodies", &["0 at 12", "12 id 4", "16 trail 8"], 32),
        ("Totals", &["0 count 4", "16 best 64"], 80),
    ];
    for (name, fields, size) in expected {
        let found = placed(&mut p, name);
        assert_eq!(found.0, fields);
        assert_eq!(found.1, size);
    }
    let totals = p.download("Totals").unwrap();
    let word = |at: usize| totals.as_bytes()[at..at + 4].try_into().unwrap();
    assert_eq!([0, 28, 60].map(|at| u32::from_ne_bytes(word(at))), [4, 107, 108]);
    assert_eq!(f32::from_ne_bytes(word(68)), 1.5);
}

#[test]
fn bytes_fit_any_block_that_they_are_enough_for() {
    let folder = Folder::with(&[
        (
            "a.comp",
            "layout(local_size_x = 1) in; layout(std430) buffer List { int count; float items[]; };
            void main() { count = items.length(); items[1] = 2.5; }",
        ),
        (
            "k.cl",
            "kernel void k(global const int *List, global float *out) { out[0] = List[0] + as_float(List[2]); }",
        ),
    ]);
    let json = r#"{buffers: {List: {type: "void", shape: 16}, out: {type: "float", shape: 1}},
        pipeline: [{GL "a.comp", dispatch: 1}, {CL "k.cl", global: 1}]}"#;
    assert_eq!(read::<f32>(&mut folder.run(1, json), "out"), [5.5]);
    refused(folder.build(&json.replace("16", "2")), Faulty, &["needs 4 bytes"]);
    refused(folder.build(&json.replace("void", "List")), Faulty, &["no fixed length", "`void`"]);
}

#[test]
fn every_block_of_an_array_is_checked() {
    for (storage, key) in [("uniform", "ubos"), ("buffer", "ssbos")] {
        let shader = format!(
            "#version 430\nlayout(local_size_x = 1) in; layout(std140) {storage} B {{ vec4 v; }} b[2];
             buffer R {{ float result; }}; void main() {{ result = b[0].v.x + b[1].v.x; }}"
        );
        let folder = Folder::with(&[("a.comp", &shader)]);
        let json = r#"{buffers: {one: {type: "float4", shape: 1, init: 1}, two: {type: "float4", shape: 1, init: 2}, R: {type: "float", shape: 1}},
            pipeline: [{GL "a.comp", dispatch: 1, KEY: {"B[0]": "one", "B[1]": "two"}}]}"#
            .replace("KEY", key);
        assert_eq!(read::<f32>(&mut folder.run(1, &json), "R"), [3.0]);
        let integers = json.replace(r#"two: {type: "float4""#, r#"two: {type: "int4""#);
        refused(folder.build(&integers), Faulty, &["block `B[1]`", "`v` meets `int`"]);
    }
}
