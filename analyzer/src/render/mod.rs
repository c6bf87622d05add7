//! Layouts of the report. They compute nothing.

pub mod ci;
pub mod engines;
pub mod gate;
pub mod html;
pub mod live;
pub mod plan;
pub mod prometheus;
pub mod table;
pub mod text;
pub mod top;
pub mod why;

use crate::report::place;
use crate::text::plain;
