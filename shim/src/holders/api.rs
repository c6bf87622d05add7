//! The functions of CPython's stable API by which we get to run, found without `dlsym`.
//!
//! Any of them that takes the GIL may end the calling thread during a shutdown, which unwinds.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

use crate::loader;

/// A `PyObject *`.
pub type Object = NonNull<()>;
pub type PendingCall = extern "C-unwind" fn(*mut c_void) -> c_int;

/// A `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: &'static c_char,
    pub function: extern "C-unwind" fn(usize, usize) -> Option<Object>,
    pub flags: c_int,
    pub documentation: usize,
}

macro_rules! api {
    ($($field:ident: $name:literal as $signature:ty,)*) => {
        /// The first four need no GIL. A result is a new reference, except that of `sys_attribute`.
        pub struct Api {
            $(pub $field: $signature,)*
        }

        impl Api {
            pub fn find() -> Option<Self> {
                loader::visit(|object| {
                    // SAFETY: these are the signatures of the stable API.
                    Some(unsafe {
                        Self { $($field: transmute::<usize, $signature>(object.function($name)?),)* }
                    })
                })
            }
        }
    };
}

api! {
    is_initialized: c"Py_IsInitialized" as extern "C" fn() -> c_int,
    add_pending_call: c"Py_AddPendingCall" as extern "C" fn(PendingCall, *mut c_void) -> c_int,
    attach: c"PyGILState_Ensure" as extern "C-unwind" fn() -> c_int,
    take_gil: c"PyEval_RestoreThread" as extern "C-unwind" fn(usize),
    give_gil: c"PyEval_SaveThread" as extern "C-unwind" fn() -> usize,
    detach: c"PyGILState_Release" as extern "C-unwind" fn(c_int),
    import: c"PyImport_ImportModule" as extern "C-unwind" fn(*const c_char) -> Option<Object>,
    import_plainly: c"PyImport_ImportModuleLevel"
        as extern "C-unwind" fn(*const c_char, usize, usize, usize, c_int) -> Option<Object>,
    call_method: c"PyObject_CallMethodObjArgs"
        as unsafe extern "C-unwind" fn(Object, Object, ...) -> Option<Object>,
    attribute: c"PyObject_GetAttrString"
        as extern "C-unwind" fn(Object, *const c_char) -> Option<Object>,
    sys_attribute: c"PySys_GetObject" as extern "C" fn(*const c_char) -> Option<Object>,
    string: c"PyUnicode_FromString" as extern "C" fn(*const c_char) -> Option<Object>,
    text: c"PyUnicode_AsUTF8AndSize" as extern "C" fn(Object, usize) -> *const c_char,
    boolean: c"PyBool_FromLong" as extern "C" fn(i64) -> Option<Object>,
    is_true: c"PyObject_IsTrue" as extern "C-unwind" fn(Object) -> c_int,
    function: c"PyCFunction_NewEx" as extern "C" fn(&'static Method, usize, usize) -> Option<Object>,
    release: c"Py_DecRef" as extern "C-unwind" fn(Option<Object>),
    disable_gc: c"PyGC_Disable" as extern "C" fn() -> c_int,
    enable_gc: c"PyGC_Enable" as extern "C" fn() -> c_int,
    clear_error: c"PyErr_Clear" as extern "C-unwind" fn(),
}

impl Api {
    /// For the main thread, which no shutdown ends.
    pub fn without_gil(&self, work: impl FnOnce()) {
        let thread = (self.give_gil)();
        work();
        (self.take_gil)(thread);
    }

    /// Calls `module.name(argument)`, and releases the argument. If it fails, an error is set.
    pub fn call(&self, module: Object, name: &CStr, argument: Option<Object>) -> bool {
        let name = argument.and_then(|_| (self.string)(name.as_ptr()));
        // SAFETY: the arguments are objects, and a null ends them.
        let result =
            name.and_then(|name| unsafe { (self.call_method)(module, name, argument, 0_usize) });
        for object in [result, name, argument] {
            (self.release)(object);
        }
        result.is_some()
    }

    /// A new reference to `sys.first.rest...`. It leaves no error set.
    pub fn within_sys(&self, first: &CStr, rest: &[&CStr]) -> Option<Object> {
        let mut object = (self.sys_attribute)(first.as_ptr())?;
        for (index, name) in rest.iter().enumerate() {
            let next = (self.attribute)(object, name.as_ptr());
            (self.clear_error)();
            (self.release)((index > 0).then_some(object));
            object = next?;
        }
        Some(object)
    }
}
