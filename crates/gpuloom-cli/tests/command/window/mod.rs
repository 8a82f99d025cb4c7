//! `gpuloom view`, driven as a user would drive it.

mod desk;

use crate::{Folder, expect};
use desk::{Desk, Point};

// Places in a window for a pipeline of up to 720 x 694, with two parameters.
const PLAY: Point = (56, 54);
const STEP: Point = (150, 54);
const RESTART: Point = (244, 54);
const FIRST_SLIDER: [Point; 2] = [(100, 149), (221, 149)];
const SECOND_NUMBER: Point = (116, 176);
const SAVE: Point = (50, 203);
const SHOW: Point = (190, 269);
const FOLLOW_WINDOW: Point = (200, 350);
const CENTRE: Point = (660, 347);
const ALARM: [u8; 3] = [226, 72, 72];

/// Red counts the frames in tens, green is a parameter, and blue comes from an include.
fn counter() -> Folder {
    Folder::with(&[
        ("blue.glsl", "const float BLUE = 0.0;"),
        ("count.cl", "kernel void count(global double *field, int n) { int i = get_global_id(0); field[i] = i == 1 ? NAN : field[i] + i; }"),
        ("add.frag", "uniform sampler2D total; out float c; void main() { c = texture(total, vec2(0)).x + 10.0; }"),
        (
            "show.frag",
            "#include \"blue.glsl\"\nuniform sampler2D total; uniform float green;
             void mainImage(out vec4 c, vec2 p) { c = vec4(texture(total, p).x / 255.0, green, BLUE, 1); }",
        ),
        (
            "p.json",
            r#"{size: [8, 8], parameters: {green: {value: 0, min: 0, max: 1}, /* rows */ n: 2},
                buffers: {field: {type: "double", shape: ["n", 2]}}, textures: {total: {format: "r32f"}}, pipeline: [
                {type: "compute_cl", program: "count.cl", global: "2 * n"}, ["add.frag", "total"], ["show.frag", "screen"]]}"#,
        ),
    ])
}

/// Paused after its first frame.
fn paused(folder: Folder, line: &str) -> Desk {
    let desk = Desk::open(folder, &format!("view p.json --paused {line}"));
    desk.wait_for((5, 5), [27, 29, 36]);
    desk.click(STEP);
    desk
}

#[test]
fn with_no_display_it_points_to_run() {
    for display in ["", ":9876"] {
        let output = counter()
            .command("view p.json")
            .env("DISPLAY", display)
            .env_remove("WAYLAND_DISPLAY")
            .output();
        expect(output.unwrap(), 1, &["can't open a window", "`gpuloom run`"]);
    }
}

#[test]
fn the_same_frames_give_the_same_bits() {
    let saves = |prefix| {
        format!(
            "p.json --frames 25 --set green=0.3 --save screen={prefix}%02d.npy --save field={prefix}.bin"
        )
    };
    let mut desk = Desk::open(counter(), &format!("view {}", saves("v")));
    expect(desk.wait_for_exit(), 0, &[]);
    desk.folder.run(&format!("run {}", saves("r")));
    let bytes = |name: String| std::fs::read(desk.folder.path(&name)).unwrap();
    ["00.npy", "24.npy", ".bin"]
        .iter()
        .for_each(|end| assert_eq!(bytes(format!("v{end}")), bytes(format!("r{end}"))));
    assert!(!desk.folder.path("v25.npy").exists());
    expect(
        Desk::open(counter(), "view p.json --show feild").wait_for_exit(),
        1,
        &["did you mean `field`"],
    );
}

#[test]
fn the_controls_step_set_restart_and_save() {
    let mut desk = paused(counter(), "--save field=end.npy");
    desk.click(STEP);
    desk.wait_for(CENTRE, [20, 0, 0]);
    desk.drag(1, FIRST_SLIDER[0], FIRST_SLIDER[1]);
    desk.wait_for(CENTRE, [20, 255, 0]);

    let text = || std::fs::read_to_string(desk.folder.path("p.json")).unwrap();
    let expected = text().replace("value: 0", "value: 1.0");
    desk.click(SAVE);
    desk.wait_until("the saved file", |_| text() == expected);
    desk.click(PLAY);
    desk.wait_for(CENTRE, [255, 255, 0]);
    desk.press("space");
    desk.click(RESTART);
    desk.click(STEP);
    desk.wait_for(CENTRE, [10, 255, 0]);

    // A parameter that sizes a buffer restarts the pipeline.
    desk.press("period");
    desk.click(SECOND_NUMBER);
    desk.press("3 Return");
    desk.wait_for(CENTRE, [0, 0, 0]);
    desk.quit();
    assert_eq!(gpuloom::files::read_npy(desk.folder.path("end.npy")).unwrap().shape()[..], [3, 2]);
}

