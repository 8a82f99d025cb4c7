//! Reads the faces of a Wavefront `.obj` file. Materials, lines and curves are passed over.

use super::meshes::Mesh;
use crate::error::{Error, Result};
use crate::text::TextFile;
use glam::Vec3;
use indexmap::IndexSet;
use std::sync::Arc;

/// Indices of a position, and of a texture coordinate and a normal if it has them.
type Corner = (usize, Option<usize>, Option<usize>);

#[derive(Default)]
struct Reader {
    /// Positions, texture coordinates and normals.
    lists: [Vec<Vec3>; 3],
    corners: IndexSet<Corner>,
    indices: Vec<u32>,
}

pub(super) fn read(file: &Arc<TextFile>) -> Result<Mesh> {
    let (mut reader, mut words, mut end) = (Reader::default(), Vec::new(), 0);
    for line in file.text.split_inclusive('\n').chain([""]) {
        let (start, code) = (end, line.split('#').next().unwrap_or_default().trim_end());
        end += line.len();
        words.extend(code.trim_end_matches('\\').split_whitespace());
        if !code.ends_with('\\') {
            reader.statement(&words).map_err(|why| {
                Error::pipeline(format!("can't read `{}`", file.name))
                    .at(&file.span(start..start + code.len()), why)
            })?;
            words.clear();
        }
    }
    match reader.indices.is_empty() {
        true => Err(Error::pipeline(format!("can't read `{}`: it has no faces", file.name))),
        false => Ok(reader.into_mesh()),
    }
}

impl Reader {
    fn statement(&mut self, words: &[&str]) -> Result<(), String> {
        let (list, least, numbers) = match words {
            ["v", rest @ ..] => (0, 3, rest),
            ["vt", rest @ ..] => (1, 1, rest),
            ["vn", rest @ ..] => (2, 3, rest),
            ["f", corners @ ..] => return self.face(corners),
            _ => return Ok(()),
        };
        let mut vector = [0.0; 3];
        for (number, word) in vector.iter_mut().zip(numbers) {
            *number = word.parse().map_err(|_| format!("`{word}` is not a number"))?;
        }
        self.lists[list].push(vector.into());
        if numbers.len() < least { Err(format!("expected {least} numbers")) } else { Ok(()) }
    }

    /// From 1, or back from the latest.
    fn index(&self, list: usize, word: &str) -> Result<usize, String> {
        let (len, what) = (self.lists[list].len(), ["`v`", "`vt`", "`vn`"][list]);
        let found = word.parse().ok().and_then(|number: isize| match number {
            1.. => Some(number as usize - 1),
            _ => len.checked_add_signed(number),
        });
        found
            .filter(|&index| index < len)
            .ok_or_else(|| format!("`{word}` is none of the {len} {what} before it"))
    }

    fn face(&mut self, words: &[&str]) -> Result<(), String> {
        let (mut corners, mut points) = (Vec::new(), Vec::new());
        for word in words {
            let mut parts = word.split('/');
            let position = self.index(0, parts.next().unwrap_or_default())?;
            let [texture, normal] = [1, 2].map(|list| {
                parts
                    .next()
                    .filter(|part| !part.is_empty())
                    .map(|part| self.index(list, part))
                    .transpose()
            });
            corners.push(self.corners.insert_full((position, texture?, normal?)).0 as u32);
            points.push(self.lists[0][position].to_array());
        }
        // A face need not be convex.
        let (mut flat, mut triangles) = (Vec::new(), Vec::<u32>::new());
        if points.len() == 3 {
            triangles = vec![0, 1, 2];
        } else if points.len() > 3
            && earcut::utils3d::project3d_to_2d(&points, points.len(), &mut flat)
        {
            earcut::Earcut::new().earcut(flat, &[], &mut triangles);
        }
        self.indices.extend(triangles.iter().map(|&corner| corners[corner as usize]));
        Ok(())
    }

    /// A corner with no normal gets that of the faces around its position, weighted by their areas.
    fn into_mesh(self) -> Mesh {
        let (Reader { lists: [positions, textures, normals], corners, indices }, mut mesh) =
            (self, Mesh::default());
        let mut sums = vec![Vec3::ZERO; positions.len()];
        for triangle in indices.as_chunks::<3>().0 {
            let own = [0, 1, 2].map(|corner| corners[triangle[corner] as usize].0);
            let [a, b, c] = own.map(|position| positions[position]);
            own.iter().for_each(|&position| sums[position] += (b - a).cross(c - a));
        }
        for (position, texture, normal) in corners {
            let normal =
                normal.map_or_else(|| sums[position].normalize_or_zero(), |index| normals[index]);
            mesh.push(
                positions[position],
                normal,
                texture.map_or([0.0; 2], |index| textures[index].truncate().into()),
            );
        }
        Mesh { indices, ..mesh }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn areas(text: &str) -> Result<Vec<Vec3>> {
        let mesh = read(&TextFile::inline("a.obj", text))?;
        let point = |index: u32| Vec3::from_slice(&mesh.vertices[index as usize]);
        let area = |t: &[u32]| (point(t[1]) - point(t[0])).cross(point(t[2]) - point(t[0])) / 2.0;
        Ok(mesh.indices.chunks(3).map(area).collect())
    }

    #[test]
    fn a_concave_face_keeps_its_outline_and_its_side() {
        // An arrowhead: a triangle of area 4, less one of area 2.
        let points = "v 2 0 0 # tip\r\nv 0 2 0\nv -2 0 0\nv 0 1 0\nvt 0\n";
        for (face, z) in [("f 1/1 2/1 \\\n 3/1 4/1 # quad", 1.0), ("f -1 -2 -3 -4", -1.0)] {
            assert_eq!(areas(&format!("{points}{face}")).unwrap(), [Vec3::Z * z; 2]);
        }
    }

    #[test]
    fn a_fault_is_shown_at_its_line() {
        for (line, why) in
            [("f 1 2 3", "`2` is none"), ("f 0", "`0`"), ("v 1 x", "`x`"), ("v 1", "3 numbers")]
        {
            let error = areas(&format!("v 0 0 0\n{line}\n")).unwrap_err().to_string();
            assert!(error.contains("a.obj:2") && error.contains(why), "{error}");
        }
    }
}
