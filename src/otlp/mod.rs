//! A run log as OpenTelemetry traces, sent as protobuf over HTTP.
//!
//! The spans follow version 1.41.0 of the conventions for generative AI.

mod error;
mod exporter;
mod messages;
mod settings;
mod spans;

pub(crate) use exporter::Exporter;
pub(crate) use settings::Settings;
pub(crate) use spans::SpanBuilder;
