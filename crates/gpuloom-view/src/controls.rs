//! A widget for each parameter, by its type and range.

use crate::widgets::{ACCENT, labelled, shortest};
use egui::{DragValue, RichText, Slider, SliderClamping, Ui};
use gpuloom::{Control, Scalar, Value};
use std::cell::Cell;

const NUMBER_WIDTH: f32 = 62.0;
const MOST_ITEMS: usize = 64;

/// Returns whether the user changed it.
pub fn show(ui: &mut Ui, control: &mut Control) -> bool {
    let mut value = control.value.clone();
    let name = RichText::new(&control.name);
    let name = if value == control.saved { name } else { name.color(ACCENT) };
    row(ui, name, &mut value, control);
    std::mem::replace(&mut control.value, value) != control.value
}

fn row(ui: &mut Ui, name: RichText, value: &mut Value, control: &Control) {
    let is_number = |item: &Value| matches!(item, Value::Int(_) | Value::Float(_));
    match value {
        Value::Record(fields) => drop(egui::CollapsingHeader::new(name).show(ui, |ui| {
            fields
                .iter_mut()
                .for_each(|(name, field)| row(ui, RichText::new(&*name), field, control));
        })),
        Value::List(items) if items.len() > 4 || !items.iter().all(is_number) => {
            egui::CollapsingHeader::new(name).show(ui, |ui| {
                let items = items.iter_mut().take(MOST_ITEMS).enumerate();
                items.for_each(|(index, item)| {
                    row(ui, RichText::new(index.to_string()), item, control)
                });
            });
        }
        Value::List(items) => labelled(ui, name, |ui| vector(ui, items, control)),
        _ => labelled(ui, name, |ui| number(ui, value, control, true)),
    }
}

fn vector(ui: &mut Ui, items: &mut [Value], control: &Control) {
    ui.spacing_mut().item_spacing.x = 3.0;
    ui.spacing_mut().interact_size.x = 28.0;
    let is_color =
        ["color", "colour", "tint"].iter().any(|word| control.name.to_lowercase().contains(word));
    if is_color && items.len() > 2 && items.iter().all(|item| (0.0..=1.0).contains(&as_float(item)))
    {
        let mut color = [0, 1, 2].map(|index| (as_float(&items[index]) * 255.0).round() as u8);
        if ui.color_edit_button_srgb(&mut color).changed() {
            let fraction = |level: u8| Value::Float((f64::from(level) / 0.255).round() / 1000.0);
            items.iter_mut().zip(color).for_each(|(item, level)| *item = fraction(level));
        }
    }
    items.iter_mut().for_each(|item| number(ui, item, control, false));
}

fn as_float(value: &Value) -> f64 {
    match *value {
        Value::Int(number) => number as f64,
        Value::Float(number) => number,
        _ => 0.0,
    }
}

fn number(ui: &mut Ui, value: &mut Value, control: &Control, has_room: bool) {
    let mut number = as_float(value);
    if control.scalar == Some(Scalar::Bool) {
        let mut flag = number != 0.0;
        if ui.checkbox(&mut flag, "").changed() {
            *value = flag.into();
        }
        return;
    }
    let is_field = matches!(control.value, Value::Record(_));
    let is_whole = match control.scalar {
        Some(scalar) => scalar.kind() != 'f',
        // A struct's `1` may well be a float's, and the pipeline refuses a fraction where it isn't.
        None => matches!(value, Value::Int(_)) && !is_field,
    };
    let step = control.step.filter(|&step| step > 0.0).or(is_whole.then_some(1.0));
    // A whole number may have more digits than `number` holds.
    let (before, typed, is_kept) = (number, Cell::new(None), Cell::new(false));
    let spell = |number: f64, _| match *value {
        Value::Int(whole) if number == before => whole.to_string(),
        _ => shortest(number),
    };
    let is_cancelled = is_typing_cancelled(ui);
    // Enter on the digits that were shown changes nothing.
    let read = |text: &str| {
        (!is_cancelled).then_some(())?;
        typed.set(text.trim().parse::<i128>().ok());
        is_kept.set(text.trim() == spell(before, 0..=0));
        text.trim().parse().ok()
    };
    let response = match control.min.zip(control.max).filter(|(min, max)| min < max) {
        Some((min, max)) if has_room => {
            ui.spacing_mut().slider_width =
                ui.available_width() - NUMBER_WIDTH - ui.spacing().item_spacing.x;
            ui.spacing_mut().interact_size.x = NUMBER_WIDTH;
            let slider = Slider::new(&mut number, min..=max)
                .clamping(SliderClamping::Never)
                .trailing_fill(true)
                .logarithmic(min > 0.0 && max / min >= 1000.0)
                .step_by(step.unwrap_or(0.0));
            ui.add(slider.update_while_editing(false).custom_formatter(spell).custom_parser(read))
        }
        _ => {
            let least =
                control.min.or(control.scalar.filter(|scalar| scalar.kind() == 'u').map(|_| 0.0));
            let speed = step.map_or_else(
                || if number == 0.0 { 0.005 } else { number.abs() * 0.005 },
                |step| step / 4.0,
            );
            let drag = DragValue::new(&mut number)
                .speed(speed)
                .range(least.unwrap_or(f64::MIN)..=control.max.unwrap_or(f64::MAX))
                .clamp_existing_to_range(false);
            let drag = drag.update_while_editing(false).custom_formatter(spell).custom_parser(read);
            ui.add(if is_whole { drag.max_decimals(0) } else { drag })
        }
    };
    match typed.get() {
        Some(whole) if is_whole && whole as f64 == number => *value = Value::Int(whole),
        _ if is_kept.get() || !response.changed() || !number.is_finite() || number == before => {}
        _ if is_whole => *value = Value::Int(number.round() as i128),
        // Sums of steps leave digits that nobody asked for.
        _ => *value = Value::Float(format!("{number:.11e}").parse().unwrap_or(number)),
    }
}

/// Whether Escape came after the last key. egui would still take the text, a moment later.
fn is_typing_cancelled(ui: &Ui) -> bool {
    let (escaped, typed) = ui.input(|input| {
        (
            input.key_pressed(egui::Key::Escape),
            input
                .events
                .iter()
                .any(|event| matches!(event, egui::Event::Key { pressed: true, .. })),
        )
    });
    ui.data_mut(|data| {
        let cancelled = data.get_temp_mut_or(egui::Id::unique("cancelled"), false);
        *cancelled = escaped || *cancelled && !typed;
        *cancelled
    })
}
