use super::*;
use crate::plan::Geometry;
use crate::testing::{expand, seeded};
use proptest::prelude::*;

const HEADER: &str =
    "// made by a compiler {\n.version 8.0\n.target sm_90, texmode_independent\n.address_size 64\n";

const SCALE: (&str, &str) = (
    "kernel void scale(global float *x, float a) { x[get_global_id(0)] *= a; }",
    ".entry scale(\n .param .u64 .ptr .global .align 4 scale_param_0,\n .param .f32 scale_param_1\n)\n{\n\
     .reg .b32 %r<4>;\n ld.param.u64 %rd1, [scale_param_0];\n mov.b32 %r1, %envreg3;\n mov.u32 %r2, %ctaid.x;\n\
     ld.global.f32 %f1, [%rd1];\n st.global.f32 [%rd1], %f1;\n ret;\n}\n",
);

fn items(count: usize) -> Geometry {
    Geometry { first: [0; 3], shift: [0; 3], axes: 1, global: [count, 1, 1], local: [256, 1, 1] }
}

/// The adapted text with single spaces, and what became of each kernel.
fn adapted(source: &str, ptx: &str, overlap: bool) -> (String, Vec<Result<Entry, String>>) {
    let Adapted { text, entries } =
        adapt(&format!("{HEADER}{ptx}\0"), &expand(source).unwrap().kernels, overlap);
    (text.split_whitespace().collect::<Vec<_>>().join(" "), entries)
}

#[test]
fn environment_registers_become_words_of_a_new_parameter() {
    let (text, entries) = adapted(SCALE.0, SCALE.1, false);
    assert!(text.starts_with(".version 8.0 .target sm_90 .address_size 64"), "{text}");
    assert!(text.contains(".param .f32 scale_param_1, .param .align 4 .b8 gpuloom$launch[84] )"));
    assert!(text.contains("ld.param.u32 %gpuloom_word3, [gpuloom$launch+12];"));
    assert!(text.contains("mov.b32 %r1, %gpuloom_word3; mov.u32 %r2, %ctaid.x;"));
    assert!(!text.contains("envreg") && !text.contains("griddepcontrol"));
    let entry = entries[0].as_ref().unwrap();
    assert_eq!(entry.params.iter().map(|param| param.bytes).collect::<Vec<_>>(), [8, 4]);
    assert!(!entry.starts_early(&items(1)) && !entry.prints);
}

#[test]
fn the_launch_block_describes_one_part_of_the_whole() {
    let entry = adapted(SCALE.0, SCALE.1, false).1.remove(0).unwrap();
    let geometry = Geometry {
        first: [0; 3],
        shift: [0; 3],
        axes: 2,
        global: [100, 140_000, 1],
        local: [32, 2, 1],
    };
    let parts = geometry.parts_within(MAX_GRID);
    assert_eq!(parts.len(), 2);
    let block = entry.launch_block(&geometry, &parts[1]);
    assert_eq!(block[..6], [0, 65_535, 0, 0, 131_070, 0]);
    assert_eq!([block[7], block[9]], [70_000, 2]);
    // Along x, group 3 has 4 items; along y and z the partial group lies beyond the grid.
    assert_eq!(block[10..18], [3, 4465, 1, 4, 0, 0, 4, 0]);
}

#[test]
fn a_blind_kernel_that_asks_for_the_size_counts_single_items() {
    let ptx = SCALE.1.replace(
        "ld.global",
        "mov.b32 %r3, %envreg6; mov.u32 %r4, %ntid.x; mov.u32 %r5, %tid.x; ld.global",
    );
    let (text, mut entries) = adapted(SCALE.0, &ptx, false);
    assert!(text.contains(
        "mov.b32 %r1, %gpuloom_word18; mov.u32 %r2, %gpuloom_id0; mov.b32 %r3, %gpuloom_word6; \
         mov.u32 %r4, %gpuloom_one; mov.u32 %r5, %gpuloom_zero;"
    ));
    let geometry = items(1009);
    let block =
        entries.remove(0).unwrap().launch_block(&geometry, &geometry.parts_within(MAX_GRID)[0]);
    assert_eq!(block[6..9], [1009, 1, 1]);

    let (seeing, _) = adapted(&SCALE.0.replace("global_id", "local_id"), &ptx, false);
    assert!(seeing.contains("mov.u32 %r4, %ntid.x;") && !seeing.contains("@%gpuloom_test ret"));
}

#[test]
fn the_wait_comes_before_the_first_access_to_memory() {
    let (text, entries) = adapted(SCALE.0, SCALE.1, true);
    assert!(text.contains("mov.u32 %r2, %ctaid.x; @%gpuloom_small griddepcontrol.wait; @%gpuloom_small griddepcontrol.launch_dependents; ld.global"), "{text}");
    assert_eq!(
        [4096, 1 << 24].map(|n| entries[0].as_ref().unwrap().starts_early(&items(n))),
        [true, false]
    );
    for (opening, waits_before) in [
        ("@%p1 bra $L1;", "@%p1"),
        ("$L1: add.s32 %r1, %r1, 1;", "$L1:"),
        ("{ .reg .b32 t; }", "{"),
    ] {
        let (text, _) =
            adapted(SCALE.0, &SCALE.1.replace("mov.b32", &format!("{opening} mov.b32")), true);
        assert!(text.contains(&format!("launch_dependents; {waits_before}")), "{text}");
    }
    let (text, entries) = adapted(SCALE.0, &SCALE.1.replace("ld.global", "ld.global.nc"), true);
    assert!(
        !entries[0].as_ref().unwrap().starts_early(&items(1))
            && text.contains("griddepcontrol.wait")
    );
}

