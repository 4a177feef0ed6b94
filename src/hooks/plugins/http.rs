//! A plugin's HTTP requests. Extism's own host function would follow a redirect to any host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use extism::{CurrentPlugin, EXTISM_ENV_MODULE, Function, PTR, UserData, Val, ValType};
use serde::Deserialize;
use ureq::Body;
use ureq::http::header::LOCATION;
use ureq::http::{Request, Response};
use url::Url;

const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: u64 = 50 << 20;

#[derive(Deserialize)]
struct PluginRequest {
    url: String,
    method: Option<String>,
    #[serde(default, alias = "header")]
    headers: BTreeMap<String, String>,
}

/// Returns the functions that stand in for Extism's `http_request` and `http_status_code`.
pub(super) fn host_functions(allowed_hosts: Vec<String>) -> [Function; 2] {
    let last_status = Arc::new(AtomicU16::new(0));
    let status = last_status.clone();
    let request = Function::new(
        "http_request",
        [PTR, PTR],
        [PTR],
        UserData::new(()),
        move |plugin, arguments, results, _| {
            status.store(0, Ordering::Relaxed);
            let request = serde_json::from_slice(&take_bytes(plugin, &arguments[0])?)?;
            let body = take_bytes(plugin, &arguments[1])?;
            let deadline = plugin.time_remaining().map(|left| Instant::now() + left);
            let mut response = fetch(request, body, &allowed_hosts, deadline)?;
            status.store(response.status().as_u16(), Ordering::Relaxed);
            let body = response.body_mut().with_config().limit(MAX_BODY_BYTES);
            let content = body.read_to_vec()?;
            plugin.memory_set_val(&mut results[0], content)
        },
    );
    let status_code = Function::new(
        "http_status_code",
        [],
        [ValType::I32],
        UserData::new(()),
        move |_, _, results, _| {
            results[0] = Val::I32(last_status.load(Ordering::Relaxed).into());
            Ok(())
        },
    );
    [request, status_code].map(|function| function.with_namespace(EXTISM_ENV_MODULE))
}

/// Copies a block of the plugin's memory, and frees it. An offset of zero stands for no bytes.
fn take_bytes(plugin: &mut CurrentPlugin, offset: &Val) -> anyhow::Result<Vec<u8>> {
    if offset.i64() == Some(0) {
        return Ok(Vec::new());
    }
    let block = plugin
        .memory_from_val(offset)
        .context("`http_request` was given an invalid offset")?;
    let bytes = plugin.memory_bytes(block)?.to_vec();
    plugin.memory_free(block)?;
    Ok(bytes)
}

fn fetch(
    mut request: PluginRequest,
    mut body: Vec<u8>,
    allowed_hosts: &[String],
    deadline: Option<Instant>,
) -> anyhow::Result<Response<Body>> {
    let mut url = Url::parse(&request.url)?;
    let mut method = request.method.as_deref().unwrap_or("GET").to_uppercase();
    for _ in 0..=MAX_REDIRECTS {
        ensure!(
            is_allowed(&url, allowed_hosts),
            "HTTP request to {url} is not allowed"
        );
        let time_left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(time_left)
            .build()
            .into();
        let mut builder = Request::builder().method(method.as_str()).uri(url.as_str());
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let response = if body.is_empty() {
            agent.run(builder.body(())?)?
        } else {
            agent.run(builder.body(body.as_slice())?)?
        };
        let location = response
            .headers()
            .get(LOCATION)
            .filter(|_| response.status().is_redirection());
        let Some(location) = location else {
            return Ok(response);
        };
        url = url.join(location.to_str()?)?;
        request.headers.retain(|name, _| {
            !matches!(
                name.to_lowercase().as_str(),
                "authorization" | "cookie" | "host" | "content-length"
            )
        });
        // Only these two codes ask for the same request again.
        if !matches!(response.status().as_u16(), 307 | 308) {
            method = "GET".into();
            body.clear();
        }
    }
    bail!(
        "HTTP request to {} is redirected more than {MAX_REDIRECTS} times",
        request.url
    )
}

fn is_allowed(url: &Url, allowed_hosts: &[String]) -> bool {
    let host = url.host_str().unwrap_or_default();
    allowed_hosts.iter().any(|allowed| {
        allowed == host || glob::Pattern::new(allowed).is_ok_and(|pattern| pattern.matches(host))
    })
}
