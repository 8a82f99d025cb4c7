use super::{ADD_ONE, Folder, channel, read};
use crate::refused;
use gpuloom::ErrorKind::File;
use image::{AnimationDecoder, DynamicImage, ImageBuffer, Rgb, RgbImage};

const COPY: (&str, &str) =
    ("copy.frag", "void mainImage(out vec4 c, vec2 p) { c = texelFetch(iChannel0, ivec2(p), 0); }");

#[test]
fn a_picture_passes_through_unchanged() {
    let folder = Folder::with(&[COPY]);
    let wide = ImageBuffer::from_fn(7, 3, |x, y| {
        Rgb([x * 30, y * 100, 255 - x].map(|level| level as u16 * 257))
    });
    let wide = DynamicImage::from(wide);
    for picture in
        [wide.to_rgb8().into(), wide.to_rgba8().into(), wide.to_luma8().into(), wide.clone()]
    {
        picture.save(folder.path("in.png")).unwrap();
        for format in ["rgba8", "rgba16f", "rgba32f"] {
            let json = r#"{textures: {iChannel0: {format: "F", init: "in.png"}, out: {format: "F", size: [7, 3]}}, pipeline: [["copy.frag", "out"]]}"#;
            let mut p = folder.run(1, &json.replace('F', format));
            p.save("out", folder.path("out.png")).unwrap();
            assert_eq!(
                image::open(folder.path("out.png")).unwrap().to_rgba8(),
                picture.to_rgba8(),
                "{format}"
            );
        }
    }
}

#[test]
fn a_textures_row_0_is_at_the_bottom_and_a_buffers_at_the_top() {
    let folder = Folder::with(&[]);
    let mut p = folder.run(
        0,
        r#"{textures: {t: {format: "r32f", size: [1, 2], init: [-3.5, 1000.25]}},
        buffers: {b: {type: "float", shape: [2, 1], init: [-3.5, 1000.25]}}}"#,
    );
    for (name, rows) in [("t", [255, 0]), ("b", [0, 255])] {
        ["png", "exr", "npy"]
            .iter()
            .for_each(|end| p.save(name, folder.path(&format!("x.{end}"))).unwrap());
        assert_eq!(image::open(folder.path("x.png")).unwrap().as_bytes(), rows);
        for (file, expected) in
            [("x.png", [0.0, 1.0]), ("x.exr", [-3.5, 1000.25]), ("x.npy", [-3.5, 1000.25])]
        {
            p.load(name, folder.path(file)).unwrap();
            assert_eq!(read::<f32>(&mut p, name), expected, "{file}");
        }
    }
}

#[test]
fn a_jpeg_is_close_to_its_picture() {
    let folder = Folder::with(&[]);
    RgbImage::from_fn(33, 17, |_, y| Rgb([200, y as u8 * 8, 40]))
        .save(folder.path("in.png"))
        .unwrap();
    let mut p = folder.run(0, r#"{textures: {t: {init: "in.png"}}}"#);
    let before = read::<f64>(&mut p, "t");
    p.save("t", folder.path("x.jpg")).unwrap();
    p.load("t", folder.path("x.jpg")).unwrap();
    crate::assert_close(&read(&mut p, "t"), &before, 0.02);
}

#[test]
fn recordings_hold_every_frame_and_appear_whole_or_not_at_all() {
    let shader = "void mainImage(out vec4 c, vec2 p) { c = vec4(0.2 * iFrame, p.y > 8.0, 0, 0); }";
    let folder = Folder::with(&[("a.frag", shader), ADD_ONE]);
    let start = || folder.run(1, r#"{size: [31, 15], pipeline: [["a.frag", "t"]]}"#);
    ["f%02d.png", "x.gif", "x.mp4"]
        .iter()
        .for_each(|name| start().record("t", folder.path(name), 4).unwrap());

    let gif = image::codecs::gif::GifDecoder::new(std::io::Cursor::new(
        std::fs::read(folder.path("x.gif")).unwrap(),
    ));
    let gif = gif.unwrap().into_frames().collect_frames().unwrap();
    let mut ffmpeg = std::process::Command::new("ffmpeg");
    let film = ffmpeg
        .arg("-i")
        .arg(folder.path("x.mp4"))
        .args("-f rawvideo -pix_fmt rgb24 -".split(' '))
        .output()
        .unwrap()
        .stdout;
    assert_eq!((gif.len(), film.len()), (4, 4 * 32 * 16 * 3));
    for frame in 0..4 {
        let (red, png) = (
            51 * (frame as u8 + 1),
            image::open(folder.path(&format!("f0{}.png", frame + 1))).unwrap(),
        );
        assert_eq!(png.as_bytes()[..4], [red, 255, 0, 0]);
        assert_eq!(gif[frame].buffer().get_pixel(30, 14).0, [red, 0, 0, 255]);
        let corner = &film[frame * 32 * 16 * 3..][..3];
        assert!(
            corner.iter().zip([red, 255, 0]).all(|(got, wanted)| got.abs_diff(wanted) < 16),
            "{corner:?}"
        );
    }

    let (mut p, before) = (start(), std::fs::read_dir(folder.path("")).unwrap().count());
    for name in ["dropped.gif", "dropped.mp4"] {
        p.recorder("t", folder.path(name)).unwrap().push(p.download("t").unwrap()).unwrap();
    }
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), before);
    refused(p.record("t", folder.path("x.png"), 2), File, &["ends in .gif or .mp4"]);
    refused(p.record("t", folder.path("absent/x.mp4"), 2), File, &["folder doesn't exist"]);
    assert_eq!((p.frame(), channel(&mut p, "t", 0)[0]), (1, 0.0));
}

#[test]
fn whole_numbers_come_back_from_an_exr_or_are_refused() {
    let folder = Folder::with(&[]);
    let mut pipeline = folder
        .run(0, r#"{textures: {t: {format: "r32i", size: [2, 1], init: -70000}}, pipeline: []}"#);
    pipeline.save("t", folder.path("t.exr")).unwrap();
    let large = gpuloom::ArrayView::new(&[0, (1 << 24) + 1], (1, 2, 1)).unwrap();
    pipeline.set("t", large).unwrap();
    assert!(pipeline.save("t", folder.path("t.exr")).unwrap_err().to_string().contains("16777217"));
    pipeline.load("t", folder.path("t.exr")).unwrap();
    assert_eq!(read::<i32>(&mut pipeline, "t"), [-70000; 2]);
}

#[test]
fn a_film_keeps_the_size_of_its_first_frame() {
    let folder = Folder::with(&[super::FLAT]);
    let mut pipeline = folder.run(1, r#"{size: [2, 2], pipeline: [["flat.frag", "t"]]}"#);
    let mut recorder = pipeline.recorder("t", folder.path("t.gif")).unwrap();
    for side in [5, 9] {
        pipeline.resize(side, side).unwrap();
        recorder.push(pipeline.download("t").unwrap()).unwrap();
    }
    recorder.finish().unwrap();
    let film = std::io::Cursor::new(std::fs::read(folder.path("t.gif")).unwrap());
    let frames =
        image::AnimationDecoder::into_frames(image::codecs::gif::GifDecoder::new(film).unwrap());
    assert_eq!(
        frames.map(|frame| frame.unwrap().into_buffer().into_raw()).collect::<Vec<_>>(),
        [[255; 100]; 2]
    );
}
