//! The examples with shaders, each against a reference in float64. N-body is beside its OpenCL twin.

use super::read;
use crate::{assert_close, example};
use gpuloom::{Pipeline, PipelineOptions};

fn open(name: &str, size: [usize; 2]) -> Pipeline {
    let options = PipelineOptions { size: Some(size), ..PipelineOptions::default() };
    Pipeline::with(example(name).join("pipeline.json"), options).unwrap()
}

#[test]
fn reaction_diffusion() {
    let (width, height) = (61, 47);
    let mut p = open("reaction_diffusion", [width, height]);
    p.run(0).unwrap();
    let mut field: Vec<[f64; 2]> = read(&mut p, "chemicals");
    assert!(field.contains(&[0.5, 0.5]) && field.contains(&[1.0, 0.0]));
    for _ in 0..10 * 16 {
        let next = |i: usize| {
            let spread = |k: usize| -> f64 {
                let near = |n: usize| {
                    field[(i / width + height + n / 3 - 1) % height * width
                        + (i % width + width + n % 3 - 1) % width][k]
                };
                [0.05, 0.2, 0.05, 0.2, -1.0, 0.2, 0.05, 0.2, 0.05]
                    .iter()
                    .enumerate()
                    .map(|(n, weight)| weight * near(n))
                    .sum()
            };
            let [u, v] = field[i];
            [
                u + spread(0) - u * v * v + 0.0545 * (1.0 - u),
                v + 0.5 * spread(1) + u * v * v - (0.0545 + 0.062) * v,
            ]
        };
        field = (0..width * height).map(next).collect();
    }
    p.run(10).unwrap();
    assert_close(&read(&mut p, "chemicals"), field.as_flattened(), 1e-4);
    let reds = read::<[u8; 4]>(&mut p, "screen").into_iter().map(|pixel| pixel[0]);
    assert!(field.iter().zip(reds).all(|(&[_, v], red)| if v > 0.2 {
        red > 45
    } else {
        v > 0.13 || red < 10
    }));
}

#[test]
fn the_fluid_is_incompressible_and_carries_its_dye() {
    let (width, height) = (64, 40);
    let mut p = open("fluid", [width, height]);
    p.run(40).unwrap();
    p.set_param("sweeps", 6000).unwrap();
    p.run(1).unwrap();
    let flow: Vec<[f64; 2]> = read(&mut p, "velocity");
    let outflow = |i: usize| {
        let entering = [(!i.is_multiple_of(width), 1), (i >= width, width)]
            .into_iter()
            .enumerate()
            .filter(|side| side.1.0);
        flow[i][0] + flow[i][1]
            - entering.map(|(axis, (_, back))| flow[i - back][axis]).sum::<f64>()
    };
    let largest = |numbers: &mut dyn Iterator<Item = f64>| {
        numbers.fold(0.0, |most: f64, x| most.max(x.abs()))
    };
    let before = largest(&mut read::<f64>(&mut p, "divergence").into_iter());
    assert!(before > 0.3 && largest(&mut (0..width * height).map(outflow)) < 1e-4 * before);

    // The orange jet starts at x = 6.4, blowing to the right.
    let orange: Vec<f64> = read::<[f64; 4]>(&mut p, "dye")
        .iter()
        .map(|ink| (ink[0] - 2.0 * ink[2]).max(0.0))
        .collect();
    let centre =
        orange.iter().enumerate().map(|(i, amount)| (i % width) as f64 * amount).sum::<f64>()
            / orange.iter().sum::<f64>();
    assert!(centre > 9.0, "{centre}");
}

#[test]
fn each_atom_is_drawn_where_the_kernels_put_it() {
    let side = 300;
    let mut p = open("molecules", [side, side]);
    p.set_param("radius", 0.1).unwrap();
    p.run(2).unwrap();
    let lit = |p: &mut Pipeline| read::<[u8; 4]>(p, "screen");
    let (picture, atoms) = (lit(&mut p), read::<[f64; 3]>(&mut p, "pos"));
    p.set_param("radius", 0.0).unwrap();
    p.redraw().unwrap();
    let is_atom: Vec<bool> =
        picture.iter().zip(lit(&mut p)).map(|(pixel, backdrop)| *pixel != backdrop).collect();

    let tilt = [[0.819, 0.0, 0.574], [0.224, 0.921, -0.320], [-0.528, 0.391, 0.754]];
    let discs = atoms.iter().map(|atom| {
        let within = atom.map(|x| (x / 8.4 + 0.05).rem_euclid(1.0) - 0.5);
        let [x, y, z] =
            tilt.map(|row: [f64; 3]| 1.6 * (0..3).map(|k| row[k] * within[k]).sum::<f64>());
        let scale = side as f64 / 2.0 / ((3.5 - z) * 22.5f64.to_radians().tan());
        (side as f64 / 2.0 + scale * x, side as f64 / 2.0 + scale * y, scale * 1.6 * 0.1 / 8.4)
    });
    let discs: Vec<_> = discs.collect();
    for (i, is_atom) in is_atom.into_iter().enumerate() {
        let nearest = discs
            .iter()
            .map(|(x, y, r)| ((i % side) as f64 + 0.5 - x).hypot((i / side) as f64 + 0.5 - y) / r)
            .fold(f64::MAX, f64::min);
        assert!(
            if is_atom { nearest < 1.1 } else { nearest > 0.95 },
            "pixel {i} is {nearest} radii from an atom"
        );
    }
}
