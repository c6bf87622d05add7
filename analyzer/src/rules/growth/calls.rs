//! What the functions on a stack say of the loop that it is in.

use crate::ledger::{
    Ledger, Library, ProcessId, RawFrame, StackRef, file_name, is_harness, is_installed,
};

/// Words in the names of functions that go through a model's parts once.
const SETTING_UP: [&str; 17] = [
    "load",
    "loading",
    "loader",
    "init",
    "initialize",
    "build",
    "setup",
    "pretrained",
    "warm",
    "warmup",
    "capture",
    "quantize",
    "convert",
    "deepcopy",
    "materialize",
    "autotune",
    "prefill",
];
/// The files by which servers call the code for one request.
const SERVERS: [&str; 9] = [
    "/socketserver.py",
    "/http/server.py",
    "/starlette/",
    "/fastapi/",
    "/flask/",
    "/aiohttp/web",
    "/tornado/web.py",
    "/django/core/handlers/",
    "/grpc/_server.py",
];
/// An `__init__` further out than this may well run the whole program.
const CONSTRUCTOR_DEPTH: usize = 3;
const BINDINGS: [&str; 4] = ["/_ctypes", "/libffi", "/cuda/bindings/", "/libgputrace"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    /// The loading of a model, its first optimizer step or a warm-up.
    SetUp,
    /// A model's forward or backward pass, which allocates layer by layer.
    Pass,
    Request,
    Other,
}

pub fn within(ledger: &Ledger, process: ProcessId, stack: StackRef) -> Within {
    let lines = ledger.stacks.frames_of(stack).filter_map(RawFrame::python_function);
    // The backward pass runs on a thread with no Python frames.
    let is_backward = ledger.processes[process].python.is_some()
        && ledger.stacks[stack].library == Some(Library::PyTorch);
    let mut found = if is_backward { Within::Pass } else { Within::Other };
    for (depth, (file, function)) in lines.take_while(|(file, _)| !is_harness(file)).enumerate() {
        match () {
            () if SERVERS.iter().any(|part| file.contains(part)) && found != Within::Pass => {
                return Within::Request;
            }
            () if SERVERS.iter().any(|part| file.contains(part)) => break,
            () if is_setting_up(file, function, depth) => return Within::SetUp,
            () if function == "_call_impl" => found = Within::Pass,
            () if depth == 0 => found = Within::Other,
            () => {}
        }
    }
    found
}

fn is_setting_up(file: &str, function: &str, depth: usize) -> bool {
    let has_word = |name: &str| name.split(['_', '.']).any(|word| SETTING_UP.contains(&word));
    match function {
        "__init__" => depth < CONSTRUCTOR_DEPTH,
        "_apply" => true,
        "step" => file.contains("optim"),
        _ if file.ends_with("/__init__.py") => has_word(function),
        _ => has_word(function) || (is_installed(file) && has_word(file_name(file))),
    }
}

/// Whether Python code called the driver itself, so that nothing but Python can have the address.
pub fn is_straight_from_python(ledger: &Ledger, stack: StackRef) -> bool {
    let is_binding = |frame: &RawFrame| match frame {
        RawFrame::Native { module, .. } => {
            BINDINGS.iter().any(|part| ledger.stacks.modules[*module].path.contains(part))
        }
        _ => false,
    };
    let first = ledger.stacks.frames_of(stack).find(|frame| !is_binding(frame));
    first.is_some_and(|frame| frame.python_file().is_some())
}

pub fn is_in_pytorch(ledger: &Ledger, stack: StackRef) -> bool {
    ledger.stacks.frames_of(stack).any(|frame| match frame {
        RawFrame::Native { module, .. } => {
            ledger.stacks.modules[*module].path.contains("/libtorch")
        }
        _ => false,
    })
}
