//! Files as people save them give the clean file's result.

use crate::refused;
use gpuloom::{ErrorKind, Pipeline};
use png::{BitDepth, ColorType};
use std::fs;
use std::path::Path;

/// One row of four pixels.
fn write_png(path: &Path, color: ColorType, depth: BitDepth, data: &[u8]) {
    let mut encoder = png::Encoder::new(fs::File::create(path).unwrap(), 4, 1);
    encoder.set_color(color);
    encoder.set_depth(depth);
    if color == ColorType::Indexed {
        encoder.set_palette([255, 170, 85, 0].map(|level| [level; 3]).concat());
    }
    encoder.write_header().unwrap().write_image_data(data).unwrap();
}

#[test]
fn grey_palette_and_16_bit_pictures_give_the_same_levels() {
    let folder = tempfile::tempdir().unwrap();
    let (json, path) = (folder.path().join("p.json"), folder.path().join("Écran 1.PNG"));
    let levels = [0u8, 85, 170, 255];
    let repeated = |times: usize| levels.map(|level| vec![level; times]).concat();
    let forms = [
        (ColorType::Rgb, BitDepth::Eight, repeated(3)),
        (ColorType::Rgb, BitDepth::Sixteen, repeated(6)),
        (ColorType::Grayscale, BitDepth::Two, vec![0b00_01_10_11]),
        (ColorType::Grayscale, BitDepth::Eight, repeated(1)),
        (ColorType::Grayscale, BitDepth::Sixteen, repeated(2)),
        (ColorType::GrayscaleAlpha, BitDepth::Eight, levels.map(|level| [level, 255]).concat()),
        (ColorType::Indexed, BitDepth::Four, vec![0x32, 0x10]),
        (ColorType::Indexed, BitDepth::Eight, vec![3, 2, 1, 0]),
    ];
    let buffers = r#"{buffers: {grey: {type: "float", shape: [1, 4]},
        rgba: {type: "uchar4", shape: [1, 4]}, deep: {type: "ushort", shape: [1, 4]}}}"#;
    fs::write(&json, buffers).unwrap();
    for (color, depth, data) in forms {
        write_png(&path, color, depth, &data);
        let mut pipeline = Pipeline::new(&*json).unwrap();
        let mut load = |name: &str| {
            pipeline.load(name, &path).unwrap();
            pipeline.download(name).unwrap()
        };
        let form = format!("{color:?}, {depth:?}");
        assert_eq!(
            load("grey").to_vec::<f32>().unwrap(),
            [0.0, 1.0 / 3.0, 2.0 / 3.0, 1.0],
            "{form}"
        );
        assert_eq!(load("rgba").as_bytes(), levels.map(|l| [l, l, l, 255]).concat(), "{form}");
        assert_eq!(load("deep").to_vec::<u16>().unwrap(), [0, 21845, 43690, 65535], "{form}");
    }
}

#[test]
fn a_whole_project_runs_however_its_text_is_saved() {
    let files = [
        ("scène 1.json", "// NOTE\n{size: [1, 1], buffers: {x: {type: \"float\", shape: [1, 1]}},\npipeline: [
            {type: \"compute_cl\", program: \"mon noyau é.cl\", global: 1}, [\"ombré à.frag\", \"out\"]]}"),
        ("mon noyau é.cl", "// NOTE\n#include <en-tête 1.h>\nkernel void k(global float *x)\n{ x[0] = V + __LINE__; }"),
        ("en-tête 1.h", "/* NOTE */\n#define V \\\n 40"),
        ("ombré à.frag", "#version 330\n// NOTE\n#include \"en-tête 1.h\"\nuniform sampler2D x; out vec4 c;
            void main() { c = texture(x, vec2(0)) + V; }"),
    ];
    let savers: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.split("NOTE").map(str::as_bytes).collect::<Vec<_>>().join(&b"r\xe9sum\xe9"[..]),
        |text| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
    ];
    for (index, save) in savers.iter().enumerate() {
        let folder = tempfile::Builder::new().prefix("mes données 100% ").tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| fs::write(folder.path().join(name), save(text)).unwrap());
        let mut pipeline = Pipeline::new(folder.path().join(files[0].0)).unwrap();
        pipeline.run(1).unwrap();
        let saved = folder.path().join("résultat 1.npy");
        pipeline.save("out", &saved).unwrap();
        let out: Vec<f32> = gpuloom::files::read_npy(saved).unwrap().to_vec().unwrap();
        assert_eq!(out[0], 84.0, "way {index}");
    }
}

#[test]
fn what_is_beyond_a_limit_is_refused_before_it_is_read_or_made() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::File::create(path("huge.cl")).unwrap().set_len(1 << 30).unwrap();
    refused(gpuloom::ParallelTask::new(path("huge.cl")), ErrorKind::Build, &["larger than 64 MiB"]);

    let encoder = png::Encoder::new(fs::File::create(path("huge.png")).unwrap(), 60_000, 60_000);
    encoder.write_header().unwrap().write_chunk(png::chunk::IDAT, &[0x78, 0x9c]).unwrap();
    let cases = [
        (
            r#"{buffers: {x: {type: "float", shape: 1000000000000, init: {normal: [0, 1]}}}}"#,
            "4000000000000 bytes",
        ),
        (r#"{buffers: {x: {type: "float", shape: [2, 2], init: "huge.png"}}}"#, "limit"),
        (r#"{textures: {x: {size: [2000000, 1]}}}"#, "can't be 2000000 x 1"),
    ];
    for (json, why) in cases {
        fs::write(path("p.json"), json).unwrap();
        let run = Pipeline::new(path("p.json")).and_then(|mut pipeline| pipeline.run(1));
        let error = run.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
