//! Where the program makes each `torch.cuda.MemPool`. Such a pool keeps its emptied segments from the
//! card for as long as it lives. The constructor's name changes with its parameters, so a release
//! of PyTorch that has another is simply not heard of.

use crate::loader::Next;
use crate::marks::compose;
use crate::process::Process;

static MAKE: Next = Next::new(
    c"_ZN2at4cuda7MemPoolC1ESt10shared_ptrIN3c104cuda20CUDACachingAllocator13CUDAAllocatorEEbbb",
);
static DESTROY: Next = Next::new(c"_ZN2at4cuda7MemPoolD1Ev");

export_preceded!(make = "_ZN2at4cuda7MemPoolC1ESt10shared_ptrIN3c104cuda20CUDACachingAllocator13CUDAAllocatorEEbbb" => before_make);
export_preceded!(destroy = "_ZN2at4cuda7MemPoolD1Ev" => before_destroy);

extern "C" fn before_make(pool: u64) -> usize {
    compose(|recorder| {
        let stack = recorder.origin().stack.0;
        format!(r#"{{"mark":"private_pool","pool":{pool},"stack":{stack}}}"#)
    });
    MAKE.permanent()
}

extern "C" fn before_destroy(pool: u64) -> usize {
    // A forked child destroys its copy of the pool, and needs no log for that.
    if Process::existing().and_then(Process::existing_writer).is_some() {
        compose(|_| format!(r#"{{"mark":"private_pool_end","pool":{pool}}}"#));
    }
    DESTROY.permanent()
}
