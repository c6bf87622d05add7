//! Tensors that a failed call left behind, as far as stacks alone show. An exception's traceback
//! keeps the variables of each function that the exception has left.

use crate::ledger::{Call, Ledger, Library, Purpose, RawFrame, StackRef, is_users_python};

type Line<'a> = (&'a str, &'a str, u32);

/// The user's lines, outermost first. A gradient's are those of its forward pass.
fn lines(ledger: &Ledger, stack: StackRef) -> Vec<Line<'_>> {
    let frames = ledger.stacks.frames_of(ledger.stacks[stack].forward.unwrap_or(stack)).rev();
    let lines = frames.filter_map(|frame| match frame {
        RawFrame::Python { file, function, line } => Some((&**file, &**function, *line)),
        _ => None,
    });
    lines.filter(|(file, ..)| is_users_python(file)).collect()
}

/// Whether `tensor`, which lived at the `earlier` failure, was made in a function that that failure's
/// exception had left by the time of the `later` one.
pub(super) fn has_left(ledger: &Ledger, tensor: StackRef, earlier: &Call, later: &Call) -> bool {
    let is_backward = |call: &Call| ledger.stacks[call.stack].purpose == Purpose::Gradients;
    let is_one_thread =
        earlier.thread == later.thread || is_backward(earlier) || is_backward(later);
    if !is_one_thread || ledger.stacks[tensor].library != Some(Library::PyTorch) {
        return false;
    }
    let [made, failed, now] = [tensor, earlier.stack, later.stack].map(|it| lines(ledger, it));
    // Where the two paths are the same, nothing shows where the exception was caught.
    let Some(fork) = failed.iter().zip(&now).position(|(one, other)| one != other) else {
        return false;
    };
    let is_same_function = |one: &Line, other: &Line| (one.0, one.1) == (other.0, other.1);
    // A module's variables, and a notebook cell's, outlive any traceback.
    let is_running = is_same_function(&failed[fork], &now[fork]) || failed[fork].1 == "<module>";
    let (outside, left) = failed.split_at(fork + usize::from(is_running));
    match (made.strip_prefix(outside), left.first()) {
        (Some([inside, ..]), Some(left)) => is_same_function(inside, left),
        // The user's line called a library, which keeps its parameters and state in any case.
        (Some([]), None) => ledger.stacks[tensor].purpose == Purpose::Activations,
        _ => false,
    }
}
