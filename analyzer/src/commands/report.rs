use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::{Runs, emit, tell};
use crate::export::{self, Measure};
use crate::pack::{Source, is_packed};
use crate::render::{self, ci};
use crate::report::{Report, snapshot};
use crate::run::{PAGE, store};
use crate::text::plain;
use crate::views::Extra;

/// Write the report of a run
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    runs: Runs,
    /// [default: by the ending of FILE, or text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For folded stacks, the bytes to give; for pprof, those to show first [default: peak]
    #[arg(long, value_enum)]
    measure: Option<Measure>,
    /// For PyTorch's snapshot, the process [default: the one with the highest peak]
    #[arg(long)]
    pid: Option<u32>,
}

/// The aliases are endings of files.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// One page that needs no network
    #[value(alias = "htm")]
    Html,
    /// For a step's summary (.md)
    #[value(alias = "md")]
    Markdown,
    /// A failed case for each blamed test (.xml)
    #[value(alias = "xml")]
    Junit,
    /// Annotations on the leaking lines
    Github,
    /// A timeline (.pftrace)
    #[value(alias = "pftrace", alias = "perfetto-trace")]
    Perfetto,
    /// Stacks for flame graphs (.folded)
    Folded,
    /// A heap profile (.pprof, .pb.gz)
    #[value(alias = "pb.gz")]
    Pprof,
    /// A snapshot for PyTorch's memory viewer (.pickle)
    #[value(alias = "pickle", alias = "pkl")]
    Pytorch,
    /// Tables for DuckDB or Spark, in the folder that -o names
    Parquet,
}

pub fn main(Arguments { runs, format, output, measure, pid }: Arguments) -> Result<u8> {
    let format = format.or_else(|| by_ending(output.as_ref()?)).unwrap_or(Format::Text);
    let has_measure = matches!(format, Format::Folded | Format::Pprof);
    ensure!(measure.is_none() || has_measure, "--measure is for --format folded or pprof");
    ensure!(pid.is_none() || format == Format::Pytorch, "--pid is for --format pytorch");
    let is_binary = matches!(format, Format::Perfetto | Format::Pprof | Format::Pytorch);
    let is_shown = output.is_none() && stdout().is_terminal();
    ensure!(!(is_binary && is_shown), "this format is not text; name a file with -o");
    let measure = measure.unwrap_or_default();
    let bytes = match format {
        Format::Text => render::text::render(&runs.report()?).into(),
        Format::Json => json(&runs.report()?)?.into(),
        Format::Html => render::html::render(&runs.report_with(Extra::Timeline)?)?.into(),
        Format::Markdown => ci::markdown::render(&runs.report()?).into(),
        Format::Junit => ci::junit::render(&runs.report()?)?.into(),
        Format::Github => ci::github::render(&runs.report()?, in_checkout).into(),
        Format::Perfetto => export::perfetto::render(&runs.report_with(Extra::Timeline)?),
        Format::Folded => export::folded::render(&runs.report()?, measure).into(),
        Format::Pprof => export::pprof::render(&runs.report()?, measure)?,
        Format::Parquet => return write_tables(runs, output).map(|()| 0),
        Format::Pytorch => snapshot(runs, pid)?,
    };
    emit(bytes, output.as_ref()).map(|()| 0)
}

pub fn by_ending<Format: ValueEnum>(path: &Path) -> Option<Format> {
    let name = path.file_name()?.to_str()?;
    let mut endings = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
    let format = endings.find_map(|ending| Format::from_str(ending, true).ok());
    let is_text = path.extension().is_none_or(|ending| ending == "txt" || ending == "log");
    if format.is_none() && !is_text && !is_packed(path) {
        tell(&format!("gputrace: {name} names no format of this command, so it gets text\n"));
    }
    format
}

pub fn json(data: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(data)? + "\n")
}

fn write_tables(runs: Runs, output: Option<PathBuf>) -> Result<()> {
    let folder = output.filter(|path| path.as_os_str() != "-");
    let folder =
        folder.context("Parquet is a file for each table; name a folder with -o FOLDER")?;
    let tables = export::parquet::tables(&runs.report()?)?;
    let made = std::fs::create_dir_all(&folder);
    made.with_context(|| format!("cannot make the folder {}", folder.display()))?;
    tables.into_iter().try_for_each(|(name, bytes)| emit(bytes, Some(&folder.join(name))))
}

fn snapshot(runs: Runs, pid: Option<u32>) -> Result<Vec<u8>> {
    let [run] = &runs.paths()?[..] else { bail!("a snapshot is of one process; name one run") };
    let mut machines = Source::open(run)?.read(Extra::Snapshots)?;
    ensure!(
        machines.len() == 1,
        "a snapshot is of one process, and this run is of several machines"
    );
    let opened = machines.remove(0);
    let (pickle, whose) =
        opened.build(|builder| snapshot::of(builder, pid, export::pytorch::render))?;
    if pid.is_none() {
        tell(&format!("gputrace: this is {}; --pid chooses another\n", plain(&whose)));
    }
    Ok(pickle)
}

/// The longest end of the path that names a file in the checkout, since the run may have had that
/// elsewhere, as in a container.
fn in_checkout(file: &str) -> Option<String> {
    let here = std::env::current_dir().ok()?;
    let root = std::env::var_os("GITHUB_WORKSPACE").map_or(here.clone(), PathBuf::from);
    let root = root.canonicalize().ok()?;
    let starts = file.match_indices('/').map(|(slash, _)| &file[slash + 1..]);
    let mut ends =
        [file].into_iter().chain(starts).flat_map(|end| [root.join(end), here.join(end)]);
    ends.find_map(|path| {
        let path = path.canonicalize().ok().filter(|path| path.is_file())?;
        Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned())
    })
}

/// Writes the run's page into its folder, and gives the line that says where, or why not.
pub fn write_page(directory: &Path, report: &Report) -> String {
    match render::html::render(report).and_then(|page| store(directory, PAGE, page.as_bytes())) {
        Ok(()) => format!("report: {}\n", directory.join(PAGE).display()),
        Err(cause) => format!("gputrace: no page: {cause:#}\n"),
    }
}
