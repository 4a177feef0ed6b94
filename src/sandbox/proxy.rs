//! The only ways out of the sandbox's network: an HTTP proxy for the listed hosts, and the listed ports.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use crate::config::HostPattern;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
/// Further connections wait, so that a command cannot use up the daemon's descriptors.
const MAX_CONNECTIONS: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RefusedHost {
    pub host: String,
    pub port: u16,
    pub cause: RefusalCause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RefusalCause {
    NotListed,
    DeniedByRule,
    LocalAddress,
}

impl RefusedHost {
    /// Names the limit, and the config line that would lift it.
    pub fn explanation(&self) -> String {
        let Self { host, port, cause } = self;
        match cause {
            RefusalCause::NotListed => format!(
                "The sandbox refused a connection to {host}. To allow it, the user can add `hosts = [\"{host}\"]` under [sandbox]."
            ),
            RefusalCause::DeniedByRule => {
                format!("The sandbox refused a connection to {host}, which a `host` rule denies.")
            }
            RefusalCause::LocalAddress => format!(
                "The sandbox refused a connection to {host}, which leads to this machine or to a link-local address. For \
                 a local service, the user can add `ports = [{port}]` under [sandbox]."
            ),
        }
    }
}

#[derive(Debug)]
pub(super) struct Proxy {
    pub allowed: Vec<HostPattern>,
    pub denied: Vec<HostPattern>,
    pub refusals: broadcast::Sender<RefusedHost>,
}

struct ProxyRequest {
    host: String,
    port: u16,
    is_tunnel: bool,
    /// What the server is sent first.
    first_bytes: Vec<u8>,
}

impl Proxy {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        accept_all(listener, |client| self.clone().serve_connection(client)).await;
    }

    async fn serve_connection(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let request = match read_request(&mut client).await {
            Ok(request) => request,
            Err(error) => return answer(client, "400 Bad Request", &error.to_string()).await,
        };
        let addresses = match self.addresses_of(&request.host, request.port).await {
            Ok(addresses) => addresses,
            Err(cause) => {
                let refused = RefusedHost {
                    host: request.host,
                    port: request.port,
                    cause,
                };
                let explanation = refused.explanation();
                // There may be nobody who listens.
                _ = self.refusals.send(refused);
                return answer(client, "403 Forbidden", &explanation).await;
            }
        };
        let Ok(mut server) = TcpStream::connect(&addresses[..]).await else {
            return answer(
                client,
                "502 Bad Gateway",
                &format!("{} cannot be reached.", request.host),
            )
            .await;
        };
        if request.is_tunnel {
            client
                .write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
                .await?;
        }
        server.write_all(&request.first_bytes).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    /// A host that is not allowed is not even looked up, because a name can carry data too.
    async fn addresses_of(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, RefusalCause> {
        if self.denied.iter().any(|pattern| pattern.matches(host)) {
            return Err(RefusalCause::DeniedByRule);
        }
        if !self.allowed.iter().any(|pattern| pattern.matches(host)) {
            return Err(RefusalCause::NotListed);
        }
        let bare_host = host.trim_matches(['[', ']']);
        let addresses: Vec<_> = lookup_host((bare_host, port))
            .await
            .into_iter()
            .flatten()
            .collect();
        let is_plainly_local =
            bare_host.parse::<IpAddr>().is_ok() || host.rsplit('.').next() == Some("localhost");
        let is_meant =
            is_plainly_local && self.allowed.contains(&HostPattern::Exactly(host.into()));
        if !is_meant && addresses.iter().any(|address| is_local(address.ip())) {
            return Err(RefusalCause::LocalAddress);
        }
        Ok(addresses)
    }
}

/// Clouds serve a machine's credentials on a link-local address.
fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_loopback() || address.is_unspecified() || address.is_link_local()
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unspecified() || address.is_unicast_link_local()
        }
    }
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
    let method = head.method?;
    let uri: http::Uri = head.path?.parse().ok()?;
    // Only a plain name may get into a message or the log.
    let Ok(HostPattern::Exactly(host)) = HostPattern::parse(uri.host()?) else {
        return None;
    };
    let is_tunnel = method == "CONNECT";
    let port = uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
    let mut first_bytes = Vec::new();
    if !is_tunnel {
        let target = uri
            .path_and_query()
            .filter(|_| uri.scheme_str() == Some("http"))?;
        // The client's next request may be for another host, so this connection serves only one.
        first_bytes.extend(
            format!(
                "{method} {target} HTTP/1.{}\r\nHost: {host}:{port}\r\nConnection: close\r\n",
                head.version?
            )
            .replacen(":80\r\n", "\r\n", 1)
            .bytes(),
        );
        let is_replaced = |name: &str| {
            [
                "host",
                "connection",
                "proxy-connection",
                "proxy-authorization",
            ]
            .iter()
            .any(|replaced| name.eq_ignore_ascii_case(replaced))
        };
        for header in head
            .headers
            .iter()
            .filter(|header| !is_replaced(header.name))
        {
            first_bytes.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        first_bytes.extend(b"\r\n");
    }
    first_bytes.extend(body);
    Some(ProxyRequest {
        host,
        port,
        is_tunnel,
        first_bytes,
    })
}

async fn answer(mut client: TcpStream, status: &str, text: &str) -> io::Result<()> {
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
        text.len() + 1
    );
    client.write_all(response.as_bytes()).await
}

/// Connects each client to the same port of this machine's own loopback.
pub(super) async fn forward_port(listener: TcpListener, port: u16) {
    let addresses: [SocketAddr; 2] = [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
    ];
    accept_all(listener, |mut client| async move {
        let mut server = TcpStream::connect(&addresses[..]).await?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    })
    .await;
}

/// An error ends only its own connection, which is how the client learns of it.
async fn accept_all<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => _ = connections.spawn(serve(client)),
                // We are most likely out of descriptors, which come back as connections end.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is connected to here, and only addresses are looked up.
    #[tokio::test]
    async fn a_wildcard_never_opens_this_machine() {
        let patterns = |texts: &[&str]| {
            texts
                .iter()
                .map(|text| HostPattern::parse(text).unwrap())
                .collect()
        };
        let proxy = Proxy {
            allowed: patterns(&["*", "127.0.0.2"]),
            denied: patterns(&["127.0.0.3"]),
            refusals: broadcast::channel(1).0,
        };
        for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert_eq!(
                proxy.addresses_of(host, 1).await,
                Err(RefusalCause::LocalAddress)
            );
        }
        assert_eq!(
            proxy.addresses_of("127.0.0.3", 1).await,
            Err(RefusalCause::DeniedByRule)
        );
        assert_eq!(proxy.addresses_of("127.0.0.2", 1).await.unwrap().len(), 1);
    }
}
