//! The standard `OTEL_*` variables.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use ureq::Proxy;
use ureq::tls::{Certificate, PemItem, parse_pem};

use super::error::ExportError;
use crate::os::proxy::users_proxy;

const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Settings {
    pub(super) url: Uri,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Option<Duration>,
    pub(super) compresses: bool,
    pub(super) proxy: Option<Proxy>,
    /// With none, the authorities that this machine trusts are trusted.
    pub(super) authorities: Vec<Certificate<'static>>,
    pub(super) resource: BTreeMap<String, String>,
}

/// A variable that is set.
struct Setting {
    name: String,
    value: String,
}

impl Setting {
    /// The specification has the names of choices read without regard to case.
    fn is(&self, choice: &str) -> bool {
        self.value.eq_ignore_ascii_case(choice)
    }

    fn invalid(&self, problem: &'static str) -> ExportError {
        ExportError::Setting {
            name: self.name.clone(),
            problem,
        }
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, ExportError> {
        let decode = |text: &str| {
            percent_decode_str(text.trim())
                .decode_utf8_lossy()
                .into_owned()
        };
        let pair = |entry: &str| {
            entry
                .split_once('=')
                .map(|(key, value)| (decode(key), decode(value)))
                .ok_or_else(|| self.invalid("it must have the form key=value,key=value"))
        };
        let is_given = |entry: &&str| !entry.trim().is_empty();
        self.value.split(',').filter(is_given).map(pair).collect()
    }
}

impl Settings {
    /// `endpoint` comes from the command line, and beats the variables.
    pub fn read(
        endpoint: Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ExportError> {
        let named = |name: String| {
            let value = variable(&name)?.trim().to_owned();
            (!value.is_empty()).then_some(Setting { name, value })
        };
        let either = |suffix: &str| {
            named(format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
                .or_else(|| named(format!("OTEL_EXPORTER_OTLP_{suffix}")))
        };
        if let Some(protocol) = either("PROTOCOL").filter(|protocol| !protocol.is("http/protobuf"))
        {
            return Err(protocol.invalid("only http/protobuf is spoken"));
        }
        let endpoint = endpoint
            .map(|value| Setting {
                name: "--otlp".into(),
                value,
            })
            .or_else(|| either("ENDPOINT"));
        let compresses = match either("COMPRESSION") {
            Some(setting) if !setting.is("gzip") && !setting.is("none") => {
                return Err(setting.invalid("it must be gzip or none"));
            }
            setting => setting.is_some_and(|setting| setting.is("gzip")),
        };
        let invalid = "it must be a number of milliseconds";
        let parse = |setting: Setting| setting.value.parse().map_err(|_| setting.invalid(invalid));
        let timeout = either("TIMEOUT").map(parse).transpose()?;
        let mut resource = BTreeMap::from([("service.name".to_owned(), "wireward".to_owned())]);
        if let Some(attributes) = named("OTEL_RESOURCE_ATTRIBUTES".into()) {
            resource.extend(attributes.pairs()?);
        }
        resource.extend(
            named("OTEL_SERVICE_NAME".into()).map(|name| ("service.name".into(), name.value)),
        );
        let url = url_of(&endpoint.unwrap_or(Setting {
            name: String::new(),
            value: DEFAULT_ENDPOINT.into(),
        }))?;
        Ok(Self {
            proxy: proxy_for(&url, |name| Some(named(name.into())?.value))?,
            url,
            headers: either("HEADERS")
                .as_ref()
                .map(headers_of)
                .transpose()?
                .unwrap_or_default(),
            timeout: Some(timeout.map_or(DEFAULT_TIMEOUT, |millis: u32| {
                Duration::from_millis(millis.into())
            }))
            .filter(|timeout| !timeout.is_zero()),
            compresses,
            authorities: either("CERTIFICATE")
                .as_ref()
                .map(authorities_of)
                .transpose()?
                .unwrap_or_default(),
            resource,
        })
    }
}

fn url_of(endpoint: &Setting) -> Result<Uri, ExportError> {
    let is_whole = endpoint.name.contains("_TRACES_")
        || (endpoint.name == "--otlp" && endpoint.value.contains(TRACES_PATH));
    let text = if is_whole {
        endpoint.value.clone()
    } else {
        format!("{}{TRACES_PATH}", endpoint.value.trim_end_matches('/'))
    };
    let url = text
        .parse::<Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or_else(|| endpoint.invalid("it must be a URL that starts with http:// or https://"))
}

fn proxy_for(
    url: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, ExportError> {
    let found = users_proxy(
        url.scheme_str().unwrap_or_default(),
        url.host().unwrap_or_default(),
        variable,
    );
    let parse = |(name, value): (String, String)| {
        Proxy::new(&value).map_err(|_| Setting { name, value }.invalid("it must be a proxy's URL"))
    };
    found.map(parse).transpose()
}

fn headers_of(setting: &Setting) -> Result<HeaderMap, ExportError> {
    let header = |(name, value): (String, String)| {
        HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok())
            .ok_or_else(|| setting.invalid("a header has a character that HTTP does not allow"))
    };
    setting.pairs()?.into_iter().map(header).collect()
}

fn authorities_of(setting: &Setting) -> Result<Vec<Certificate<'static>>, ExportError> {
    let pem =
        std::fs::read(&setting.value).map_err(|_| setting.invalid("the file cannot be read"))?;
    let certificates: Vec<_> = parse_pem(&pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    if certificates.is_empty() {
        return Err(setting.invalid("the file holds no certificate in PEM"));
    }
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(flag: Option<&str>, variables: &[(&str, &str)]) -> Result<Settings, ExportError> {
        Settings::read(flag.map(str::to_owned), |name| {
            variables
                .iter()
                .find(|(suffix, _)| name == format!("OTEL_EXPORTER_OTLP_{suffix}"))
                .map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn each_scheme_has_its_own_proxy() {
        let variables = [
            ("HTTPS_PROXY", "http://secure:1"),
            ("http_proxy", "http://plain:1"),
            ("NO_PROXY", "a, .example.net"),
        ];
        let proxy = |url: &str, count: usize| {
            let variable = |name: &str| {
                Some(
                    variables[..count]
                        .iter()
                        .find(|(own, _)| *own == name)?
                        .1
                        .into(),
                )
            };
            let proxy = Settings::read(Some(url.into()), variable).unwrap().proxy;
            proxy
                .map(|proxy| proxy.host().to_owned())
                .unwrap_or_default()
        };
        assert_eq!(
            [
                proxy("http://example.org", 1),
                proxy("https://example.org", 1)
            ],
            ["", "secure"]
        );
        assert_eq!(proxy("http://example.org", 3), "plain");
        assert_eq!(
            [
                proxy("https://b.example.net", 3),
                proxy("http://[::1]:4318", 3)
            ],
            ["", ""]
        );
    }

    #[test]
    fn the_most_particular_endpoint_wins() {
        let both = [
            ("ENDPOINT", "http://a/base/"),
            ("TRACES_ENDPOINT", "http://b/own"),
        ];
        for (flag, variables, url) in [
            (
                None,
                &[("ENDPOINT", "")][..],
                "http://localhost:4318/v1/traces",
            ),
            (None, &both[..1], "http://a/base/v1/traces"),
            (None, &both, "http://b/own"),
            (Some("http://c"), &both, "http://c/v1/traces"),
            (Some("http://c/v1/traces"), &[], "http://c/v1/traces"),
        ] {
            assert_eq!(read(flag, variables).unwrap().url, url);
        }
        for wrong in [
            ("ENDPOINT", "a:4317"),
            ("PROTOCOL", "grpc"),
            ("HEADERS", "secret"),
            ("HEADERS", "a=secret%0A"),
            ("TIMEOUT", "1s"),
            ("COMPRESSION", "zstd"),
            ("CERTIFICATE", "/dev/null"),
        ] {
            let message = read(None, &[wrong]).err().unwrap().to_string();
            assert!(
                message.contains(wrong.0) && !message.contains("secret"),
                "{message}"
            );
        }
    }
}
