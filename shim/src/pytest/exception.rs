//! What a test's call raised. pytest keeps that in `sys.last_value` until the next call begins, but
//! not the exceptions of its own `skip` and `xfail`.

use super::api::Api;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Raised {
    Failure,
    /// `unittest.SkipTest`, which pytest takes for a skip.
    Skip,
}

/// # Safety
/// The thread holds the GIL, as it does within `os.putenv`.
pub unsafe fn last_raised() -> Option<Raised> {
    let api = Api::find()?;
    let value = (api.sys_attribute)(c"last_value".as_ptr())?;
    let skip_class = api.global(c"unittest.case", c"SkipTest");
    let is_skip = skip_class.is_some_and(|class| (api.matches)(value, class) != 0);
    Some(if is_skip { Raised::Skip } else { Raised::Failure })
}
