//! A pipeline's textures: their formats, sizes and sampling.

use super::folders::Folders;
use super::json::{Fields, Json, Node};
use super::parameters;
use crate::data::{Scalar, files};
use crate::error::{Error, ErrorKind, Result, choose};
use crate::plan::{Filter, Params, Resource, Sampler, Typing};

pub(super) const KEYS: [&str; 5] = ["format", "size", "filter", "wrap", "init"];
/// Far beyond what any driver takes, so that sizes can be multiplied safely.
const LONGEST_SIDE: usize = 1 << 20;

pub(super) struct TextureSpec {
    scalar: Scalar,
    channels: usize,
    size: Size,
    pub sampler: Sampler,
}

enum Size {
    ThePipelines,
    Own(Node),
    /// Of the file that it starts from.
    Fixed([usize; 2]),
}

/// For one that a pass renders to, and nothing declares.
impl Default for TextureSpec {
    fn default() -> Self {
        TextureSpec {
            scalar: Scalar::F32,
            channels: 4,
            size: Size::ThePipelines,
            sampler: Sampler::default(),
        }
    }
}

impl TextureSpec {
    /// `stated_size` is the pipeline's own, as its file has it.
    pub fn read(
        fields: &Fields,
        folders: &Folders,
        stated_size: Option<[usize; 2]>,
    ) -> Result<Self> {
        let (scalar, channels) = fields.get("format").map_or(Ok((Scalar::F32, 4)), format)?;
        let is_integer = matches!(scalar, Scalar::I32 | Scalar::U32);
        let sampler = sampler(fields, if is_integer { "nearest" } else { "linear" })?;
        if let Some(filter) =
            fields.get("filter").filter(|_| is_integer && sampler.filter == Filter::Linear)
        {
            return Err(filter.expected("`nearest`, since integers can't be filtered"));
        }
        let file = fields.get("init").filter(|init| matches!(init.json, Json::Text(_)));
        let of_file =
            || files::extent(&folders.find(file?).ok()?).map(|[height, width]| [width, height]);
        let size = match fields.get("size") {
            Some(size) => Size::Own(size.clone()),
            None => of_file()
                .filter(|&size| Some(size) != stated_size)
                .map_or(Size::ThePipelines, Size::Fixed),
        };
        Ok(TextureSpec { scalar, channels, size, sampler })
    }

    pub fn resource(&self, params: &Params, pipeline_size: [usize; 2]) -> Result<Resource> {
        let [width, height] = match &self.size {
            Size::ThePipelines => pipeline_size,
            Size::Own(node) => size(node, params)?,
            Size::Fixed(size) => check_size(*size)?,
        };
        Ok(Resource::new(
            &self.scalar.into(),
            [height, width, self.channels].into(),
            Typing::Settled,
        ))
    }
}

/// From a texture's or a buffer's `filter` and `wrap`.
pub(super) fn sampler(fields: &Fields, usual_filter: &'static str) -> Result<Sampler> {
    let word = |key, default| fields.get(key).map_or(Ok(default), Node::text);
    Sampler::from_words(word("filter", usual_filter)?, word("wrap", "clamp")?, false)
        .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&fields.node.span, ""))
}

fn format(node: &Node) -> Result<(Scalar, usize)> {
    let kinds = [
        ("8", Scalar::U8),
        ("16f", Scalar::F16),
        ("32f", Scalar::F32),
        ("32i", Scalar::I32),
        ("32ui", Scalar::U32),
    ];
    let all = ["r", "rg", "rgba"]
        .map(|order| kinds.map(|(kind, scalar)| (format!("{order}{kind}"), (scalar, order.len()))));
    let choices: Vec<_> = all.iter().flatten().map(|(name, format)| (&**name, *format)).collect();
    choose("there is no texture format", &node.text()?.to_ascii_lowercase(), &choices)
        .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&node.span, ""))
}

/// A width and a height.
pub(super) fn size(node: &Node, params: &Params) -> Result<[usize; 2]> {
    let [width, height] = node.one_or_more() else { return Err(node.expected("[width, height]")) };
    check_size([parameters::size(width, params)?, parameters::size(height, params)?])
        .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&node.span, ""))
}

pub(super) fn check_size(size @ [width, height]: [usize; 2]) -> Result<[usize; 2]> {
    match size.iter().all(|side| (1..=LONGEST_SIDE).contains(side)) {
        true => Ok(size),
        false => Err(Error::argument(format!("a texture can't be {width} x {height}"))),
    }
}
