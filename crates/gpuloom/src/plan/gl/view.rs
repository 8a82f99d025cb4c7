//! What a pipeline is seen through: its size, the mouse and the camera.

use crate::data::Value;
use glam::camera::rh::{proj::opengl::perspective, view::look_at_mat4};
use glam::{Mat4, Quat, Vec3};

/// A camera that orbits a point, with y up. The default looks down the z axis, and has the cube
/// from -1 to 1 in view.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Camera {
    /// What it looks at.
    pub target: [f32; 3],
    /// How far it is from that.
    pub distance: f32,
    /// Radians around the y axis.
    pub yaw: f32,
    /// Radians above the horizon.
    pub pitch: f32,
}

impl Default for Camera {
    fn default() -> Self {
        Camera { target: [0.0; 3], distance: 3.5, yaw: 0.0, pitch: 0.0 }
    }
}

impl Camera {
    /// The angle that the shorter side of a target spans.
    const FIELD: f32 = std::f32::consts::FRAC_PI_4;

    fn rotation(&self) -> Quat {
        Quat::from_rotation_y(self.yaw) * Quat::from_rotation_x(-self.pitch)
    }

    /// Moves it sideways and up, by fractions of what the shorter side of a target shows.
    pub fn pan(&mut self, right: f32, up: f32) {
        let span = 2.0 * self.distance * (Self::FIELD / 2.0).tan();
        self.target =
            (Vec3::from(self.target) + self.rotation() * Vec3::new(right, up, 0.0) * span).into();
    }

    fn view(&self) -> Mat4 {
        let (target, rotation) = (Vec3::from(self.target), self.rotation());
        look_at_mat4(target + rotation * Vec3::Z * self.distance, target, rotation * Vec3::Y)
    }

    fn projection(&self, [width, height]: [usize; 2]) -> Mat4 {
        let aspect = width.max(1) as f32 / height.max(1) as f32;
        let vertical = 2.0 * ((Self::FIELD / 2.0).tan() / aspect.min(1.0)).atan();
        perspective(vertical, aspect, self.distance / 100.0, self.distance * 100.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct View {
    /// Of the textures that state none.
    pub size: [usize; 2],
    pub mouse: [f32; 4],
    pub camera: Camera,
}

impl Default for View {
    fn default() -> Self {
        View { size: [512; 2], mouse: [0.0; 4], camera: Camera::default() }
    }
}

impl View {
    pub const CAMERA_NAMES: [&str; 3] = ["iViewProjection", "iView", "iProjection"];

    /// The built-in value `name`, for a target of `size` and a variable of `lanes` numbers.
    pub fn value(&self, name: &str, size: [usize; 2], lanes: usize) -> Option<Value> {
        let first = |all: &[f32]| {
            Value::List(all[..lanes.clamp(2, all.len())].iter().map(|&x| x.into()).collect())
        };
        let camera = &self.camera;
        Some(match name {
            "iResolution" => first(&[size[0] as f32, size[1] as f32, 1.0]),
            "iMouse" => first(&self.mouse),
            "iView" => camera.view().to_cols_array().into(),
            "iProjection" => camera.projection(size).to_cols_array().into(),
            "iViewProjection" => (camera.projection(size) * camera.view()).to_cols_array().into(),
            _ => return None,
        })
    }
}
