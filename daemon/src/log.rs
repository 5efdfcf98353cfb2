//! Structured logs on standard error.

use anyhow::Context;
use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

#[derive(Args, Clone, Debug)]
pub struct LogOptions {
    /// A level, or a filter such as `info,kube=debug`
    #[arg(long, default_value = "info", global = true)]
    log_level: String,
    /// How log records are written
    #[arg(long, value_enum, default_value = "json", global = true)]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Json,
    Text,
}

impl LogOptions {
    /// Starts logging. Call it once, first.
    pub fn init(&self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(&self.log_level).context("--log-level is not valid")?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false);
        match self.log_format {
            Format::Json => logs.json().flatten_event(true).with_span_list(false).try_init(),
            Format::Text => logs.try_init(),
        }
        .map_err(anyhow::Error::from_boxed)
    }
}
