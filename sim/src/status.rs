//! The driver's result codes.

use std::ffi::CStr;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i32);

pub type Result<T = ()> = std::result::Result<T, Status>;

macro_rules! statuses {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        impl Status {
            $(pub const $name: Self = Self($code);)*

            /// The code's name and meaning, if it is one that the simulator knows.
            pub fn describe(self) -> Option<(&'static CStr, &'static CStr)> {
                let (name, text) = match self {
                    Self(0) => ("CUDA_SUCCESS\0", c"no error"),
                    $(Self::$name => (concat!("CUDA_ERROR_", stringify!($name), "\0"), $text),)*
                    _ => return None,
                };
                Some((CStr::from_bytes_with_nul(name.as_bytes()).ok()?, text))
            }
        }
    };
}

statuses! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"the driver is not initialized in this process";
    DEINITIALIZED = 4, c"the driver is shutting down";
    NO_DEVICE = 100, c"no device is visible";
    INVALID_DEVICE = 101, c"no device has this ordinal";
    INVALID_IMAGE = 200, c"the code image is invalid";
    INVALID_CONTEXT = 201, c"no valid context";
    UNSUPPORTED_LIMIT = 215, c"no such limit";
    FILE_NOT_FOUND = 301, c"no such file";
    OPERATING_SYSTEM = 304, c"a system call failed";
    INVALID_HANDLE = 400, c"invalid handle";
    ILLEGAL_STATE = 401, c"the object's state does not allow this call";
    NOT_FOUND = 500, c"no such symbol";
    NOT_READY = 600, c"the work has not finished";
    ILLEGAL_ADDRESS = 700, c"illegal memory access";
    CONTEXT_IS_DESTROYED = 709, c"the context was destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, c"the host memory is already registered";
    HOST_MEMORY_NOT_REGISTERED = 713, c"the host memory is not registered";
    LAUNCH_FAILED = 719, c"the launch failed";
    NOT_PERMITTED = 800, c"not permitted";
    NOT_SUPPORTED = 801, c"not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"this call is not allowed during a capture";
    STREAM_CAPTURE_INVALIDATED = 901, c"an earlier error invalidated the capture";
    STREAM_CAPTURE_MERGE = 902, c"this call would merge two captures";
    STREAM_CAPTURE_UNMATCHED = 903, c"the capture began in another stream";
    STREAM_CAPTURE_UNJOINED = 904, c"a forked stream has not rejoined the capture";
    STREAM_CAPTURE_ISOLATION = 905, c"this call would depend on work outside the capture";
    STREAM_CAPTURE_IMPLICIT = 906, c"the legacy stream would depend on a capturing stream";
    CAPTURED_EVENT = 907, c"the event was last recorded in a capture";
    STREAM_CAPTURE_WRONG_THREAD = 908, c"the capture began in another thread";
    GRAPH_EXEC_UPDATE_FAILURE = 910, c"the graph differs too much for an update";
    UNKNOWN = 999, c"unknown error";
}

impl From<std::io::Error> for Status {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::OutOfMemory => Self::OUT_OF_MEMORY,
            _ => Self::OPERATING_SYSTEM,
        }
    }
}

pub fn require(condition: bool, otherwise: Status) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Checks an argument.
pub fn valid(condition: bool) -> Result {
    require(condition, Status::INVALID_VALUE)
}

/// Runs a call and gives its C result. A panic must not unwind into the caller.
pub fn code_of(call: impl FnOnce() -> Result) -> i32 {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)) {
        Ok(Ok(())) => 0,
        Ok(Err(status)) => status.0,
        Err(_) => Status::UNKNOWN.0,
    }
}
