//! The simulator's own account of who holds what, for tests to compare with the tracer's.

use crate::args::Out;
use crate::card::Card;
use crate::machine::{Machine, Place, Tables};
use serde_json::{Value, json};

/// Writes as much of the JSON and its terminator as fits. Returns the length without terminator.
#[unsafe(no_mangle)]
extern "C" fn gputrace_sim_books(buffer: Out<u8>, room: usize) -> usize {
    // Opened afresh, since one test process may look at many machines in turn.
    let books = match Machine::from_environment() {
        Ok(Some(machine)) => render(&machine.swept()),
        Ok(None) => json!({"cards": [], "processes": []}),
        Err(error) => json!({"cards": [], "processes": [], "error": error}),
    };
    let text = books.to_string();
    for (at, byte) in text.bytes().chain([0]).take(room).enumerate() {
        let _ = buffer.set_at(at, byte);
    }
    text.len()
}

fn render(tables: &Tables) -> Value {
    let card = |card: Card| {
        json!({
            "index": card.0,
            "uuid": card.uuid_text(),
            "total_bytes": tables.capacity(card),
            "used_bytes": tables.used(card),
        })
    };
    let process = |slot| {
        let on_card = |card: Card| {
            let usage = tables.usage(slot, Place::Card(card));
            json!({
                "index": card.0,
                "allocated_bytes": usage.allocated,
                "managed_bytes": usage.managed,
                "cached_bytes": usage.cached,
                "context_bytes": usage.context,
            })
        };
        json!({
            "pid": tables.pid(slot),
            "alive": tables.is_alive(slot),
            "host_bytes": tables.usage(slot, Place::Host).allocated,
            "cards": tables.cards().map(on_card).collect::<Value>(),
        })
    };
    json!({
        "cards": tables.cards().map(card).collect::<Value>(),
        "processes": tables.slots().map(process).collect::<Value>(),
    })
}
