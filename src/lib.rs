//! Towline's programs: their arguments, their output and their exit codes.

pub mod acpx;
pub mod acpxd;
mod consent;
mod console;
mod demo;
mod exit;
mod listening;
mod manual;
mod print;
mod prompt_input;
mod roles;
mod runtime;
pub mod spawn;
mod stage;
pub mod towline;
