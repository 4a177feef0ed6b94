//! The HTTP proxy by which commands reach the hosts that are allowed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{hosts, relay};
use crate::config::{Grant, HostPattern};
use crate::os::proxy::users_proxy;
use crate::runlog::entry::SandboxRecord;
use crate::sandbox::activity::{Activities, Activity};
use crate::sandbox::advice::Advice;
use crate::sandbox::obstacle::{HostRefusal, Obstacle, RefusedHost};
use crate::sandbox::permissions::Permissions;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

pub(super) struct Proxy {
    pub permissions: Arc<Permissions>,
    pub activities: Arc<Activities>,
}

struct ProxyRequest {
    host: String,
    port: u16,
    /// This is `None` if the client wants a tunnel.
    plain: Option<PlainRequest>,
    /// What the client has sent after the head.
    body: Vec<u8>,
}

struct PlainRequest {
    method: String,
    path: String,
    version: u8,
    headers: Vec<u8>,
}

impl Proxy {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        relay::accept_all(listener, |client| self.clone().serve_connection(client)).await;
    }

    async fn serve_connection(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let request = match read_request(&mut client).await {
            Ok(request) => request,
            Err(error) => return answer(client, "400 Bad Request", &error.to_string()).await,
        };
        let ProxyRequest { host, port, .. } = &request;
        let activity = self.activities.behind(client.peer_addr()?.port());
        let obstacle = |cause| {
            Obstacle::Host(RefusedHost {
                host: host.clone(),
                port: *port,
                cause,
            })
        };
        activity.meets(obstacle(HostRefusal::Unanswered));
        let admitted = tokio::select! {
            admitted = hosts::admit(host, *port, &self.permissions, &activity) => admitted,
            // A yes that comes after this is kept for the next try.
            () = hang_up(&client) => return Ok(()),
        };
        activity.gets_past(&obstacle(HostRefusal::Unanswered));
        let addresses = match admitted {
            Ok(addresses) => addresses,
            Err(cause) => {
                return answer(
                    client,
                    "403 Forbidden",
                    &self.refuse(
                        RefusedHost {
                            host: host.clone(),
                            port: *port,
                            cause,
                        },
                        &activity,
                    ),
                )
                .await;
            }
        };
        match connect(&request, &addresses, &mut client).await {
            Ok(server) => relay::join(client, server).await,
            Err(error) => {
                answer(
                    client,
                    "502 Bad Gateway",
                    &format!("{host} cannot be reached: {error}."),
                )
                .await
            }
        }
    }

    /// Logs a refusal, has a hint given for it, and returns that hint.
    fn refuse(&self, refused: RefusedHost, activity: &Arc<Activity>) -> String {
        let (host, port) = (refused.host.clone(), refused.port);
        let is_liftable = matches!(
            refused.cause,
            HostRefusal::NotListed | HostRefusal::NotApproved(_)
        );
        let obstacle = Obstacle::Host(refused);
        let grant = is_liftable.then(|| Grant::Host { host: host.clone() });
        let advice = Advice::new(obstacle.to_string(), grant, &self.permissions.configured());
        let speaker = self.activities.speaking_for(activity);
        if speaker.meets(obstacle) {
            self.permissions.record(
                SandboxRecord::HostRefused {
                    host,
                    port,
                    config: advice.config(),
                },
                Some(&activity.origin),
            );
        }
        advice.text(false)
    }
}

/// Completes when a client that has sent all of its request has gone.
async fn hang_up(client: &TcpStream) {
    if let Ok(1..) = client.peek(&mut [0]).await {
        std::future::pending().await
    }
}

