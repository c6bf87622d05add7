//! The few functions of CPython's stable API that we call, found without `dlsym`.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;

use crate::loader;

/// A borrowed `PyObject *`.
pub type Object = std::ptr::NonNull<()>;

/// Each of these lends its result, and sets no error for a name that is missing. All but
/// `is_initialized` need the GIL.
pub struct Api {
    pub sys_attribute: extern "C" fn(*const c_char) -> Option<Object>,
    pub matches: extern "C" fn(Object, Object) -> c_int,
    pub interpreter: extern "C" fn() -> usize,
    pub is_initialized: extern "C" fn() -> c_int,
    item: extern "C" fn(Object, *const c_char) -> Option<Object>,
    module_dict: extern "C" fn(Object) -> Option<Object>,
    clear_error: extern "C" fn(),
}

impl Api {
    #[allow(clippy::missing_transmute_annotations)]
    pub fn find() -> Option<Self> {
        loader::visit(|object| {
            // SAFETY: the fields have the signatures of the stable API.
            Some(unsafe {
                Self {
                    sys_attribute: transmute(object.function(c"PySys_GetObject")?),
                    matches: transmute(object.function(c"PyErr_GivenExceptionMatches")?),
                    interpreter: transmute(object.function(c"PyInterpreterState_Get")?),
                    is_initialized: transmute(object.function(c"Py_IsInitialized")?),
                    item: transmute(object.function(c"PyDict_GetItemString")?),
                    module_dict: transmute(object.function(c"PyModule_GetDict")?),
                    clear_error: transmute(object.function(c"PyErr_Clear")?),
                }
            })
        })
    }

    /// A global of a module that the program has imported. It imports nothing.
    pub fn global(&self, module: &CStr, name: &CStr) -> Option<Object> {
        let item = |dict, name: &CStr| (self.item)(dict, name.as_ptr());
        let module = item((self.sys_attribute)(c"modules".as_ptr())?, module)?;
        // `sys.modules` may hold something that is no module, and then this sets an error.
        let Some(names) = (self.module_dict)(module) else {
            (self.clear_error)();
            return None;
        };
        item(names, name)
    }
}
