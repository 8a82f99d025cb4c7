//! Settles each buffer's device type from the kernels that use it, or refuses the pair.

use super::{BufferId, Place, Resource, Resources, Typing};
use crate::data::{DType, Layout, Mismatch, Scalar, Shape, Strided};
use crate::error::Error;
use crate::source::{ImageKind, Param, ParamKind, Signature, Texel};
use indexmap::IndexMap;

/// The error for an argument that doesn't fit its parameter.
pub(crate) fn refusal(kernel: &Signature, param: &Param, why: &str) -> Error {
    Error::argument(format!("kernel `{}` can't take `{}`", kernel.name, param.name))
        .at(&param.span, format!("declared `{}`, {why}", param.type_name))
}

/// How an array of this type and shape reaches a pointer or image parameter.
pub(crate) fn layout_for(param: &Param, dtype: &DType, shape: &Shape) -> Result<Layout, Mismatch> {
    match &param.kind {
        ParamKind::Pointer(Some(element)) => Layout::new(dtype, shape, element),
        ParamKind::Pointer(None) => Ok(Layout::raw(dtype)),
        ParamKind::Image(image) => Layout::new(dtype, shape, &texel_type(*image, dtype, shape)?),
        ParamKind::Unsupported => Err("a type that no argument fits".into()),
        _ => Err("given an array".into()),
    }
}

/// [`layout_for`] for an array of one call, which comes back if it `is_output`.
pub(crate) fn layout_in_call(
    param: &Param,
    array: &Strided,
    is_output: bool,
) -> Result<Layout, Mismatch> {
    match layout_for(param, &array.dtype, &array.shape)? {
        layout if is_output && layout.turns_integers_into_floats() => {
            Err(format!("but its output is an array of {}", array.dtype))
        }
        layout => Ok(layout),
    }
}

fn texel_type(image: ImageKind, dtype: &DType, shape: &Shape) -> Result<DType, Mismatch> {
    let channels = match shape.get(image.axes..) {
        Some([]) => 1,
        Some(&[channels @ 1..=4]) => channels,
        _ => {
            let axes = if image.axes == 2 { "height, width" } else { "depth, height, width" };
            return Err(format!("given shape {shape}; it needs ({axes}[, 1 to 4 channels])"));
        }
    };
    let host = dtype.as_leaf().ok_or_else(|| format!("given {dtype}"))?.scalar;
    let scalar = match (texel_of(image, host), host) {
        // Small integers are read as fractions, as OpenCL does with its normalised formats.
        (Texel::Float, Scalar::U8 | Scalar::I8 | Scalar::U16 | Scalar::I16 | Scalar::F16)
        | (Texel::Signed, Scalar::I8 | Scalar::I16)
        | (Texel::Unsigned, Scalar::U8 | Scalar::U16) => host,
        (Texel::Float, _) => Scalar::F32,
        (Texel::Signed, _) => Scalar::I32,
        (Texel::Unsigned, _) => Scalar::U32,
    };
    Ok(if channels == 3 { DType::Vector(scalar, 3) } else { scalar.into() })
}

fn texel_of(image: ImageKind, host: Scalar) -> Texel {
    image.texel.unwrap_or(match host.kind() {
        'i' => Texel::Signed,
        'u' => Texel::Unsigned,
        _ => Texel::Float,
    })
}

pub(super) fn image_place(image: ImageKind, resource: &Resource) -> Place {
    let host = resource.dtype.as_leaf().map_or(Scalar::F32, |leaf| leaf.scalar);
    Place::Image(image.axes as u8, texel_of(image, host))
}

/// The types that a plan will give to buffers; nothing changes until the plan is run.
pub(super) struct Typist<'a> {
    resources: &'a Resources,
    pub settled: IndexMap<BufferId, Resource, rustc_hash::FxBuildHasher>,
}

impl<'a> Typist<'a> {
    pub fn new(resources: &'a Resources) -> Self {
        Self { resources, settled: IndexMap::default() }
    }

    pub fn get(&self, buffer: BufferId) -> &Resource {
        self.settled.get(&buffer).unwrap_or(&self.resources[buffer])
    }

