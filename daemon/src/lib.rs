//! What every daemon repeats: logs, health and metrics endpoints, shutdown.
