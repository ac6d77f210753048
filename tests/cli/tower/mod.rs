//! The tower, on SQLite; or on PostgreSQL if `TOWLINE_TEST_POSTGRES` names the folder of its programs.

mod access;
mod agents;
mod cluster;
mod database;
mod faults;
mod local;
mod remote;
mod terminals;
mod viewers;
mod wire;
