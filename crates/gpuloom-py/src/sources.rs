//! Sources with their options, libraries of snippets, and built programs.

use crate::errors::{OrRaise, about, argument, expected};
use crate::guard::{Unforkable, with_drivers};
use crate::{dtypes, python_type, values};
use gpuloom::{KernelInfo, Snippet, Source, SourceOptions, Value};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use std::path::PathBuf;

/// Text or a path, with `**source_options`.
pub fn source(object: &Bound<'_, PyAny>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Source> {
    let source = match object.cast::<PyString>().map(|text| text.to_string_lossy()) {
        Ok(text) if text.ends_with(".cl") && !text.contains(['\n', ';']) => {
            return Err(argument(format!(
                "a str is source text; for a file, pass pathlib.Path({text:?})"
            )));
        }
        Ok(text) => Source::from(&*text),
        Err(_) => object
            .extract::<PathBuf>()
            .map_err(|_| expected("source text or a pathlib.Path", object))?
            .into(),
    };
    let mut options = SourceOptions::default();
    for (key, given) in keywords.into_iter().flatten().filter(|(_, given)| !given.is_none()) {
        let key = key.to_string();
        read_option(&mut options, &key, &given)
            .map_err(|cause| about(object.py(), &format!("`{key}`"), cause))?;
    }
    Ok(source.with(options))
}

fn read_option(options: &mut SourceOptions, key: &str, given: &Bound<'_, PyAny>) -> PyResult<()> {
    fn each<T, C: FromIterator<(String, T)>>(
        given: &Bound<'_, PyAny>,
        read: fn(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> PyResult<C> {
        values::items(given, "this option")?
            .into_iter()
            .map(|(name, item)| Ok((name, read(&item)?)))
            .collect()
    }
    match key {
        "macros" => options.macros = each(given, snippet)?,
        "functions" => options.functions = each(given, snippet)?,
        "defines" => options.defines = each(given, define)?,
        "files" => options.files = each(given, |path| path.extract())?,
        "include" => options.include = folders(given)?,
        "options" => {
            options.options = given
                .extract()
                .or_else(|_| given.extract().map(|all: Vec<String>| all.join(" ")))?
        }
        _ => {
            return Err(argument(
                "the source options are macros, functions, files, defines, include and options",
            ));
        }
    }
    Ok(())
}

/// A folder, or a list of them.
pub fn folders(given: &Bound<'_, PyAny>) -> PyResult<Vec<PathBuf>> {
    given.extract().map(|folder| vec![folder]).or_else(|_| given.extract())
}

fn snippet(object: &Bound<'_, PyAny>) -> PyResult<Snippet> {
    let text = object.cast::<PyString>().map_err(|_| expected("text", object))?;
    match object.getattr_opt("_origin")?.and_then(|origin| origin.cast_into::<Origin>().ok()) {
        Some(origin) => Ok(origin.get().0.clone()),
        None => Ok(Snippet::from(&*text.to_string_lossy())),
    }
}

fn define(object: &Bound<'_, PyAny>) -> PyResult<Snippet> {
    if object.is_none() {
        return Ok("".into());
    } else if object.is_instance_of::<PyString>() {
        return snippet(object);
    }
    let is_single = object.is_instance(&object.py().import("numpy")?.getattr("float32")?)?;
    match values::value(object)? {
        Value::Int(number) => Ok(number.into()),
        Value::Float(number) if is_single => Ok((number as f32).into()),
        Value::Float(number) => Ok(number.into()),
        _ => Err(expected("text or a number", object)),
    }
}

/// Where a library's block stands in its file.
#[pyclass(frozen, module = "gpuloom._native")]
struct Origin(Snippet);

/// Named blocks of source, to fill a template's markers with.
///
/// A block starts at a line `//>>>function NAME`, `//>>>macro NAME` or `//>>>NAME`, and runs to
/// the next such line. Compiler errors in a block point into the library's file.
#[pyclass(frozen, module = "gpuloom")]
pub struct Library {
    /// The `//>>>function` blocks, by name.
    #[pyo3(get)]
    functions: Py<PyDict>,
    /// The other blocks, by name.
    #[pyo3(get)]
    macros: Py<PyDict>,
}

#[pymethods]
impl Library {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = source.py();
        let library = gpuloom::Library::new(self::source(source, None)?).or_raise()?;
        let [functions, macros] = [library.functions, library.macros].map(|blocks| {
            let dict = PyDict::new(py);
            for (name, block) in blocks {
                let text = python_type(py, "Snippet")?.call1((block.text(),))?;
                text.setattr("_origin", Origin(block))?;
                dict.set_item(name, text)?;
            }
            PyResult::Ok(dict.unbind())
        });
        Ok(Self { functions: functions?, macros: macros? })
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!(
            "Library(functions={}, macros={})",
            self.functions.bind(py).keys(),
            self.macros.bind(py).keys()
        )
    }
}

/// A built source.
#[pyclass(frozen, module = "gpuloom")]
pub struct Program(pub Unforkable<gpuloom::Program>);

pub fn kernel_to_python<'py>(py: Python<'py>, kernel: KernelInfo) -> PyResult<Bound<'py, PyAny>> {
    let class = python_type(py, "Param")?;
    let param =
        |p: &gpuloom::Param| class.call1((&p.name, &p.type_name, p.space.to_string(), p.is_const));
    let params = kernel.params.iter().map(param).collect::<PyResult<Vec<_>>>()?;
    python_type(py, "Kernel")?.call1((kernel.name, params, kernel.fallback))
}

#[pymethods]
impl Program {
    /// Its kernels, by name.
    #[getter]
    fn kernels<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        self.0
            .kernels()
            .try_for_each(|kernel| dict.set_item(kernel.name, kernel_to_python(py, kernel)?))?;
        Ok(dict)
    }

    /// The source as the compiler got it.
    #[getter]
    fn expanded(&self) -> &str {
        self.0.expanded()
    }

    /// The NumPy dtype of a struct or typedef of the source, as the device lays it out.
    fn dtype<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, numpy::PyArrayDescr>> {
        dtypes::to_numpy(py, &with_drivers(py, || self.0.dtype(name))?)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.0)
    }
}