#[test]
fn local_pointers_become_offsets_and_constants_move_to_global_memory() {
    let source = "kernel void k(local float8 *tile, constant float *w) {}";
    let ptx = ".const .align 4 .b8 table[4] = {0, 0, 128, 63};\n.const .u32 unused = 3;\n\
        .entry k(.param .u64 .ptr .shared .align 32 k_param_0, .param .u64 .ptr .const .align 4 k_param_1)\n\
        .reqntid 64, 2, 1\n{ ld.param.u64 %rd1, [k_param_0]; ld.const.v2.f32 {%f1, %f2}, [table]; ret; }\n\
        .metadata_section {\n.metadata 0 {\n \"reqd_work_group_size(64,2,1) }\"\n}\n} // end\n";
    let (text, entries) = adapted(source, ptx, false);
    assert!(text.contains(".global .align 4 .b8 table[4] = {0, 0, 128, 63};"));
    assert!(text.contains(".param .u64 k_param_0, .param .u64 .ptr .global .align 4 k_param_1,"));
    assert!(text.contains("[k_param_0]; add.u64 %rd1, %rd1, %gpuloom_local; ld.global.v2.f32"));
    assert!(!text.contains(".const") && !text.contains("metadata") && !text.contains("unused"));
    let entry = entries[0].as_ref().unwrap();
    assert_eq!((entry.required_group, entry.params[0].local_alignment), (Some([64, 2, 1]), 32));

    let table_only = format!(
        ".const .f32 table = 0f3F800000;\n{}",
        SCALE.1.replace("ld.global.f32 %f1, [%rd1]", "ld.const.f32 %f1, [table]")
    );
    assert!(adapted(SCALE.0, &table_only, false).0.contains("ld.const.f32"));
}

fn printing(format: &str) -> String {
    let bytes: Vec<_> = format.bytes().map(|byte| byte.to_string()).collect();
    format!(
        ".func (.param .b32 func_retval0) vprintf\n(\n.param .b64 p0,\n.param .b64 p1\n)\n;\n\
         .global .align 1 .b8 _$_str[{}] = {{{}}};\n\
         .entry k() {{ mov.u64 %rd1, _$_str; {{ call.uni (r), vprintf, (a, b); }} ret; }}\n",
        bytes.len() + 1,
        bytes.join(", ")
    )
}

#[test]
fn printf_is_declared_extern() {
    let (text, entries) = adapted("kernel void k() {}", &printing("100%%v %5.2f\n"), false);
    assert!(text.contains(".extern .func (.param .b32 func_retval0) vprintf ("));
    assert!(entries[0].as_ref().unwrap().prints);
}

#[test]
fn what_is_not_understood_is_left_out_with_the_reason() {
    let helper = ".func (.param .b32 r) helper(.param .b32 p) { mov.b32 %r1, %envreg3; ret; }\n";
    let cases = [
        (".global .samplerref s = { filter_mode = nearest };\n.entry k() { tex.2d {%f1}, [t, s]; }".into(), "images"),
        (printing("%-8.2v4hlf"), "prints vectors"),
        (format!("{helper}.entry k() {{ call.uni helper; }}"), "`helper` asks for work-item ids"),
        (".extern .func magic();\n.entry k() { call.uni magic; }".into(), "calls `magic`"),
        (".entry k() { mov.b32 %r1, %envreg31; }".into(), "`%envreg31`"),
        (".entry k(.param .u32 hidden) { ret; }".into(), "parameters in PTX differ"),
        (String::new(), "lacks it"),
    ];
    for (ptx, why) in cases {
        let (text, entries) =
            adapted(&format!("kernel void k() {{}} {}", SCALE.0), &(ptx + SCALE.1), true);
        assert!(entries[0].as_ref().unwrap_err().contains(why), "{why}: {entries:?}");
        assert!(
            entries[1].is_ok() && text.contains(".entry scale(") && !text.contains(".entry k(")
        );
        assert!(!text.contains("samplerref") && !text.contains("helper"));
    }
    for (item, why) in [
        (".global .u32 counter = 4;\n", "global variable `counter`"),
        (".alias a, b;\n", "`.alias`"),
    ] {
        assert!(
            adapted(SCALE.0, &format!("{item}{}", SCALE.1), true).1[0]
                .as_ref()
                .unwrap_err()
                .contains(why)
        );
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn damaged_ptx_is_adapted_wholly_or_refused(cut in 0..SCALE.1.len(), length in 0..30usize, noise in "[{}();=\",.%é/*a-z ]{0,4}") {
        let ptx = format!("{}{noise}{}", &SCALE.1[..cut], &SCALE.1[SCALE.1.len().min(cut + length)..]);
        let (text, entries) = adapted(SCALE.0, &ptx, true);
        prop_assert_eq!(entries[0].is_ok(), text.contains("griddepcontrol.wait"));
    }
}

#[test]
fn a_hint_about_registers_survives_adapting() {
    let (text, _) = adapted(SCALE.0, &with_registers_for(SCALE.1, "scale", 2), false);
    assert!(text.contains(") .maxntid 256, 1, 1 .minnctapersm 2 {"), "{text}");
}

#[test]
fn the_compilers_own_tables_keep_no_kernel_off_cuda() {
    let with_table =
        |name: &str| format!(".global .align 4 .b8 {name}[4] = {{65, 144, 67, 60}};\n{}", SCALE.1);
    assert!(adapted(SCALE.0, &with_table("__cudart_i2opi_f"), false).1[0].is_ok());
    assert!(adapted(SCALE.0, &with_table("table"), false).1[0].is_err());
}
