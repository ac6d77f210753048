//! Towline's programs: their arguments, their output and their exit codes.

pub mod acpx;
mod console;
mod demo;
mod print;
mod runtime;
pub mod spawn;
