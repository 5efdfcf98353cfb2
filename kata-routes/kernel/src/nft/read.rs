//! Reads tables from the kernel.

use std::io;
use std::time::Duration;

use super::abi;
use super::expression::Expression;
use super::ruleset::{Chain, DataType, Hook, Rule, Ruleset, Set, Shape, TableName};
use super::value::Value;
use crate::netlink::{Attributes, Messages, Socket};

/// How many transactions the network namespace has seen, in any table.
pub fn transaction_count(socket: &mut Socket) -> io::Result<u32> {
    let mut count = None;
    let request = Messages::one(abi::command(libc::NFT_MSG_GETGEN, libc::NFPROTO_UNSPEC as u8), |_| {});
    socket.exchange(&request, |reply| count = reply.number(abi::GENERATION_ID))?;
    count.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Everyone's tables of the `netdev` family.
pub fn netdev_tables(socket: &mut Socket) -> io::Result<Vec<TableName>> {
    let (list, mut tables) = (abi::command(libc::NFT_MSG_GETTABLE, libc::NFPROTO_NETDEV as u8), Vec::new());
    socket.exchange(&Messages::one(list.with(libc::NLM_F_DUMP), |_| {}), |table| {
        tables.extend(table.text(abi::TABLE).map(TableName::netdev));
    })?;
    Ok(tables)
}

/// `None` if the table is missing or dormant.
pub fn ruleset(socket: &mut Socket, table: &TableName) -> io::Result<Option<Ruleset>> {
    let mut active = false;
    dump(socket, table, libc::NFT_MSG_GETTABLE, None, |table| active = table.number(abi::TABLE_FLAGS) == Some(0))?;
    if !active {
        return Ok(None);
    }
    let mut ruleset = Ruleset::default();
    dump(socket, table, libc::NFT_MSG_GETCHAIN, None, |chain| {
        let name = chain.text(abi::CHAIN_NAME).unwrap_or_default();
        ruleset.chains.insert(name.to_owned(), Chain { hook: hook(chain), rules: Vec::new() });
    })?;
    dump(socket, table, libc::NFT_MSG_GETRULE, None, |rule| {
        if let Some(chain) = rule.text(abi::RULE_CHAIN).and_then(|name| ruleset.chains.get_mut(name)) {
            chain.rules.push(expressions(rule));
        }
    })?;
    dump(socket, table, libc::NFT_MSG_GETSET, None, |set| {
        let name = set.text(abi::SET_NAME).unwrap_or_default();
        ruleset.sets.insert(name.to_owned(), Set { shape: shape(set), ..Set::default() });
    })?;
    for (name, set) in ruleset.sets.iter_mut().filter(|(_, set)| !set.shape.is_dynamic()) {
        elements(socket, table, name, |key, element| {
            let is_end = element.number(abi::ELEMENT_FLAGS) == Some(libc::NFT_SET_ELEM_INTERVAL_END as u32);
            set.elements.insert(key, if is_end { Value::IntervalEnd } else { Value::read(abi::ELEMENT_DATA, element) });
        })?;
    }
    Ok(Some(ruleset))
}

/// The rules of one chain, with their counters.
pub fn rules(socket: &mut Socket, table: &TableName, chain: &str) -> io::Result<Vec<Rule>> {
    let mut rules = Vec::new();
    dump(socket, table, libc::NFT_MSG_GETRULE, Some((abi::RULE_CHAIN, chain)), |rule| rules.push(expressions(rule)))?;
    Ok(rules)
}

/// The keys in a set that packets fill, each with the time that it has left.
pub fn remembered(socket: &mut Socket, table: &TableName, set: &str) -> io::Result<Vec<(Vec<u8>, Duration)>> {
    let mut found = Vec::new();
    elements(socket, table, set, |key, element| {
        found.push((key, Duration::from_millis(element.array(abi::ELEMENT_EXPIRATION).map_or(0, u64::from_be_bytes))));
    })?;
    Ok(found)
}

fn elements(
    socket: &mut Socket,
    table: &TableName,
    set: &str,
    mut visit: impl FnMut(Vec<u8>, Attributes),
) -> io::Result<()> {
    dump(socket, table, libc::NFT_MSG_GETSETELEM, Some((abi::ELEMENTS_SET, set)), |message| {
        for element in items(message, abi::ELEMENTS_LIST) {
            visit(Value::read(abi::ELEMENT_KEY, element).into_bytes().unwrap_or_default(), element);
        }
    })
}

/// Lists a table's objects of one kind, `within` a set or chain. One that is deleted meanwhile counts as empty.
fn dump(
    socket: &mut Socket,
    table: &TableName,
    command: i32,
    within: Option<(u16, &str)>,
    mut visit: impl FnMut(Attributes),
) -> io::Result<()> {
    let request = Messages::one(abi::command(command, table.family).with(libc::NLM_F_DUMP), |message| {
        message.text(abi::TABLE, &table.name);
        if let Some((attribute, name)) = within {
            message.text(attribute, name);
        }
    });
    let outcome = socket.exchange(&request, |object| {
        if object.text(abi::TABLE) == Some(&table.name) {
            visit(object);
        }
    });
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn expressions(rule: Attributes) -> Rule {
    items(rule, abi::RULE_EXPRESSIONS).map(Expression::read).collect()
}

fn items(message: Attributes<'_>, list: u16) -> impl Iterator<Item = Attributes<'_>> {
    message.get(list).into_iter().flat_map(Attributes::iter).map(|(_, item)| item)
}

fn hook(chain: Attributes) -> Option<Hook> {
    let place = chain.get(abi::CHAIN_HOOK)?;
    Some(Hook {
        kind: chain.text(abi::CHAIN_TYPE)?.to_owned(),
        number: place.number(abi::HOOK_NUMBER)?,
        priority: place.number(abi::HOOK_PRIORITY)?.cast_signed(),
        policy: chain.number(abi::CHAIN_POLICY)?,
        device: place.text(abi::HOOK_DEVICE).map(str::to_owned),
    })
}

fn shape(set: Attributes) -> Shape {
    let data_type = |id, length| Some(DataType { id: set.number(id)?, bytes: set.number(length)? });
    Shape {
        flags: set.number(abi::SET_FLAGS).unwrap_or(0),
        key: data_type(abi::SET_KEY_TYPE, abi::SET_KEY_LENGTH).unwrap_or_default(),
        value: data_type(abi::SET_DATA_TYPE, abi::SET_DATA_LENGTH),
    }
}
