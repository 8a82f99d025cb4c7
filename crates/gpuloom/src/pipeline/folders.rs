//! Where a pipeline's files are looked for.

use super::json::Node;
use crate::error::{ErrorKind, Result};
use std::path::{Path, PathBuf};

pub(super) struct Folders {
    /// The pipeline's own.
    pub base: PathBuf,
    pub include: Vec<PathBuf>,
}

impl Folders {
    /// The file that `name` names.
    pub fn find(&self, name: &Node) -> Result<PathBuf> {
        let (text, shaders) = (name.text()?, self.base.join("../shaders"));
        let all = || [&self.base].into_iter().chain(&self.include).chain([&shaders]).map(Path::new);
        all().map(|folder| folder.join(text)).find(|path| path.is_file()).ok_or_else(|| {
            crate::text::not_found(text, all()).with_kind(ErrorKind::Pipeline).at(&name.span, "")
        })
    }
}