#[test]
fn edits_show_and_errors_leave_the_last_good_build_running() {
    let mut desk = paused(counter(), "");
    desk.wait_for(CENTRE, [10, 0, 0]);
    desk.folder.write("blue.glsl", "const float BLUE = 1.0;");
    desk.wait_for(CENTRE, [10, 0, 255]);

    // Half written; then whole, by renaming; then with an include that doesn't exist yet.
    desk.folder.write("blue.glsl", "const float BL");
    desk.wait_until("an error", |screen| screen.find(ALARM).len() > 500);
    desk.click(STEP);
    desk.wait_for(CENTRE, [20, 0, 255]);
    desk.folder.write("new", "const float BLUE = 0.2;");
    std::fs::rename(desk.folder.path("new"), desk.folder.path("blue.glsl")).unwrap();
    desk.wait_until("no error", |screen| {
        screen.find(ALARM).is_empty() && screen.at(CENTRE) == [20, 0, 51]
    });
    desk.folder.write("blue.glsl", "#include \"later.glsl\"");
    desk.wait_until("an error", |screen| screen.find(ALARM).len() > 500);
    desk.folder.write("later.glsl", "#define BLUE 0.4");
    desk.wait_for(CENTRE, [20, 0, 102]);
    desk.interrupt();
    expect(desk.wait_for_exit(), 130, &[]);
}

#[test]
fn any_array_can_be_shown_read_and_captured() {
    let mut desk = paused(counter(), "");
    desk.wait_for(CENTRE, [10, 0, 0]);
    desk.click(SHOW);
    desk.click((SHOW.0, SHOW.1 + 28));
    // [[0, NaN], [2, 3]] in viridis, with row 0 at the top.
    let corners =
        [((500, 200), [68, 1, 84]), ((800, 200), [255, 0, 255]), ((800, 500), [253, 231, 37])];
    corners.iter().for_each(|&(point, color)| desk.wait_for(point, color));

    let bar = |point: Point| {
        let before = desk.screenshot().rows(700..720).to_vec();
        desk.act(&format!("mousemove {} {}", point.0, point.1));
        desk.wait_until("another reading", |screen| screen.rows(700..720) != before);
    };
    corners.iter().skip(1).for_each(|corner| bar(corner.0));
    desk.press("s");
    desk.wait_until("a screenshot", |_| desk.folder.path("field-00001.png").exists());
    let saved = image::open(desk.folder.path("field-00001.png")).unwrap().to_rgb8();
    assert_eq!(
        [(0, 0), (1, 0), (1, 1)].map(|(x, y)| saved.get_pixel(x, y).0),
        corners.map(|corner| corner.1)
    );

    // The colour map and its bar have moved the buttons down.
    desk.click((185, 452));
    (0..2).for_each(|_| desk.click(STEP));
    desk.quit();
    let film = std::io::Cursor::new(std::fs::read(desk.folder.path("field-00001.gif")).unwrap());
    assert_eq!(
        image::AnimationDecoder::into_frames(image::codecs::gif::GifDecoder::new(film).unwrap())
            .count(),
        3
    );
}

#[test]
fn the_mouse_reaches_shaders_and_moves_the_picture() {
    let folder = counter();
    folder.write("show.frag", "void mainImage(out vec4 c, vec2 p) { c = p.x < 4.0 ? vec4(floor(iMouse.xy) / 255.0, iMouse.z < 0.0, 1) : vec4(1); }");
    let mut desk = paused(folder, "--save screen=end.npy");
    desk.wait_for((700, 300), [255; 3]);
    // Eight texels of 86 pixels start at (316, 3), with row 0 at the bottom.
    desk.drag(1, (400, 100), (900, 600));
    desk.wait_for((600, 300), [6, 1, 255]);
    desk.drag(3, (600, 300), (800, 300));
    desk.wait_for((800, 300), [6, 1, 255]);
    desk.act("mousemove 900 300 click --repeat 8 4");
    desk.wait_until("a larger picture", |screen| screen.at((320, 300)) == [6, 1, 255]);

    desk.press("f");
    desk.click(FOLLOW_WINDOW);
    desk.wait_until("a picture of the window's size", |screen| {
        screen.at((302, 300)) == [6, 1, 255] && screen.at((306, 300)) == [255; 3]
    });
    desk.quit();
    assert_eq!(
        gpuloom::files::read_npy(desk.folder.path("end.npy")).unwrap().shape()[..],
        [694, 720, 4]
    );
}

