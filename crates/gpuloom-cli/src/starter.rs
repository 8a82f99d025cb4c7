//! `gpuloom new`.

use gpuloom::{Error, ErrorKind, Result};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

const FILES: [(&str, &str); 3] = [
    ("pipeline.json", include_str!("../starter/pipeline.json")),
    ("waves.cl", include_str!("../starter/waves.cl")),
    ("pipeline.schema.json", gpuloom::Pipeline::SCHEMA),
];

pub fn create(folder: &Path) -> Result<()> {
    let refuse = |path: &Path, why: &dyn std::fmt::Display| {
        Error::new(ErrorKind::File, format!("can't create `{}`: {why}", path.display()))
    };
    let paths = FILES.map(|(name, _)| folder.join(name));
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(refuse(taken, &"it exists, and nothing is overwritten"));
    }
    fs::create_dir_all(folder).map_err(|why| refuse(folder, &why))?;
    for (path, (_, text)) in paths.iter().zip(FILES) {
        File::create_new(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|why| refuse(path, &why))?;
    }
    eprintln!(
        "Wrote {}. In that folder, try:",
        paths.map(|path| path.display().to_string()).join(", ")
    );
    eprintln!("  gpuloom view pipeline.json");
    eprintln!("  gpuloom run pipeline.json --frames 60 --save picture=waves.png");
    Ok(())
}