/// Connects to the server, or to the user's own proxy, and sends it the request.
async fn connect(
    request: &ProxyRequest,
    addresses: &[SocketAddr],
    client: &mut TcpStream,
) -> io::Result<TcpStream> {
    let ProxyRequest {
        host,
        port,
        plain,
        body,
    } = request;
    let scheme = if plain.is_some() { "http" } else { "https" };
    let upstream = users_proxy(scheme, host, |name| std::env::var(name).ok());
    let (mut server, login) = match &upstream {
        Some((variable, url)) => connect_upstream(url)
            .await
            .map_err(|error| io::Error::other(format!("the proxy in {variable}: {error}")))?,
        None => (TcpStream::connect(addresses).await?, String::new()),
    };
    let authority = if plain.is_some() && *port == 80 {
        host.clone()
    } else {
        format!("{host}:{port}")
    };
    let head = match plain {
        // The client's next request may be for another host, so this connection serves only one.
        Some(PlainRequest {
            method,
            path,
            version,
            headers,
        }) => {
            let target = if upstream.is_some() {
                &format!("http://{authority}{path}")
            } else {
                path
            };
            let start = format!(
                "{method} {target} HTTP/1.{version}\r\nHost: {authority}\r\nConnection: close\r\n{login}"
            );
            [start.as_bytes(), headers, b"\r\n"].concat()
        }
        // The other proxy's answer serves as ours.
        None if upstream.is_some() => {
            format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n").into()
        }
        None => {
            client
                .write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
                .await?;
            Vec::new()
        }
    };
    server.write_all(&[&head[..], body].concat()).await?;
    Ok(server)
}

/// Returns the connection, and the header with the login if the URL has one.
async fn connect_upstream(url: &str) -> io::Result<(TcpStream, String)> {
    let not_http = || io::Error::other("it is not an http:// proxy");
    let uri: http::Uri = url.parse().map_err(|_| not_http())?;
    let authority = uri
        .authority()
        .filter(|_| matches!(uri.scheme_str(), None | Some("http")))
        .ok_or_else(not_http)?;
    let header = authority
        .as_str()
        .rsplit_once('@')
        .map_or(String::new(), |(login, _)| {
            let encoded =
                base64::prelude::BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login)));
            format!("Proxy-Authorization: Basic {encoded}\r\n")
        });
    let address = (
        authority.host().trim_matches(['[', ']']),
        authority.port_u16().unwrap_or(80),
    );
    Ok((TcpStream::connect(address).await?, header))
}

async fn read_request(client: &mut TcpStream) -> io::Result<ProxyRequest> {
    let mut bytes = Vec::with_capacity(4096);
    while bytes.len() < MAX_HEAD_BYTES && client.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(length) = head.parse(&bytes).map_err(io::Error::other)? {
            return to_proxy_request(&head, &bytes[length..])
                .ok_or_else(|| io::Error::other("the request names no valid host"));
        }
    }
    Err(io::Error::other(
        "the request's head is cut short or too long",
    ))
}

fn to_proxy_request(head: &httparse::Request, body: &[u8]) -> Option<ProxyRequest> {
    const REPLACED: [&str; 4] = [
        "host",
        "connection",
        "proxy-connection",
        "proxy-authorization",
    ];
    let method = head.method?;
    let uri: http::Uri = head.path?.parse().ok()?;
    // Only a plain name may get into a message or the log.
    let Ok(HostPattern::Exactly(host)) = HostPattern::parse(uri.host()?) else {
        return None;
    };
    let mut plain = None;
    if method != "CONNECT" {
        let kept = head.headers.iter().filter(|header| {
            !REPLACED
                .iter()
                .any(|name| header.name.eq_ignore_ascii_case(name))
        });
        plain = Some(PlainRequest {
            method: method.into(),
            path: uri
                .path_and_query()
                .filter(|_| uri.scheme_str() == Some("http"))?
                .to_string(),
            version: head.version?,
            headers: kept
                .flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"].concat())
                .collect(),
        });
    }
    let port = uri
        .port_u16()
        .unwrap_or(if plain.is_some() { 80 } else { 443 });
    Some(ProxyRequest {
        host,
        port,
        plain,
        body: body.to_vec(),
    })
}

async fn answer(mut client: TcpStream, status: &str, text: &str) -> io::Result<()> {
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
        text.len() + 1
    );
    client.write_all(response.as_bytes()).await
}
