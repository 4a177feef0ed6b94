//! Why an export has failed. No message holds a header's value or a URL's password.

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExportError {
    #[error("{name} cannot be used: {problem}")]
    Setting { name: String, problem: &'static str },
    #[error("the collector cannot be reached: {0}")]
    Unreachable(String),
    #[error("the collector has answered {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("the collector has rejected {count} of the spans: {message}")]
    PartlyRejected { count: i64, message: String },
}
