//! Each example against a reference in float64.

#[path = "../../examples/molecules/simulation.rs"]
mod simulation;

use crate::{assert_close, contents, example};
use gpuloom::{Element, Pipeline, PipelineOptions, files};
use simulation::{ATOMS, MODEL, Simulation};
use std::f64::consts::PI;

type Vector = [f64; 3];

fn dot(a: Vector, b: Vector) -> f64 {
    (0..3).map(|k| a[k] * b[k]).sum()
}

/// `a + t * b`.
fn along(a: Vector, t: f64, b: Vector) -> Vector {
    [0, 1, 2].map(|k| a[k] + t * b[k])
}

fn unit(a: Vector) -> Vector {
    along([0.0; 3], dot(a, a).sqrt().recip(), a)
}

fn xyz(row: &[f64; 4]) -> Vector {
    [row[0], row[1], row[2]]
}

fn open(name: &str, params: &[(&str, usize)]) -> Pipeline {
    let mut options = PipelineOptions::default();
    params.iter().for_each(|&(name, value)| _ = options.params.set(name, value));
    Pipeline::with(example(name).join("pipeline.json"), options).unwrap()
}

fn read<T: Element>(pipeline: &mut Pipeline, name: &str) -> Vec<T> {
    pipeline.download(name).unwrap().to_vec().unwrap()
}

#[test]
fn vector_add() {
    let mut pipeline = open("vector_add", &[]);
    pipeline.run(1).unwrap();
    let [a, b, sum] = ["a", "b", "sum"].map(|name| read::<f32>(&mut pipeline, name));
    assert!(sum.len() == 1_000_003 && a[0] != b[0]);
    assert!(a.iter().zip(&b).map(|(a, b)| a + b).eq(sum));
}

struct Scene {
    spheres: Vec<[f64; 4]>,
    finishes: Vec<[f64; 4]>,
    light: Vector,
}

