//! Built-in meshes and `.obj` files, as buffers of vertices and indices.

use super::folders::Folders;
use super::json::Node;
use crate::data::{Array, ArrayView};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Name;
use crate::text::TextFile;
use glam::Vec3;
use indexmap::IndexMap;
use std::f32::consts::{PI, TAU};
use std::path::PathBuf;

/// The inputs that a mesh feeds, each with its offset and width in a vertex.
pub(super) const INPUTS: [(&str, usize, usize); 3] =
    [("in_position", 0, 3), ("in_normal", 3, 3), ("in_texcoord", 6, 2)];

const SPHERE_SEGMENTS: u32 = 32;

/// The buffers that passes need and no file declares. Their names start with `<`, and come from
/// their contents.
#[derive(Default)]
pub(super) struct Meshes {
    pub buffers: IndexMap<Name, Array>,
    pub files: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Mesh {
    pub vertices: Vec<[f32; 8]>,
    pub indices: Vec<u32>,
}

impl Meshes {
    /// The names of its vertices and of its indices.
    pub fn add(&mut self, node: &Node, folders: &Folders) -> Result<(Name, Name)> {
        let mesh = match node.text()? {
            "sphere" => sphere(),
            "cube" => cube(),
            "quad" => Mesh::default().with_square(Vec3::ZERO, Vec3::X, Vec3::Y),
            name if name.to_ascii_lowercase().ends_with(".obj") => {
                let path = folders.find(node)?;
                self.files.push(path.clone());
                TextFile::read(&path)
                    .and_then(|file| super::obj::read(&file))
                    .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&node.span, ""))?
            }
            name => {
                let unknown =
                    Error::pipeline(format!("`{name}` is not a built-in mesh or an .obj file"));
                return Err(unknown.at(&node.span, "").suggest(name, ["sphere", "cube", "quad"]));
            }
        };
        let vertices = ArrayView::new(mesh.vertices.as_flattened(), (mesh.vertices.len(), 8))?;
        Ok((self.keep("vertices", vertices)?, self.keep("indices", (&mesh.indices).into())?))
    }

    /// The corners of the square from -1 to 1, as a strip.
    pub fn corners(&mut self) -> Result<Name> {
        self.keep(
            "corners",
            ArrayView::new(&[-1.0f32, -1.0, 1.0, -1.0, -1.0, 1.0, 1.0, 1.0], (4, 2))?,
        )
    }

    fn keep(&mut self, what: &str, contents: ArrayView) -> Result<Name> {
        let array = Array::copy_of(contents)?;
        let name =
            Name::from(format!("<{what} {}>", &blake3::hash(array.as_bytes()).to_hex()[..8]));
        self.buffers.insert(name.clone(), array);
        Ok(name)
    }
}

impl Mesh {
    pub fn push(&mut self, position: Vec3, normal: Vec3, [u, v]: [f32; 2]) {
        self.vertices
            .push([position.x, position.y, position.z, normal.x, normal.y, normal.z, u, v]);
    }

    /// Joins the last (`columns` + 1) x (`rows` + 1) vertices, anticlockwise.
    fn join_grid(&mut self, columns: u32, rows: u32) {
        let first = self.vertices.len() as u32 - (columns + 1) * (rows + 1);
        for corner in
            (0..rows).flat_map(|y| (0..columns).map(move |x| first + y * (columns + 1) + x))
        {
            let above = corner + columns + 1;
            self.indices.extend([corner, corner + 1, above + 1, corner, above + 1, above]);
        }
    }

    fn with_square(mut self, centre: Vec3, right: Vec3, up: Vec3) -> Mesh {
        for [u, v] in [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]] {
            self.push(
                centre + right * (2.0 * u - 1.0) + up * (2.0 * v - 1.0),
                right.cross(up),
                [u, v],
            );
        }
        self.join_grid(1, 1);
        self
    }
}

fn cube() -> Mesh {
    let faces = (0..3).map(|axis| (Vec3::AXES[axis], Vec3::AXES[(axis + 1) % 3]));
    faces
        .flat_map(|(a, b)| [(a, b), (b, a)])
        .fold(Mesh::default(), |mesh, (right, up)| mesh.with_square(right.cross(up), right, up))
}

fn sphere() -> Mesh {
    let (mut mesh, columns, rows) = (Mesh::default(), SPHERE_SEGMENTS, SPHERE_SEGMENTS / 2);
    for (x, y) in (0..=rows).flat_map(|y| (0..=columns).map(move |x| (x, y))) {
        let (u, v) = (x as f32 / columns as f32, y as f32 / rows as f32);
        // The seam's two sides and each pole's copies must be the very same points.
        let (around, radius) = (TAU * u.fract(), (PI * v.fract()).sin());
        let point = Vec3::new(radius * around.sin(), -(PI * v).cos(), radius * around.cos());
        mesh.push(point, point, [u, v]);
    }
    mesh.join_grid(columns, rows);
    mesh
}
