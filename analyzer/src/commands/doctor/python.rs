//! The interpreter that will run the tests, and what is installed for it.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::Deserialize;

use super::card::cuda_version;
use super::check::Check;
use super::children::{Children, ask};
use super::probe::ANSWER;

type Release = (i32, i32);

/// Those whose frames the library reads, and those that the tests of tensors and the plugin cover.
const PYTHONS: RangeInclusive<Release> = (3, 10)..=(3, 14);
const TORCHES: RangeInclusive<Release> = (2, 4)..=(2, 16);
const OLDEST_PYTEST: Release = (7, 0);
const OURS: &str = env!("CARGO_PKG_VERSION");

#[derive(Deserialize)]
struct Python {
    executable: String,
    implementation: String,
    version: String,
    is_preloaded: bool,
    package: Option<String>,
    pytest: Option<String>,
    torch: Option<Torch>,
}

#[derive(Deserialize)]
struct Torch {
    version: String,
    cuda: Option<String>,
}

/// `cuda` is the driver's version.
pub fn checks(
    children: &Children,
    named: Option<OsString>,
    library: Option<&Path>,
    cuda: Option<i32>,
) -> [Check; 3] {
    let program = named.clone().unwrap_or("python3".into());
    let mut command = children.command(&program, library);
    let cause = match ask::<Python>(command.args(["-c", include_str!("python.py"), ANSWER])) {
        Ok(python) => {
            let interpreter = interpreter(&python, library.is_some());
            return [interpreter, plugin(&python), torch(python.torch, cuda)];
        }
        Err(cause) => cause,
    };
    let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    let python = match named.is_none() && kind == Some(ErrorKind::NotFound) {
        true => Check::skipped("python", "there is no python3; only Python programs need one"),
        false => Check::new("python", format!("cannot ask {}: {cause:#}", program.display()))
            .problem("name the interpreter that runs your tests with --python"),
    };
    let [plugin, torch] = ["plugin", "pytorch"].map(|name| Check::skipped(name, "it needs Python"));
    [python, plugin, torch]
}

/// The first two numbers of a version such as `2.4.1+cu121`.
fn release(version: &str) -> Release {
    let mut numbers = version.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
    [(); 2].map(|()| numbers.next().flatten().unwrap_or(0)).into()
}

fn span(releases: RangeInclusive<Release>) -> String {
    let (first, last) = releases.into_inner();
    format!("{}.{} to {}.{}", first.0, first.1, last.0, last.1)
}

fn interpreter(python: &Python, has_library: bool) -> Check {
    let Python { executable, implementation, version, .. } = python;
    let check =
        |rest| Check::new("python", format!("{implementation} {version} at {executable}{rest}"));
    if has_library && !python.is_preloaded {
        check(" does not take LD_PRELOAD")
            .problem("use one that is not static or setuid, and that no wrapper starts without it")
    } else if implementation != "CPython" || !PYTHONS.contains(&release(version)) {
        check(", whose frames cannot be read, so stacks are native only")
            .warning(format!("use CPython {}", span(PYTHONS)))
    } else {
        check("")
    }
}

fn plugin(python: &Python) -> Check {
    let check = |message| Check::new("plugin", message);
    let install = format!("install gputrace {OURS} with `{} -m pip`", python.executable);
    match (&python.package, &python.pytest) {
        (Some(package), _) if package != OURS => {
            check(format!("the Python package is {package}, and this binary is {OURS}"))
                .warning(install)
        }
        (_, None) => Check::skipped("plugin", "pytest is not installed for this Python"),
        (None, Some(pytest)) => check(format!(
            "pytest {pytest} has no gputrace plugin, so --gputrace-fail is not available"
        ))
        .warning(install),
        (_, Some(pytest)) if release(pytest) < OLDEST_PYTEST => {
            check(format!("pytest {pytest} is too old for the plugin"))
                .problem(format!("install pytest {} or later", OLDEST_PYTEST.0))
        }
        (_, Some(pytest)) => check(format!("gputrace {OURS}, with pytest {pytest}")),
    }
}

fn torch(torch: Option<Torch>, driver: Option<i32>) -> Check {
    let Some(Torch { version, cuda }) = torch else {
        return Check::skipped("pytorch", "it is not installed for this Python");
    };
    let Some(cuda) = cuda else {
        return Check::new("pytorch", format!("{version} is built without CUDA"))
            .warning("to use a GPU, install a build for CUDA");
    };
    let check = |rest: &str| Check::new("pytorch", format!("{version} for CUDA {cuda}{rest}"));
    let major = release(&cuda).0;
    if let Some(driver) = driver.filter(|driver| driver / 1000 < major) {
        check(&format!(", but the driver has CUDA {}", cuda_version(driver)))
            .problem(format!("upgrade the driver, or install a build for CUDA {}", driver / 1000))
    } else if !TORCHES.contains(&release(&version)) {
        check(", an untried release; a report says so if its tensors were not seen")
            .warning(format!("use PyTorch {} if it does", span(TORCHES)))
    } else {
        check("")
    }
}