impl Scene {
    /// The distance to the nearest surface, and the sphere unless it is the floor.
    fn hit(&self, from: Vector, ray: Vector) -> Option<(f64, Option<usize>)> {
        let on_spheres = self.spheres.iter().enumerate().map(|(i, sphere)| {
            let offset = along(from, -1.0, xyz(sphere));
            let (b, c) = (dot(offset, ray), dot(offset, offset) - sphere[3].powi(2));
            (-b - (b * b - c).sqrt(), Some(i))
        });
        on_spheres
            .chain([(-from[1] / ray[1], None)])
            .filter(|hit| hit.0 > 0.0)
            .min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn colour(&self, from: Vector, ray: Vector, bounces: usize) -> Vector {
        let height = ray[1].max(0.0).sqrt();
        let sky = along([0.92, 0.82, 0.72], height, [-0.8, -0.52, -0.02]);
        let Some((reach, sphere)) = self.hit(from, ray) else { return sky };
        let point = along(from, reach, ray);
        let shade = if (point[0].floor() + point[2].floor()) % 2.0 == 0.0 { 0.72 } else { 0.12 };
        let (normal, finish) = match sphere {
            Some(i) => (unit(along(point, -1.0, xyz(&self.spheres[i]))), self.finishes[i]),
            None => ([0.0, 1.0, 0.0], [shade, shade, shade, 0.18]),
        };
        let (from, bounced) =
            (along(point, 0.002, normal), along(ray, -2.0 * dot(ray, normal), normal));
        let lit = f64::from(self.hit(from, self.light).is_none());
        let diffuse = 0.18 + 0.82 * lit * dot(normal, self.light).max(0.0);
        let glint = lit * dot(bounced, self.light).max(0.0).powi(90);
        let mirrored = if bounces > 1 { self.colour(from, bounced, bounces - 1) } else { [0.0; 3] };
        let surface = along(
            along([glint; 3], (1.0 - finish[3]) * diffuse, xyz(&finish)),
            finish[3],
            mirrored,
        );
        along(sky, (-0.0012 * reach * reach).exp(), along(surface, -1.0, sky))
    }
}

#[test]
fn ray_tracer() {
    let (width, height) = (211, 97);
    let mut pipeline = open("ray_tracer", &[("width", width), ("height", height)]);
    pipeline.run(1).unwrap();
    let (spheres, finishes) = (read(&mut pipeline, "spheres"), read(&mut pipeline, "finishes"));
    let scene = Scene { spheres, finishes, light: unit([-0.6, 0.9, 0.55]) };
    let differs = |(index, pixel): &(usize, [u8; 4])| {
        let sample = |s: usize| {
            let x = (index % width) as f64 + ((s % 3) as f64 + 0.5) / 3.0;
            let y = (index / width) as f64 + ((s / 3) as f64 + 0.5) / 3.0;
            let ray =
                unit([(x - width as f64 / 2.0) / height as f64, 0.36 - y / height as f64, -1.5]);
            scene.colour([0.0, 1.7, 7.5], ray, 5)
        };
        let mean = (0..9).fold([0.0; 3], |sum, s| along(sum, 1.0 / 9.0, sample(s)));
        pixel[3] != 255
            || (0..3)
                .any(|k| ((255.0 * mean[k].sqrt()).min(255.0) - f64::from(pixel[k])).abs() > 1.5)
    };
    // A ray that grazes an edge may fall on its other side in float32.
    let wrong = read(&mut pipeline, "picture").into_iter().enumerate().filter(differs).count();
    assert!(wrong < width * height / 200, "{wrong} pixels differ");
}

#[test]
fn nbody() {
    let file = |name| files::read_npy(example("nbody").join(name)).unwrap();
    let mut bodies: Vec<[f64; 4]> = file("bodies.npy").to_vec().unwrap();
    let mut velocities: Vec<Vector> = file("velocities.npy").to_vec().unwrap();
    for _ in 0..50 {
        for (velocity, body) in velocities.iter_mut().zip(&bodies) {
            *velocity = bodies.iter().fold(*velocity, |velocity, other| {
                let apart = along(xyz(other), -1.0, xyz(body));
                let squared = dot(apart, apart) + 0.03 * 0.03;
                along(velocity, 0.002 * other[3] / (squared * squared.sqrt()), apart)
            });
        }
        for (body, velocity) in bodies.iter_mut().zip(&velocities) {
            (0..3).for_each(|k| body[k] += 0.002 * velocity[k]);
        }
    }
    let mut pipeline = open("nbody", &[("side", 16)]);
    pipeline.run(1).unwrap();
    assert_close(&read(&mut pipeline, "pos"), bodies.as_flattened(), 1e-5);
    assert_close(&read(&mut pipeline, "vel"), velocities.as_flattened(), 1e-4);

    let mut twin = Pipeline::new(example("nbody").join("gl.json")).unwrap();
    twin.set_param("steps", 50).unwrap();
    twin.run(1).unwrap();
    assert_close(&read(&mut twin, "pos"), bodies.as_flattened(), 1e-5);
    assert_close(&read(&mut twin, "vel"), &read(&mut pipeline, "vel"), 1e-4);
    let stars = read::<[u8; 4]>(&mut twin, "screen");
    for body in bodies {
        let [x, y] = [0, 1]
            .map(|k| (360.0 * (1.0 + body[k] / ((3.5 - body[2]) * (PI / 8.0).tan()))) as usize);
        assert!(stars[720 * y + x][2] > 40 && stars[0][2] < 10, "no star at {x}, {y}");
    }
}

/// Each sine mode of the plate decays on its own, which gives any step in closed form.
#[test]
fn heat_diffusion_for_100_000_steps() {
    let (n, rate, power) = (192, 0.004, 0.022);
    let mut pipeline = open("heat", &[]);
    pipeline.run(1).unwrap();
    assert_eq!(pipeline.stats().launches, 100_002);

    let angle = |k: usize| PI * (k + 1) as f64 / (n + 1) as f64;
    let sines: Vec<f64> = (0..n * n).map(|i| (angle(i / n) * (i % n + 1) as f64).sin()).collect();
    // Transforms along x and transposes; the transform is its own inverse but for a factor.
    let turn = |field: Vec<f64>| -> Vec<f64> {
        (0..n * n)
            .map(|i| (0..n).map(|x| sines[i / n * n + x] * field[i % n * n + x]).sum())
            .collect()
    };
    let grown =
        turn(turn(read(&mut pipeline, "heaters"))).into_iter().enumerate().map(|(i, source)| {
            let loss = rate * (4.0 - 2.0 * angle(i / n).cos() - 2.0 * angle(i % n).cos());
            rate * power * source * (1.0 - (1.0 - loss).powi(100_000)) / loss
                * (2.0 / (n + 1) as f64).powi(2)
        });
    let expected = turn(turn(grown.collect()));
    assert!(expected.iter().any(|&heat| heat > 0.5));
    assert_close(&read(&mut pipeline, "heat"), &expected, 2e-3);
}

#[test]
fn molecular_dynamics() {
    let [depth, width, stiffness, cutoff, side] =
        [MODEL.depth, MODEL.width, MODEL.stiffness, MODEL.cutoff, MODEL.r#box[0]].map(f64::from);
    let sigma = width / 2f64.powf(1.0 / 6.0);
    let lennard_jones = |r: f64| 4.0 * depth * ((sigma / r).powi(12) - (sigma / r).powi(6));
    let morse = |r: f64| depth * (1.0 - (-stiffness * (r - width)).exp()).powi(2);
    for (name, energy) in
        [("LENNARD_JONES", &lennard_jones as &dyn Fn(f64) -> f64), ("MORSE", &morse)]
    {
        let mut simulation = Simulation::new(&example("molecules"), name).unwrap();
        let (kinetic, potential) = simulation.energies().unwrap();
        simulation.advance(2000).unwrap();
        let (kinetic_after, potential_after) = simulation.energies().unwrap();
        assert!((kinetic - kinetic_after).abs() > 1.0, "the crystal has not melted");
        assert!((kinetic + potential - kinetic_after - potential_after).abs() < 1e-3, "{name}");

        let slope = |r: f64| (energy(r + 1e-6) - energy(r - 1e-6)) / 2e-6;
        let positions: Vec<Vector> = contents(&mut simulation.workspace, "pos");
        let force_on = |i: usize| {
            (0..ATOMS).filter(|&j| j != i).fold([0.0; 3], |force, j| {
                let apart =
                    along(positions[j], -1.0, positions[i]).map(|d| d - side * (d / side).round());
                let r = dot(apart, apart).sqrt();
                along(force, if r < cutoff { (slope(r) - slope(cutoff)) / r } else { 0.0 }, apart)
            })
        };
        let expected: Vec<f64> = (0..ATOMS).flat_map(force_on).collect();
        assert_close(&contents(&mut simulation.workspace, "force"), &expected, 1e-4);
    }
}
