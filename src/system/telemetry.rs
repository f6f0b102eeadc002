//! Logs and traces. Both name calls by id, and carry none of their data.

use std::{
    collections::HashMap,
    env,
    io::{self, IsTerminal},
};

use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{
    EnvFilter, Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt,
};

/// The target of spans.
pub const TRACES: &str = "traces";
/// The target of the one line for each event of a call.
pub const CALLS: &str = "calls";

/// A guard for the trace exporter, which sends the last spans when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = self.0.take() {
            provider.shutdown().ok();
        }
    }
}

/// Starts logging to standard error. A server also exports traces, if an OTLP endpoint is set.
pub fn start(is_server: bool) -> Result<Telemetry, String> {
    let is_json = match env::var("TILLKEEPER_LOG_FORMAT").as_deref() {
        Ok("json") => true,
        Ok("text" | "") | Err(_) => false,
        Ok(_) => return Err("TILLKEEPER_LOG_FORMAT is `text` or `json`".into()),
    };
    let usual = match (is_server, is_json) {
        (true, true) => "error,tillkeeper=info,calls=info",
        (true, false) => "error,tillkeeper=info",
        (false, _) => "error,tillkeeper=warn",
    };
    let filter = EnvFilter::new(format!(
        "{},{TRACES}=off",
        env::var("TILLKEEPER_LOG").unwrap_or(usual.into())
    ));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if is_json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(io::stderr().is_terminal()).boxed()
    };

    let is_wanted = [
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    ]
    .iter()
    .any(|name| env::var_os(name).is_some());
    let provider = if is_server && is_wanted {
        Some(provider().map_err(|error| format!("cannot export traces: {error}"))?)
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
    Ok(Telemetry(provider))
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
