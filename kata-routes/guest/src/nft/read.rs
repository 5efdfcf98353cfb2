//! Reads our table from the kernel.

use std::io;

use super::abi;
use super::expression::Expression;
use super::layout::TABLE;
use super::ruleset::{Chain, DataType, Hook, Ruleset, Set, Shape, Value};
use crate::netlink::{Attributes, Messages, Socket};

/// How many transactions the network namespace has seen, in any table.
pub fn transaction_count(socket: &mut Socket) -> io::Result<u32> {
    let mut count = None;
    let request = Messages::one(abi::command(libc::NFT_MSG_GETGEN), |_| {});
    socket.exchange(&request, |reply| count = reply.number(abi::GENERATION_ID))?;
    count.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// `None` if the table is missing or dormant.
pub fn ruleset(socket: &mut Socket) -> io::Result<Option<Ruleset>> {
    let mut active = false;
    dump(socket, libc::NFT_MSG_GETTABLE, None, |table| active = table.number(abi::TABLE_FLAGS) == Some(0))?;
    if !active {
        return Ok(None);
    }
    let mut ruleset = Ruleset::default();
    dump(socket, libc::NFT_MSG_GETCHAIN, None, |chain| {
        let name = chain.text(abi::CHAIN_NAME).unwrap_or_default();
        ruleset.chains.insert(name.to_owned(), Chain { hook: hook(chain), rules: Vec::new() });
    })?;
    dump(socket, libc::NFT_MSG_GETRULE, None, |rule| {
        if let Some(chain) = rule.text(abi::RULE_CHAIN).and_then(|name| ruleset.chains.get_mut(name)) {
            chain.rules.push(items(rule, abi::RULE_EXPRESSIONS).map(Expression::read).collect());
        }
    })?;
    dump(socket, libc::NFT_MSG_GETSET, None, |set| {
        let name = set.text(abi::SET_NAME).unwrap_or_default();
        ruleset.sets.insert(name.to_owned(), Set { shape: shape(set), ..Set::default() });
    })?;
    for (name, set) in ruleset.sets.iter_mut().filter(|(_, set)| set.shape.flags & libc::NFT_SET_EVAL as u32 == 0) {
        dump(socket, libc::NFT_MSG_GETSETELEM, Some(name), |message| {
            set.elements.extend(items(message, abi::ELEMENTS_LIST).map(|element| {
                let key = Value::read(abi::ELEMENT_KEY, element).into_bytes().unwrap_or_default();
                (key, Value::read(abi::ELEMENT_DATA, element))
            }));
        })?;
    }
    Ok(Some(ruleset))
}

/// Lists our table's objects of one kind. One that a workload deletes meanwhile counts as empty.
fn dump(socket: &mut Socket, command: i32, set: Option<&str>, mut visit: impl FnMut(Attributes)) -> io::Result<()> {
    let request = Messages::one(abi::command(command).with(libc::NLM_F_DUMP), |message| {
        message.text(abi::TABLE, TABLE);
        if let Some(set) = set {
            message.text(abi::ELEMENTS_SET, set);
        }
    });
    let outcome = socket.exchange(&request, |object| {
        if object.text(abi::TABLE) == Some(TABLE) {
            visit(object);
        }
    });
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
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