    /// Gives `buffer`, under `name`, to a pointer or image parameter.
    pub fn pass(&mut self, name: &str, buffer: BufferId, param: &Param) -> Result<(), Mismatch> {
        let resource = self.get(buffer);
        let pointee = match &param.kind {
            ParamKind::Pointer(None) if resource.typing == Typing::Settled => return Ok(()),
            ParamKind::Pointer(_) if resource.typing == Typing::Untyped => return Ok(()),
            ParamKind::Pointer(pointee) => pointee.clone(),
            _ => None,
        };
        if pointee.is_none() || pointee != resource.accepted {
            let wanted = match param.kind {
                ParamKind::Pointer(None) => Ok(resource.layout.clone()),
                _ => layout_for(param, &resource.dtype, &resource.shape),
            };
            let wanted = wanted.map_err(|why| match resource.layout.converts() {
                true => format!(
                    "but on the device buffer `{name}` holds `{}`",
                    resource.layout.element.opencl_name()
                ),
                false => format!("{why} (buffer `{name}`)"),
            })?;
            self.settle(name, buffer, wanted)?.accepted = pointee;
        }
        let is_output = param.may_write && !param.is_const;
        let resource = self.get(buffer);
        if is_output && resource.layout.turns_integers_into_floats() && !resource.is_input {
            let dtype = &resource.dtype;
            return Err(format!("and written to, but buffer `{name}` is an array of {dtype}"));
        }
        Ok(())
    }

    fn settle(
        &mut self,
        name: &str,
        buffer: BufferId,
        wanted: Layout,
    ) -> Result<&mut Resource, Mismatch> {
        let resource = self.get(buffer);
        let is_free = match resource.typing {
            Typing::Open => true,
            Typing::Declared => !wanted.converts(),
            Typing::Untyped | Typing::Settled => false,
        };
        if !is_free && !wanted.agrees_with(&resource.layout) {
            let held = match (&resource.layout.element, &wanted.element) {
                _ if resource.typing == Typing::Untyped => "untyped bytes".into(),
                (DType::Struct(_), DType::Struct(_)) => {
                    "structs whose fields have other types or places".into()
                }
                (element, _) => format!("`{}`", element.opencl_name()),
            };
            return Err(format!("but on the device buffer `{name}` holds {held}"));
        }
        let resource = self.settled.entry(buffer).or_insert_with(|| self.resources[buffer].clone());
        if is_free {
            (resource.layout, resource.typing) = (wanted, Typing::Settled);
        }
        Ok(resource)
    }

    /// Gives `buffer`'s bytes, taken as `view`, to a pointer parameter.
    pub fn pass_view(
        &mut self,
        buffer: BufferId,
        view: &DType,
        param: &Param,
    ) -> Result<(), Mismatch> {
        let resource = self.get(buffer);
        let shape = resource.viewed_shape(view)?;
        let (shape, view) = shape.absorb(view.clone());
        let is_image = matches!(param.kind, ParamKind::Image(_));
        if is_image || !layout_for(param, &view, &shape)?.is_verbatim_for(&view) {
            return Err(format!("given a view as {view}"));
        }
        if matches!(resource.typing, Typing::Open | Typing::Declared) {
            self.settle("", buffer, resource.layout.clone())?;
        }
        Ok(())
    }

    /// Makes the two ends of a copy agree, if one is still free to. Returns whether it settled one.
    pub fn copy(&mut self, ends: [(&str, BufferId); 2]) -> Result<bool, Mismatch> {
        let [a, b] = ends.map(|(_, buffer)| self.get(buffer));
        let freedom = |r: &Resource| match r.typing {
            Typing::Open => 2,
            Typing::Declared => 1,
            Typing::Untyped | Typing::Settled => 0,
        };
        let is_untyped = a.typing == Typing::Untyped || b.typing == Typing::Untyped;
        let (leader, follower, (name, buffer)) =
            if freedom(a) > freedom(b) { (b, a, ends[0]) } else { (a, b, ends[1]) };
        let (element, is_bound) = (&leader.layout.element, leader.typing == Typing::Settled);
        let differ = *element != follower.layout.element;
        if !is_untyped && freedom(follower) > freedom(leader) && (differ || is_bound) {
            let is_target = buffer == ends[1].1;
            let wanted = Layout::new(&follower.dtype, &follower.shape, element).ok();
            if let Some(wanted) =
                wanted.filter(|wanted| !(is_target && wanted.turns_integers_into_floats()))
            {
                return self.settle(name, buffer, wanted).map(|_| true);
            }
        } else if (is_untyped || !differ) && a.device_bytes() == b.device_bytes() {
            return Ok(false);
        }
        let [a, b] = ends.map(|(name, buffer)| {
            let resource = self.get(buffer);
            let (element, bytes) = (resource.layout.element.opencl_name(), resource.device_bytes());
            format!("`{name}` holds {bytes} bytes of `{element}`")
        });
        Err(format!("{a}, but {b}"))
    }
}
