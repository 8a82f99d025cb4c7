//! `gpuloom check`, `explain` and `expand`. None of them runs a pass.

use crate::options::Input;
use crate::print;
use gpuloom::{Pipeline, Result, Space, Workspace};

pub fn check(input: Input) -> Result<()> {
    if input.is_source() {
        Workspace::on(input.device.as_deref())?.load(input.as_source()?)?;
    } else if let Some(stage) = input.stage() {
        gpuloom::check_shader(&input.as_source()?, stage, input.device.as_deref())?;
    } else {
        input.pipeline()?;
    }
    eprintln!("no faults in {}", input.file.display());
    Ok(())
}

pub fn explain(input: Input) -> Result<()> {
    if !input.is_source() {
        print(&input.pipeline()?.explain()?);
        return Ok(());
    }
    let mut workspace = Workspace::on(input.device.as_deref())?;
    for kernel in workspace.load(input.as_source()?)?.kernels() {
        let driver = match kernel.fallback {
            Some(why) => format!("OpenCL; it can't run on CUDA, because {why}"),
            None => workspace.driver().to_string(),
        };
        print(&format!("{} on {driver}\n", kernel.name));
        for param in kernel.params {
            let space = if param.space == Space::Private {
                String::new()
            } else {
                format!("{} ", param.space)
            };
            let constness =
                if param.is_const && param.space != Space::Constant { "const " } else { "" };
            print(&format!("    {space}{constness}{} {}\n", param.type_name, param.name));
        }
    }
    Ok(())
}

pub fn expand(input: Input) -> Result<()> {
    let device = input.device.as_deref();
    if input.is_source() {
        print(&Workspace::on(device)?.expand(input.as_source()?)?);
    } else if let Some(stage) = input.stage() {
        print(&gpuloom::expand_shader(&input.as_source()?, stage, device)?);
    } else {
        let programs = Pipeline::expand(&input.file, input.pipeline_options()?)?;
        for (name, text) in &programs {
            if programs.len() > 1 {
                print(&format!("// ---- {} ----\n", name.escape_debug()));
            }
            print(text);
        }
    }
    Ok(())
}
