//! What the process takes from the machine: the clock, memory, cores, files and the network, and where it sends metrics and logs.

pub mod body;
pub mod clock;
pub mod cpu;
pub mod faults;
pub mod files;
pub mod memory;
pub mod metrics;
pub mod net;
pub mod telemetry;
