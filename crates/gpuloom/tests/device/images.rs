use crate::{assert_close, contents, refused, workspace};
use gpuloom::ErrorKind::Argument;
use gpuloom::{Array, ArrayView, Filter, OutputBuffer, ParallelTask, Sampler, Scalar, Wrap, args};

const NEAREST: Sampler = Sampler { filter: Filter::Nearest, wrap: Wrap::Clamp, normalized: false };

#[test]
fn arrays_with_any_number_of_channels_are_images() {
    let task = ParallelTask::new(
        "kernel void mirror(read_only image2d_t from, sampler_t sampler, write_only image2d_t to) {
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            write_imagef(to, at, 2 * read_imagef(from, sampler, (int2)(get_image_width(from) - 1 - at.x, at.y)));
        }",
    )
    .unwrap();
    let (height, width) = (3, 5);
    for shape in [
        &[height, width][..],
        &[height, width, 1],
        &[height, width, 2],
        &[height, width, 3],
        &[height, width, 4],
    ] {
        let channels = *shape.get(2).unwrap_or(&1);
        let values: Vec<f64> = (0..height * width * channels).map(|i| i as f64).collect();
        let from = ArrayView::new(&values, shape).unwrap();
        let to: Vec<f64> =
            task.execute((width, height), args![from, NEAREST, OutputBuffer::new(shape)]).unwrap();
        let rows =
            values.chunks(width * channels).flat_map(|row| row.chunks(channels).rev().flatten());
        assert_eq!(to, rows.map(|value| 2.0 * value).collect::<Vec<_>>(), "{shape:?}");
    }
    let flat = task.execute::<Array>(1, args![&[0f32; 4], NEAREST, OutputBuffer::new((2, 2))]);
    refused(flat, Argument, &["(height, width[, 1 to 4 channels])"]);
}

#[test]
fn missing_channels_read_as_opaque_black() {
    let task = ParallelTask::new(
        "kernel void k(read_only image2d_t image, global float4 *out) { out[0] = read_imagef(image, (int2)(0, 0)); }",
    )
    .unwrap();
    for (channels, expected) in
        [(1, [0.2, 0.0, 0.0, 1.0]), (2, [0.2, 0.2, 0.0, 1.0]), (3, [0.2, 0.2, 0.2, 1.0])]
    {
        let (bytes, floats) = (&[51u8; 3][..channels], &[0.2f32; 3][..channels]);
        let halves = &[gpuloom::f16::from_f32(0.2); 3][..channels];
        for texel in [ArrayView::from(bytes), floats.into(), halves.into()] {
            let image = ArrayView::new(texel, (1, 1, channels)).unwrap();
            assert_close(
                &task.execute::<Vec<f64>>(1, args![image, OutputBuffer::new(4)]).unwrap(),
                &expected,
                1e-3,
            );
        }
    }
}

#[test]
fn samplers_filter_and_wrap() {
    let task = ParallelTask::new(
        "float red(image2d_t image, sampler_t sampler, float x) { return read_imagef(image, sampler, (float2)(x, 0.5f)).x; }
        kernel void sample(read_only image2d_t image, sampler_t sampler, global const float *x, global float *out) {
            out[get_global_id(0)] = red(image, sampler, x[get_global_id(0)]);
        }",
    )
    .unwrap();
    // Bytes are read as fractions.
    let row = [[[0u8; 4], [51; 4], [102; 4], [255; 4]]];
    let sample = |sampler: Sampler, x: [f32; 2]| {
        task.execute::<Vec<f64>>(2, args![&row, sampler, &x, OutputBuffer::new(2)])
    };
    let cases = [
        (Sampler::default(), [1.0, 9.0], [0.1, 1.0]),
        (Sampler { wrap: Wrap::Repeat, normalized: true, ..NEAREST }, [1.375, -0.125], [0.2, 1.0]),
        (Sampler { wrap: Wrap::Mirror, normalized: true, ..NEAREST }, [1.375, -0.125], [0.4, 0.0]),
    ];
    for (sampler, x, expected) in cases {
        assert_close(&sample(sampler, x).unwrap(), &expected, 0.003);
    }
    refused(sample(Sampler { wrap: Wrap::Repeat, ..NEAREST }, [0.0; 2]), Argument, &["normalized"]);
}

#[test]
fn a_named_buffer_is_an_image_and_a_pointer_in_turn() {
    let mut ws = workspace(
        "constant sampler_t EXACT = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
        #define AT (int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0)
        kernel void deepen(read_only image3d_t volume, global int *flat) {
            flat[(AT.z * 3 + AT.y) * 4 + AT.x] = read_imagei(volume, EXACT, AT + (int4)(0, 0, 1, 0)).x;
        }
        kernel void label(write_only image2d_t labels) { write_imageui(labels, AT.xy, (uint4)(10 * AT.y + AT.x)); }
        kernel void bump(global int *volume) { volume[get_global_id(0)] += 1; }
        kernel void twice(global uchar *labels) { labels[get_global_id(0)] *= 2; }",
    );
    let values: Vec<i64> = (0..24).collect();
    ws.set("volume", ArrayView::new(&values, (2, 3, 4)).unwrap()).unwrap();
    ws.create_buffer("flat", 24, Scalar::I32).unwrap();
    let round = ws.record(|ws| {
        ws.launch("bump", 24, args![]).and_then(|_| ws.launch("deepen", (4, 3, 2), args![]))
    });
    round.unwrap().run(&mut ws, 50).unwrap();
    ws.launch("bump", 24, args![]).unwrap();
    ws.launch("deepen", (4, 3, 2), args![]).unwrap();
    assert_eq!(
        contents::<i32>(&mut ws, "flat"),
        (0..24).map(|i| 51 + 12 + i % 12).collect::<Vec<_>>()
    );

    ws.create_buffer("labels", (2, 3), Scalar::U8).unwrap();
    ws.launch("label", (2, 2), args![]).unwrap();
    assert_eq!(contents::<u8>(&mut ws, "labels"), [0, 1, 0, 10, 11, 0]);
    ws.launch("label", (3, 1), args![]).unwrap();
    ws.launch("twice", 6, args![]).unwrap();
    assert_eq!(contents::<u8>(&mut ws, "labels"), [0, 2, 4, 20, 22, 0]);
}

#[test]
fn an_image_has_its_format_through_a_macro_and_when_it_is_only_asked_about() {
    let task = ParallelTask::new(
        "#define FIRST(read, image) read(((image)), (int2)(0, 0)).x
        kernel void k(image2d_t labels, image2d_t grey, image2d_t whole, image2d_t unread, global float *out) {
            out[0] = FIRST(read_imageui, labels);
            out[1] = FIRST(read_imagef, grey);
            out[2] = FIRST(read_imagef, whole);
            out[3] = get_image_channel_data_type(unread) == CLK_UNSIGNED_INT8;
        }",
    )
    .unwrap();
    let bytes = || ArrayView::new(&[255u8; 4], (1, 1, 4)).unwrap();
    let whole = ArrayView::new(&[7i32; 4], (1, 1, 4)).unwrap();
    let out: Vec<f32> =
        task.execute(1, args![bytes(), bytes(), whole, bytes(), OutputBuffer::new(4)]).unwrap();
    assert_eq!(out, [255.0, 1.0, 7.0, 1.0]);
}