#[test]
fn a_neighbour_opens_and_its_camera_orbits() {
    let folder = counter();
    folder.write(
        "cube.vert",
        "in vec3 in_position, in_normal; uniform mat4 iViewProjection; out vec3 n;
        void main() { gl_Position = iViewProjection * vec4(0.5 * in_position, 1); n = in_normal; }",
    );
    folder.write("cube.frag", "in vec3 n; out vec3 c; void main() { c = abs(n); }");
    folder.write("a.json", r#"{pipeline: [{type: "render", vertex: "cube.vert", program: "cube.frag", output: "t", clear: 0, depth: true, draw: {mesh: "cube"}}]}"#);
    let mut desk = paused(folder, "--save total=total.npy");
    desk.wait_for(CENTRE, [10, 0, 0]);
    desk.click((150, 23));
    desk.click((100, 55));
    desk.click(STEP);
    desk.wait_for(CENTRE, [0, 0, 255]);
    desk.drag(1, (500, 100), (720, 100));
    desk.wait_for(CENTRE, [255, 0, 0]);
    desk.drag(1, (500, 100), (500, 320));
    desk.wait_for(CENTRE, [0, 255, 0]);
    desk.quit();
    assert_eq!(
        gpuloom::files::read_npy(desk.folder.path("total.npy")).unwrap().to_vec::<f32>().unwrap(),
        [10.0; 64]
    );
}

#[test]
fn the_controls_answer_while_a_frame_takes_for_ever() {
    let folder = counter();
    let json = std::fs::read_to_string(folder.path("p.json")).unwrap();
    folder.write(
        "p.json",
        json.replace(
            r#"["add.frag", "total"]"#,
            r#"{type: "repeat", times: 1e12, passes: [["add.frag", "total"]]}"#,
        ),
    );
    let mut desk = Desk::open(folder, "view p.json");
    desk.wait_until("the slider", |screen| screen.at((180, 149)) == [49, 53, 65]);
    desk.drag(1, FIRST_SLIDER[0], FIRST_SLIDER[1]);
    desk.wait_for((180, 149), [58, 110, 190]);
    desk.interrupt();
    expect(desk.wait_for_exit(), 130, &[]);
}

#[test]
fn a_typed_number_counts_only_once_it_is_entered() {
    let mut desk = paused(counter(), "--save field=end.npy");
    desk.wait_for(CENTRE, [10, 0, 0]);
    for (place, keys) in
        [(SECOND_NUMBER, "7 Escape"), ((260, 149), "1 Escape"), (SECOND_NUMBER, "Return")]
    {
        desk.click(place);
        desk.press(keys);
    }
    desk.click(STEP);
    desk.wait_for(CENTRE, [20, 0, 0]);
    desk.quit();
    assert_eq!(gpuloom::files::read_npy(desk.folder.path("end.npy")).unwrap().shape()[..], [2, 2]);
}

#[test]
fn a_folder_that_is_replaced_is_still_watched() {
    let folder = counter();
    let (own, old) = (folder.path("lib"), folder.path("old"));
    std::fs::create_dir(&own).unwrap();
    folder.write("blue.glsl", "#include \"lib/b.glsl\"");
    folder.write("lib/b.glsl", "#define BLUE 0.0");
    let desk = paused(folder, "");
    desk.wait_for(CENTRE, [10, 0, 0]);
    std::fs::rename(&own, old).and_then(|()| std::fs::create_dir(&own)).unwrap();
    for (text, blue) in [("#define BLUE 0.2", 51), ("#define BLUE 0.4", 102)] {
        desk.folder.write("lib/b.glsl", text);
        desk.wait_for(CENTRE, [10, 0, blue]);
    }
}

#[test]
fn following_the_window_starts_at_its_size() {
    let mut desk = Desk::open(
        counter(),
        "view p.json --follow-window --frames 2 --save screen=%d.npy --save screen=a.gif",
    );
    expect(desk.wait_for_exit(), 0, &[]);
    assert_eq!(
        gpuloom::files::read_npy(desk.folder.path("0.npy")).unwrap().shape()[..],
        [694, 720, 4]
    );
    assert_eq!(image::image_dimensions(desk.folder.path("a.gif")).unwrap(), (720, 694));
}

#[test]
fn a_padded_buffer_survives_the_move_to_the_window() {
    let folder = Folder::with(&[
        (
            "a.comp",
            "layout(local_size_x = 1) in; buffer v { vec3 at[]; }; void main() { at[1] = vec3(1, 2, 3); }",
        ),
        (
            "p.json",
            r#"{buffers: {v: {type: "float3", shape: 2, init: [4, 5, 6]}}, setup: [{type: "compute_gl", program: "a.comp", dispatch: 1}], pipeline: []}"#,
        ),
    ]);
    let mut desk = Desk::open(folder, "view p.json --frames 1 --save v=v.npy");
    expect(desk.wait_for_exit(), 0, &[]);
    let saved = gpuloom::files::read_npy(desk.folder.path("v.npy")).unwrap();
    assert_eq!(saved.to_vec::<f32>().unwrap(), [4.0, 5.0, 6.0, 1.0, 2.0, 3.0]);
}
