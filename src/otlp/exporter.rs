//! Sending spans in batches, with the retries that OTLP asks for.

use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::write::GzEncoder;
use prost::Message;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::error::ExportError;
use super::messages::{
    ErrorResponse, ExportRequest, ExportResponse, KeyValue, Resource, ResourceSpans, Scope,
    ScopeSpans, Span,
};
use super::settings::Settings;
use crate::text::{clip, one_line};

const MAX_BATCH_SPANS: usize = 512;
const MAX_BATCH_BYTES: usize = 2 << 20;
const MAX_RESPONSE_BYTES: u64 = 4 << 20;
const RETRIED_STATUSES: [u16; 4] = [429, 502, 503, 504];
const MAX_RETRIES: u32 = 4;
const FIRST_DELAY: Duration = Duration::from_millis(500);
/// A collector that asks for a longer wait than this is given up.
const MAX_DELAY: Duration = Duration::from_secs(60);

pub(crate) struct Exporter {
    settings: Settings,
    agent: ureq::Agent,
    batch: Vec<Span>,
    batch_bytes: usize,
    sent_count: usize,
    rejected_count: i64,
    /// What the collector said when it first rejected spans.
    rejection: Option<String>,
}

enum Attempt {
    Accepted,
    /// The collector may have said how long to wait.
    TryAgain(ExportError, Option<Duration>),
}

impl Exporter {
    pub fn new(settings: Settings) -> Self {
        let mut tls = TlsConfig::builder();
        let mut authorities = settings.authorities.clone();
        if authorities.is_empty() && settings.url.scheme_str() == Some("https") {
            let of_machine = rustls_native_certs::load_native_certs().certs;
            authorities.extend(
                of_machine
                    .iter()
                    .map(|own| Certificate::from_der(own).to_owned()),
            );
        }
        // A machine with no authorities of its own gets the list that is built in.
        if !authorities.is_empty() {
            tls = tls.root_certs(RootCerts::new_with_certs(&authorities));
        }
        let config = ureq::Agent::config_builder()
            .timeout_global(settings.timeout)
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(settings.proxy.clone())
            .tls_config(tls.build())
            .user_agent(concat!("wireward/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: config.build().into(),
            settings,
            batch: Vec::new(),
            batch_bytes: 0,
            sent_count: 0,
            rejected_count: 0,
            rejection: None,
        }
    }

    pub fn add(&mut self, spans: Vec<Span>) -> Result<(), ExportError> {
        for span in spans {
            self.batch_bytes += span.encoded_len();
            self.batch.push(span);
            if self.batch.len() == MAX_BATCH_SPANS || self.batch_bytes >= MAX_BATCH_BYTES {
                self.send_batch()?;
            }
        }
        Ok(())
    }

    /// Returns how many spans were sent in all.
    pub fn finish(mut self) -> Result<usize, ExportError> {
        if !self.batch.is_empty() {
            self.send_batch()?;
        }
        match self.rejection {
            Some(message) => Err(ExportError::PartlyRejected {
                count: self.rejected_count,
                message,
            }),
            None => Ok(self.sent_count),
        }
    }

    fn send_batch(&mut self) -> Result<(), ExportError> {
        self.sent_count += self.batch.len();
        let body = self
            .take_body()
            .map_err(|error| ExportError::Unreachable(error.to_string()))?;
        let mut retries = 0;
        while let Attempt::TryAgain(error, asked_for) = self.post(&body)? {
            let delay = asked_for.unwrap_or_else(|| {
                (FIRST_DELAY * 2u32.pow(retries)).mul_f64(0.75 + fastrand::f64() / 2.0)
            });
            if retries == MAX_RETRIES || delay > MAX_DELAY {
                return Err(error);
            }
            tracing::warn!("{error}; trying again in {:.1} s", delay.as_secs_f64());
            std::thread::sleep(delay);
            retries += 1;
        }
        Ok(())
    }

    fn take_body(&mut self) -> std::io::Result<Vec<u8>> {
        self.batch_bytes = 0;
        let scope = Scope {
            name: "wireward".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let scope_spans = vec![ScopeSpans {
            scope: Some(scope),
            spans: std::mem::take(&mut self.batch),
            schema_url: "https://opentelemetry.io/schemas/1.41.0".into(),
        }];
        let pairs = self.settings.resource.iter();
        let attributes = pairs.map(|(key, text)| KeyValue::text(key, text)).collect();
        let body = ExportRequest {
            resource_spans: vec![ResourceSpans {
                resource: Some(Resource { attributes }),
                scope_spans,
            }],
        }
        .encode_to_vec();
        if !self.settings.compresses {
            return Ok(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&body)?;
        encoder.finish()
    }

    fn post(&mut self, body: &[u8]) -> Result<Attempt, ExportError> {
        let mut request = self
            .agent
            .post(&self.settings.url)
            .content_type("application/x-protobuf");
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }
        if self.settings.compresses {
            request = request.header("Content-Encoding", "gzip");
        }
        let mut response = match request.send(body) {
            Ok(response) => response,
            Err(error) => {
                return Ok(Attempt::TryAgain(
                    ExportError::Unreachable(error.to_string()),
                    None,
                ));
            }
        };
        // The status has said what counts, so a body that cannot be read is taken for an empty one.
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES);
        let answer = body.read_to_vec().unwrap_or_default();
        if response.status().is_success() {
            self.note_rejections(&answer);
            return Ok(Attempt::Accepted);
        }
        let status = response.status().as_u16();
        let message = ErrorResponse::decode(&answer[..]).map_or_else(
            |_| String::from_utf8_lossy(&answer).into_owned(),
            |error| error.message,
        );
        let error = ExportError::Refused {
            status,
            message: one_line(&clip(&message, 300)),
        };
        if !RETRIED_STATUSES.contains(&status) {
            return Err(error);
        }
        let retry_after = response
            .headers()
            .get(http::header::RETRY_AFTER)
            .and_then(|value| delay_in(value.to_str().ok()?));
        Ok(Attempt::TryAgain(error, retry_after))
    }

    /// The collector has kept the rest of the batch, and the later batches may be fine.
    fn note_rejections(&mut self, answer: &[u8]) {
        let response = ExportResponse::decode(answer).unwrap_or_default();
        let partial = response.partial_success.unwrap_or_default();
        let message = one_line(&clip(&partial.error_message, 300));
        if partial.rejected_spans > 0 {
            self.rejected_count = self.rejected_count.saturating_add(partial.rejected_spans);
            self.rejection.get_or_insert(message);
        } else if !message.is_empty() {
            tracing::warn!("the collector warns: {message}");
        }
    }
}

/// `Retry-After` holds seconds or a date.
fn delay_in(header: &str) -> Option<Duration> {
    match header.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => Some(
            httpdate::parse_http_date(header)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        ),
    }
}
