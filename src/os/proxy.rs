//! The proxy that the user's environment names.

use std::net::IpAddr;

/// Returns the variable that applies to a host, and its value. Each scheme has its own, as it has for curl.
pub(crate) fn users_proxy(
    scheme: &str,
    host: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<(String, String)> {
    let in_any_case = |name: String| {
        let with_value = |name: String| {
            variable(&name)
                .filter(|value| !value.is_empty())
                .map(|value| (name, value))
        };
        with_value(name.clone()).or_else(|| with_value(name.to_uppercase()))
    };
    let is_loopback = host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback());
    let (_, exempt) = in_any_case("no_proxy".into()).unwrap_or_default();
    let mut exempt = exempt.split(',').map(|entry| {
        entry
            .trim()
            .trim_start_matches("*.")
            .trim_start_matches('.')
    });
    if is_loopback
        || exempt.any(|entry| entry == "*" || host == entry || host.ends_with(&format!(".{entry}")))
    {
        return None;
    }
    in_any_case(format!("{scheme}_proxy")).or_else(|| in_any_case("all_proxy".into()))
}
