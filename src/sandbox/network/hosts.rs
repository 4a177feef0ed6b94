//! Whether a command may connect to a host. The policy decides, or else a person, while the connection waits.

use std::net::{IpAddr, SocketAddr};

use tokio::net::lookup_host;

use super::addresses;
use crate::config::{Grant, HostPattern};
use crate::policy::HostVerdict;
use crate::sandbox::activity::Activity;
use crate::sandbox::obstacle::HostRefusal;
use crate::sandbox::permissions::Permissions;

/// A yes that holds once may go to another command that has waited for the same host, and this one then asks anew.
const MAX_QUESTIONS: usize = 3;

/// Returns the addresses to connect to. A host that is not allowed is not even looked up, as a name can carry data too.
pub(super) async fn admit(
    host: &str,
    port: u16,
    permissions: &Permissions,
    activity: &Activity,
) -> Result<Vec<SocketAddr>, HostRefusal> {
    let bare_host = host.trim_matches(['[', ']']);
    let given = bare_host.parse::<IpAddr>().ok();
    let own = std::sync::LazyLock::new(addresses::of_this_machine);
    let is_local =
        |address: IpAddr| addresses::is_local(address) || own.contains(&address.to_canonical());
    // A person may say yes to this machine's address on the network, but `*` does not stand for it.
    let is_allowed = |host| {
        matches!(
            permissions.configured().policy.host(host, &[]),
            HostVerdict::Allowed(_)
        )
    };
    let is_opened_unseen = given.is_some_and(is_local) && is_allowed("*") && is_allowed(host);
    let is_plainly_local = given.is_some_and(addresses::is_local)
        || is_opened_unseen
        || host.rsplit('.').next() == Some("localhost");
    if is_plainly_local
        && !permissions
            .configured()
            .settings
            .hosts
            .contains(&HostPattern::Exactly(host.into()))
    {
        return Err(HostRefusal::LocalAddress);
    }
    get_leave(host, permissions, activity).await?;
    // Behind a proxy of the user's own, a name may have no address here.
    let found = Vec::from_iter(lookup_host((bare_host, port)).await.into_iter().flatten());
    if given.is_none() && !is_plainly_local && found.iter().any(|address| is_local(address.ip())) {
        return Err(HostRefusal::LocalAddress);
    }
    Ok(found)
}

async fn get_leave(
    host: &str,
    permissions: &Permissions,
    activity: &Activity,
) -> Result<(), HostRefusal> {
    let grant = Grant::Host { host: host.into() };
    for questions_left in (0..=MAX_QUESTIONS).rev() {
        let policy = permissions.configured().policy.clone();
        let mut grants = permissions.grants.lasting();
        grants.retain(|grant| policy.honours(grant));
        match policy.host(host, &grants) {
            HostVerdict::Allowed(_) => return Ok(()),
            HostVerdict::Denied(_) => return Err(HostRefusal::DeniedByRule),
            HostVerdict::Unlisted
            | HostVerdict::Asked {
                is_listed: false, ..
            } if !permissions.asks() => return Err(HostRefusal::NotListed),
            _ if permissions.is_granted_to(activity, &grant) => return Ok(()),
            _ if !permissions.has_person() || questions_left == 0 => break,
            _ => permissions
                .ask(&grant, &activity.origin)
                .await
                .map_err(HostRefusal::NotApproved)?,
        }
    }
    Err(HostRefusal::NotApproved(String::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is connected to here, and only addresses are looked up.
    #[tokio::test]
    async fn a_wildcard_never_opens_this_machine() {
        let folder = tempfile::tempdir().unwrap();
        let text = "sandbox = { mode = 'on', hosts = ['*', '127.0.0.2', '127.0.0.3'] }\n\
            approvals.rules = [{ host = '127.0.0.3', action = 'deny' }]";
        let permissions = Permissions::for_test(folder.path(), text);
        let activity = Activity::default();
        let admit = |host| admit(host, 1, &permissions, &activity);
        for host in [
            "127.0.0.1",
            "[::ffff:127.0.0.1]",
            "0.0.0.0",
            "2130706433",
            "a.localhost",
            "169.254.169.254",
        ] {
            assert_eq!(admit(host).await, Err(HostRefusal::LocalAddress), "{host}");
        }
        let own = addresses::of_this_machine();
        let own = Vec::from_iter(
            own.iter()
                .filter(|own| own.is_ipv4() && !own.is_loopback())
                .map(IpAddr::to_string),
        );
        for host in &own {
            assert_eq!(
                super::admit(host, 1, &permissions, &activity).await,
                Err(HostRefusal::LocalAddress),
                "{host}"
            );
        }
        assert_eq!(admit("127.0.0.3").await, Err(HostRefusal::DeniedByRule));
        assert_eq!(admit("127.0.0.2").await.unwrap().len(), 1);
    }
}
