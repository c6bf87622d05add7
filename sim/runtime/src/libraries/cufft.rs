//! cuFFT. A plan is a number, and all that it keeps is its stream.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::args::{Handle, Pointer};
use crate::context::enter_context;
use crate::launch::launch_in;
use crate::status::{Result, Status};

const INVALID_PLAN: i32 = 1;
const EXEC_FAILED: i32 = 6;
const SETUP_FAILED: i32 = 7;

type Plan = i32;

library! {
    SETUP_FAILED;
    cufftCreate, cufftPlan1d, cufftPlan2d, cufftPlan3d, cufftPlanMany: fn(out: Pointer<Plan>) => {
        enter_context()?;
        let mut streams = streams();
        let plan = streams.last_key_value().map_or(1, |(last, _)| last + 1);
        streams.insert(plan, 0);
        out.set(plan)
    };
}

library! {
    INVALID_PLAN;
    cufftDestroy: fn(plan: Plan) => streams().remove(&plan).map(drop).ok_or(Status::INVALID_VALUE);
    cufftSetStream: fn(plan: Plan, stream: Handle)
        => streams().get_mut(&plan).map(|own| *own = stream).ok_or(Status::INVALID_VALUE);
    cufftSetAutoAllocation, cufftSetWorkArea: fn(plan: Plan) => stream_of(plan).map(drop);

    cufftGetSize: fn(plan: Plan, work: Pointer<usize>) => needs_no_work_area(plan, work);
    cufftMakePlan1d, cufftMakePlan2d: fn(plan: Plan, _, _, _, work: Pointer<usize>)
        => needs_no_work_area(plan, work);
    cufftMakePlan3d: fn(plan: Plan, _, _, _, _, work: Pointer<usize>)
        => needs_no_work_area(plan, work);
    cufftMakePlanMany, cufftMakePlanMany64:
        fn(plan: Plan, _, _, _, _, _, _, _, _, _, _, work: Pointer<usize>)
        => needs_no_work_area(plan, work);
    cufftXtMakePlanMany: fn(plan: Plan, _, _, _, _, _, _, _, _, _, _, _, work: Pointer<usize>)
        => needs_no_work_area(plan, work);
}

library! {
    EXEC_FAILED;
    cufftXtExec, cufftExecC2C, cufftExecR2C, cufftExecC2R, cufftExecZ2Z, cufftExecD2Z, cufftExecZ2D:
        fn(plan: Plan) => launch_in(stream_of(plan)?);
}

/// Only a process that has started the driver takes the lock, and its forks cannot use CUDA.
fn streams() -> MutexGuard<'static, BTreeMap<Plan, Handle>> {
    static STREAMS: Mutex<BTreeMap<Plan, Handle>> = Mutex::new(BTreeMap::new());
    STREAMS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stream_of(plan: Plan) -> Result<Handle> {
    streams().get(&plan).copied().ok_or(Status::INVALID_VALUE)
}

fn needs_no_work_area(plan: Plan, work: Pointer<usize>) -> Result {
    stream_of(plan).and_then(|_| work.set(0))
}
