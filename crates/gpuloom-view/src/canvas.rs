//! The picture's place in the window, and what the mouse does to it.

use crate::messages::{Command, Status};
use egui::{PointerButton, Pos2, Rect, Response, Sense, Ui, Vec2, vec2};
use gpuloom::files::RowZero;
use gpuloom::{Camera, Snapshot};
use std::f32::consts::FRAC_PI_2;

/// For each point that the wheel scrolls.
const ZOOM_RATE: f32 = 0.004;
/// Radians for each point of a drag.
const TURN_RATE: f32 = 0.007;

#[derive(Default)]
pub struct Canvas {
    /// All of it, in points.
    pub area: Option<Rect>,
    /// The picture, once the user has moved it; until then it fits the area.
    moved: Option<(Rect, [usize; 2])>,
    camera: Camera,
    mouse: [f32; 4],
}

impl Canvas {
    pub fn reset(&mut self, commands: &mut Vec<Command>) {
        (self.moved, self.camera) = (None, Camera::default());
        commands.push(Command::Camera(self.camera));
    }

    /// Where the picture is, in points.
    pub fn place(&self, snapshot: &Snapshot, pixels_per_point: f32) -> Rect {
        let (area, size) = (
            self.area.unwrap_or(Rect::ZERO),
            vec2(snapshot.size[0] as f32, snapshot.size[1] as f32),
        );
        if let Some((moved, _)) = self.moved.filter(|moved| moved.1 == snapshot.size) {
            return moved;
        }
        let fitting = (area.size() * pixels_per_point / size).min_elem();
        // A whole number of pixels for each texel is sharpest, and worth a small margin.
        let size = size * if fitting.floor() > 0.9 * fitting { fitting.floor() } else { fitting };
        let corner = (area.center() * pixels_per_point - size / 2.0).round();
        Rect::from_min_size(corner / pixels_per_point, size / pixels_per_point)
    }

    /// Returns the texel under the cursor.
    pub fn show(
        &mut self,
        ui: &mut Ui,
        snapshot: Option<&Snapshot>,
        status: &Status,
        commands: &mut Vec<Command>,
    ) -> Option<[usize; 2]> {
        let (area, response) =
            ui.allocate_exact_size(ui.available_size(), Sense::click_and_drag() - Sense::FOCUSABLE);
        self.area = Some(area);
        let snapshot = snapshot?;
        let place = self.place(snapshot, ui.pixels_per_point());
        let wheel =
            ui.input(|input| input.zoom_delta() * (ZOOM_RATE * input.smooth_scroll_delta.y).exp());
        let zoom = if response.hovered() { wheel } else { 1.0 };
        let is_left = response.dragged_by(PointerButton::Primary);
        if status.orbits {
            self.orbit(&response, zoom, is_left, place, commands);
        } else if let Some(cursor) = response.hover_pos().or(response.interact_pointer_pos()) {
            let shift =
                if is_left && status.uses_mouse { Vec2::ZERO } else { response.drag_delta() };
            let zoom = zoom.clamp(
                (32.0 / place.size().max_elem()).min(1.0),
                (256.0 * snapshot.size[0] as f32 / place.width()).max(1.0),
            );
            if zoom != 1.0 || shift != Vec2::ZERO {
                let moved = Rect::from_min_size(
                    cursor + (place.min - cursor) * zoom + shift,
                    place.size() * zoom,
                );
                self.moved = Some((moved, snapshot.size));
            }
        }
        if response.double_clicked() && !status.uses_mouse {
            self.reset(commands);
        }
        self.press(ui, &response, |cursor| to_texels(cursor, place, snapshot), commands);
        let texel = to_texels(
            response.hover_pos().filter(|&cursor| place.contains(cursor))?,
            place,
            snapshot,
        );
        Some([0, 1].map(|axis| (texel[axis] as usize).min(snapshot.size[axis] - 1)))
    }

    fn orbit(
        &mut self,
        response: &Response,
        zoom: f32,
        is_left: bool,
        place: Rect,
        commands: &mut Vec<Command>,
    ) {
        let (before, drag, camera) = (self.camera, response.drag_delta(), &mut self.camera);
        camera.distance = (camera.distance / zoom).clamp(1e-4, 1e6);
        if is_left {
            camera.yaw -= TURN_RATE * drag.x;
            camera.pitch = (camera.pitch + TURN_RATE * drag.y).clamp(-FRAC_PI_2, FRAC_PI_2);
        } else if drag != Vec2::ZERO {
            let fraction = drag / place.size().min_elem();
            camera.pan(-fraction.x, fraction.y);
        }
        commands.extend((*camera != before).then_some(Command::Camera(*camera)));
    }

    /// As Shadertoy: where the left button is held, and where it went down, negative once it is up.
    fn press(
        &mut self,
        ui: &Ui,
        response: &Response,
        to_texels: impl Fn(Pos2) -> [f32; 2],
        commands: &mut Vec<Command>,
    ) {
        let is_held =
            response.is_pointer_button_down_on() && ui.input(|input| input.pointer.primary_down());
        let [x, y, start_x, start_y] = self.mouse;
        let mouse = match response.interact_pointer_pos().filter(|_| is_held).map(to_texels) {
            Some([x, y]) if start_x > 0.0 => [x, y, start_x, start_y],
            Some([x, y]) => [x, y, x.max(f32::MIN_POSITIVE), y.max(f32::MIN_POSITIVE)],
            None => [x, y, -start_x.abs(), -start_y.abs()],
        };
        if std::mem::replace(&mut self.mouse, mouse) != mouse {
            commands.push(Command::Mouse(mouse));
        }
    }
}

/// Column and row, in fractions of texels.
fn to_texels(cursor: Pos2, place: Rect, snapshot: &Snapshot) -> [f32; 2] {
    let within = (cursor - place.min) / place.size();
    let down = if snapshot.row_zero == RowZero::Top { within.y } else { 1.0 - within.y };
    [within.x * snapshot.size[0] as f32, down * snapshot.size[1] as f32]
}
