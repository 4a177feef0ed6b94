//! The addresses that no name may lead a command to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Clouds serve a machine's credentials on these, and on link-local addresses.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// Whether an address is the loopback, link-local, or that of a cloud's metadata.
pub(in crate::sandbox) fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        address if METADATA.contains(&address) => true,
        IpAddr::V4(address) => {
            address.is_loopback() || address.octets()[0] == 0 || address.is_link_local()
        }
        // A NAT64 gateway takes the last four bytes for an IPv4 address.
        IpAddr::V6(address) if address.segments()[..2] == [0x64, 0xff9b] => {
            is_local(Ipv4Addr::from(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unspecified() || address.is_unicast_link_local()
        }
    }
}

pub(super) fn of_this_machine() -> Vec<IpAddr> {
    let addresses = nix::ifaddrs::getifaddrs()
        .into_iter()
        .flatten()
        .filter_map(|interface| interface.address);
    let to_ip = |own: nix::sys::socket::SockaddrStorage| {
        own.as_sockaddr_in()
            .map(|v4| IpAddr::from(v4.ip()))
            .or(own.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    addresses.filter_map(to_ip).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_and_metadata_addresses_are_known_in_every_form() {
        let local = "127.0.0.2 0.0.0.0 :: ::1 ::ffff:127.0.0.1 169.254.169.254 fe80::1 fd00:ec2::254 100.100.100.200 64:ff9b::a9fe:a9fe";
        assert!(local.split(' ').all(|text| is_local(text.parse().unwrap())));
        assert!(
            !"192.0.2.1 10.0.0.1 2001:db8::1"
                .split(' ')
                .any(|text| is_local(text.parse().unwrap()))
        );
    }
}
