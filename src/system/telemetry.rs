//! Logs and traces. Both name calls by id, and carry none of their data.

use std::{
    collections::HashMap,
    env,
    io::{self, IsTerminal},
};

use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use rustix::fs::FileType;
use tracing::Span;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{
    EnvFilter, Layer, filter::filter_fn, fmt::writer::BoxMakeWriter, layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::metrics;

/// The target of spans.
pub const TRACES: &str = "traces";
/// The target of the one line for each event of a call.
pub const CALLS: &str = "calls";

/// How many of a server's lines wait for standard error to be read. Further ones are dropped and counted.
const WAITING_LINES: usize = 8192;

/// A guard that sends the last spans and lines when it is dropped.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    _lines: Option<WorkerGuard>,
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = self.traces.take() {
            provider.shutdown().ok();
        }
    }
}

/// Why logs or traces could not be started.
#[derive(Debug, thiserror::Error)]
pub enum TelemetryError {
    #[error("TILLKEEPER_LOG_FORMAT is `text` or `json`")]
    UnknownLogFormat,
    #[error("cannot export traces: {0}")]
    Exporter(opentelemetry_otlp::ExporterBuildError),
}

#[derive(Clone, Copy)]
enum LogFormat {
    Text,
    Json,
}

/// Starts logging to standard error. A server never waits for that, and also exports traces, if an OTLP endpoint is set.
pub fn start(is_server: bool) -> Result<Telemetry, TelemetryError> {
    let format = log_format()?;
    let usual = if is_server {
        match format {
            LogFormat::Json => "error,tillkeeper=info,calls=info",
            LogFormat::Text => "error,tillkeeper=info",
        }
    } else {
        "error,tillkeeper=warn"
    };
    let filter = EnvFilter::new(format!(
        "{},{TRACES}=off",
        env::var("TILLKEEPER_LOG").unwrap_or(usual.into())
    ));
    let mut writer = BoxMakeWriter::new(io::stderr);
    let mut guard = None;
    // A file has no reader to wait for, and written directly it keeps the last lines before a crash.
    let is_file = rustix::fs::fstat(io::stderr())
        .is_ok_and(|about| FileType::from_raw_mode(about.st_mode).is_file());
    if is_server && !is_file {
        let (queue, flusher) = NonBlockingBuilder::default()
            .lossy(true)
            .buffered_lines_limit(WAITING_LINES)
            .finish(io::stderr());
        metrics::count_dropped_lines_by(queue.error_counter());
        writer = BoxMakeWriter::new(queue);
        guard = Some(flusher);
        // The usual hook writes to standard error itself.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
    };

    let provider = if is_server && has_otlp_endpoint() {
        Some(provider().map_err(TelemetryError::Exporter)?)
    } else {
        None
    };
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("tillkeeper"))
            .with_location(false)
            .with_threads(false);
        layer.with_filter(filter_fn(|about| about.target() == TRACES))
    });
    tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .with(spans)
        .init();
    Ok(Telemetry {
        traces: provider,
        _lines: guard,
    })
}

fn log_format() -> Result<LogFormat, TelemetryError> {
    match env::var("TILLKEEPER_LOG_FORMAT").as_deref() {
        Ok("json") => Ok(LogFormat::Json),
        Ok("text" | "") | Err(_) => Ok(LogFormat::Text),
        Ok(_) => Err(TelemetryError::UnknownLogFormat),
    }
}

fn has_otlp_endpoint() -> bool {
    env::var_os("OTEL_EXPORTER_OTLP_ENDPOINT").is_some()
        || env::var_os("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").is_some()
}

fn provider() -> Result<SdkTracerProvider, opentelemetry_otlp::ExporterBuildError> {
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()?;
    let resource = Resource::builder()
        .with_service_name(env::var("OTEL_SERVICE_NAME").unwrap_or("tillkeeper".into()))
        .build();
    Ok(SdkTracerProvider::builder()
        .with_resource(resource)
        .with_batch_exporter(exporter)
        .build())
}

/// A call's span, inside the agent's trace if it names one.
pub fn call_span(agent: &str, traceparent: Option<&str>) -> Span {
    let span = tracing::info_span!(target: TRACES, "call", otel.kind = "server", agent, call = tracing::field::Empty, tool = tracing::field::Empty);
    if let Some(parent) = traceparent
        && !span.is_disabled()
    {
        let headers = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
        let context = TraceContextPropagator::new().extract(&headers);
        span.set_parent(context).ok();
    }
    span
}
