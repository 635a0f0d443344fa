//! The addresses that the jail's DNS gives out. Each stands for one name, so that a direct
//! connection is judged by the name that the program asked for.
//!
//! They come from 240.0.0.0/8 and 100::/64, which are reserved and can never be real targets.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use super::lock;
use crate::policy::network::{Host, Target};

const V4_BASE: u32 = 240 << 24;
const V6_BASE: u128 = 0x100 << 112;
const NUMBERS: u32 = 1 << 24;
/// The oldest name is forgotten after this many. Its address then stands for nothing.
const REMEMBERED: u32 = 1 << 16;

#[derive(Default)]
pub(super) struct StandIns(Mutex<Table>);

#[derive(Default)]
struct Table {
    numbers: HashMap<Host, u32>,
    hosts: HashMap<u32, Host>,
    last: u32,
}

impl StandIns {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub fn addresses_for(&self, host: &Host) -> (Ipv4Addr, Ipv6Addr) {
        let mut table = lock(&self.0);
        let number = table.numbers.get(host).copied().unwrap_or_else(|| {
            let number = (table.last + 1) % NUMBERS;
            table.last = number;
            if let Some(oldest) = table.hosts.remove(&((number + NUMBERS - REMEMBERED) % NUMBERS)) {
                table.numbers.remove(&oldest);
            }
            table.hosts.insert(number, host.clone());
            table.numbers.insert(host.clone(), number);
            number
        });
        ((V4_BASE + number).into(), (V6_BASE + u128::from(number)).into())
    }

    pub fn host_for(&self, address: IpAddr) -> Option<Host> {
        lock(&self.0).hosts.get(&number(address)?).cloned()
    }

    /// Gives the target with its name back, if it is a stand-in.
    pub fn restore(&self, target: Target) -> Target {
        let host = target.host.address().and_then(|address| self.host_for(address));
        Target::new(host.unwrap_or(target.host), target.port)
    }
}

pub(super) fn is_stand_in(address: IpAddr) -> bool {
    number(address).is_some()
}

fn number(address: IpAddr) -> Option<u32> {
    let number = match address {
        IpAddr::V4(address) => address.to_bits().checked_sub(V4_BASE)?,
        IpAddr::V6(address) => address.to_bits().checked_sub(V6_BASE)?.try_into().ok()?,
    };
    (number < NUMBERS).then_some(number)
}
