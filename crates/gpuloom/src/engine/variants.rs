//! Builds the variants of kernels, and refuses those that could give other bits.

use super::compile::{Compiled, Toolchain};
use super::devices::Device;
use crate::backend::{cuda, opencl};
use crate::data::Scalar;
use crate::plan::{Driver, Kernel, Unit};
use crate::source::variants::{Promises, Recipe, Rewriter, Rounding, Variant, ZERO};
use crate::source::{GroupUse, Param, ParamKind, Signature, Space};
use std::sync::{Arc, OnceLock};

/// Of 256 threads on each unit of a GPU. With more, they hide each other's waits.
const FEW_GROUPS: usize = 2;

type Built = Result<Arc<Kernel>, String>;

impl Toolchain {
    /// `None` for a compiler of which too little is known to rewrite kernels for it.
    pub(super) fn rounding(&self) -> Option<Rounding> {
        match self.device {
            device if device.is_nvidia() => Some(Rounding::Compared),
            Device::OpenCl(device) if device.is_cpu && device.platform.starts_with("Portable") => {
                Some(Rounding::AsWritten)
            }
            _ => None,
        }
    }

    pub(super) fn specialise(
        &self,
        kernel: &Kernel,
        driver: Driver,
        promises: Promises,
        recipe: Recipe,
    ) -> Built {
        let rewriter = self.rewriter(&kernel.unit)?;
        let units = kernel.limits(driver).map_err(|error| error.to_string())?.compute_units;
        let groups_on_a_unit =
            recipe.tile.threads(promises.global).iter().product::<usize>().div_ceil(256 * units);
        let is_blind = kernel.signature.group_use == GroupUse::Blind;
        let few_groups = Some(groups_on_a_unit).filter(|&groups| is_blind && groups <= FEW_GROUPS);
        let attempt = |promises: &Promises, recipe| {
            let variant = rewriter.specialise(&kernel.signature, promises, recipe)?;
            self.load_variant(&variant, &[kernel], driver, kernel.signature.group_use, few_groups)
        };
        // New constants are the usual reason why a variant rounds differently.
        attempt(&promises, recipe).or_else(|why| match self.rounding() {
            Some(Rounding::Compared) => attempt(
                &Promises { integers: Vec::new(), ..promises },
                Recipe { unrolled: 0, ..recipe },
            ),
            _ => Err(why),
        })
    }

    /// The kernels are of one program.
    pub(super) fn fuse(
        &self,
        kernels: &[Arc<Kernel>],
        driver: Driver,
        has_barriers: bool,
    ) -> Built {
        let (kernels, signatures): (Vec<_>, Vec<_>) =
            kernels.iter().map(|kernel| (&**kernel, &kernel.signature)).unzip();
        let variant = self.rewriter(&kernels[0].unit)?.fuse(&signatures, has_barriers)?;
        let group_use = if has_barriers { GroupUse::Cooperates } else { GroupUse::Blind };
        self.load_variant(&variant, &kernels, driver, group_use, None)
    }

    fn rewriter(&self, unit: &Unit) -> Result<Rewriter, String> {
        let rounding = self.rounding().ok_or("this device's compiler may round it differently")?;
        Rewriter::new(&unit.text, &unit.flags, rounding, self)
    }

    fn load_variant(
        &self,
        variant: &Variant,
        originals: &[&Kernel],
        driver: Driver,
        group_use: GroupUse,
        groups_on_a_unit: Option<usize>,
    ) -> Built {
        let (first, is_nvidia) = (originals[0], self.device.is_nvidia());
        let flags = first.unit.flags.clone() + if is_nvidia { " -w -nv-line-info" } else { " -w" };
        let unit = Arc::new(Unit { text: variant.text.clone(), flags, origins: Vec::new() });
        let compile = |unit| match self.compile(unit).map_err(|error| error.to_string())? {
            Ok(compiled) => Ok(compiled),
            Err(log) => {
                Err(format!("it doesn't build: {}", log.lines().next().unwrap_or_default()))
            }
        };
        let (mut compiled, mut ptx) = (compile(&unit)?, String::new());
        if is_nvidia {
            let text = |compiled: Compiled| {
                String::from_utf8_lossy(&compiled.binary.unwrap_or_default()).into_owned()
            };
            let names: Vec<_> = originals.iter().map(|kernel| &*kernel.signature.name).collect();
            ptx = cuda::ptx::keep_arithmetic(
                &text(compile(&first.unit)?),
                &text(compiled),
                variant,
                &names,
            )?;
            if let Some(groups) = groups_on_a_unit {
                ptx = cuda::ptx::with_registers_for(&ptx, &variant.kernel, groups);
            }
            compiled = Compiled { binary: None, program: None };
        }

        let zero = Param {
            name: ZERO.into(),
            type_name: "int".into(),
            space: Space::Private,
            is_const: false,
            kind: ParamKind::Value(Scalar::I32.into()),
            may_write: false,
            may_escape: false,
            is_elementwise: false,
            span: first.signature.span.clone(),
        };
        let signature = Signature {
            name: variant.kernel.clone(),
            params: originals
                .iter()
                .flat_map(|kernel| &kernel.signature.params)
                .cloned()
                .chain([zero])
                .collect(),
            group_use,
            reads_extent: variant.reads_extent,
            ..first.signature.clone()
        };
        let mut kernel = Kernel { signature, unit, cuda: None, opencl: OnceLock::new() };
        let mut load = || -> crate::Result<()> {
            if let (Driver::Cuda, Device::Cuda(gpu)) = (driver, self.device) {
                kernel.cuda = cuda::load(gpu, &ptx, std::slice::from_ref(&kernel.signature))?.pop();
                return Ok(());
            } else if is_nvidia {
                let program = opencl::Program::from_binary(
                    self.device.opencl()?,
                    format!("{ptx}\0").as_bytes(),
                    "",
                );
                compiled.program =
                    Some(program.ok_or_else(|| crate::Error::build("its PTX doesn't load"))?);
            }
            self.load_into_opencl(&kernel, &mut compiled)
        };
        load().map_err(|error| error.to_string())?;
        match kernel.why_not_cuda() {
            Some(why) => Err(why.into()),
            None => Ok(kernel.into()),
        }
    }
}
