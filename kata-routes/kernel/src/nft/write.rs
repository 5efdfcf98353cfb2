//! Turns steps into one netlink batch, which the kernel applies as a whole or not at all.

use std::io;

use super::abi;
use super::plan::Step;
use super::ruleset::{Hook, Rule, Set, TableName};
use super::value::Value;
use crate::netlink::{Header, Messages, Socket, Writer};

/// The longest element takes under 150 bytes, and a list of them must fit one attribute.
const ELEMENTS_PER_MESSAGE: usize = 400;
/// How often the kernel walks a set for expired elements. A node has thousands of such sets.
const COLLECTION_MILLISECONDS: u32 = 5000;

pub fn commit(socket: &mut Socket, table: &TableName, steps: &[Step]) -> io::Result<()> {
    if steps.is_empty() { Ok(()) } else { socket.exchange(&transaction(table, steps), |_| {}) }
}

fn transaction(table: &TableName, steps: &[Step]) -> Messages {
    let marker = |kind| Header { resource: libc::NFNL_SUBSYS_NFTABLES as u16, ..Header::new(0, kind, 0) };
    let mut batch = Batch(Messages::one(marker(libc::NFNL_MSG_BATCH_BEGIN), |_| {}), table);
    // Chains that go may lead to each other, and none can go while a rule names it.
    for step in steps {
        if let Step::RemoveChain(name) = step {
            batch.set_rules(name, &[]);
        }
    }
    for (id, step) in (1..).zip(steps) {
        match step {
            // Deleting fails if there is no table, so one is made first.
            Step::ReplaceTable(_) => {
                batch.table(&[libc::NFT_MSG_NEWTABLE, libc::NFT_MSG_DELTABLE, libc::NFT_MSG_NEWTABLE])
            }
            Step::RemoveTable(_) => batch.table(&[libc::NFT_MSG_NEWTABLE, libc::NFT_MSG_DELTABLE]),
            Step::AddSet(name, set) => batch.add_set(name, set, id),
            Step::AddChain(name, hook) => batch.add_chain(name, *hook),
            Step::SetRules(chain, rules) => batch.set_rules(chain, rules),
            Step::RemoveElements(set, keys) => {
                batch.elements(libc::NFT_MSG_DELSETELEM, set, keys, |(key, is_end), element| {
                    Value::write_bytes(key, abi::ELEMENT_KEY, element);
                    if *is_end {
                        Value::IntervalEnd.write(abi::ELEMENT_DATA, element);
                    }
                })
            }
            Step::AddElements(set, elements) => {
                batch.elements(libc::NFT_MSG_NEWSETELEM, set, elements, |(key, value), element| {
                    Value::write_bytes(key, abi::ELEMENT_KEY, element);
                    value.write(abi::ELEMENT_DATA, element);
                });
            }
            Step::RemoveChain(name) => batch.name(libc::NFT_MSG_DELCHAIN, abi::CHAIN_NAME, name),
            Step::RemoveSet(name) => batch.name(libc::NFT_MSG_DELSET, abi::SET_NAME, name),
        }
    }
    batch.0.push(marker(libc::NFNL_MSG_BATCH_END), |_| {});
    batch.0
}

struct Batch<'a>(Messages, &'a TableName);

impl Batch<'_> {
    fn push(&mut self, command: i32, fill: impl FnOnce(&mut Writer)) {
        let flags = match command {
            libc::NFT_MSG_NEWRULE => libc::NLM_F_CREATE | libc::NLM_F_APPEND,
            libc::NFT_MSG_NEWTABLE | libc::NFT_MSG_NEWCHAIN | libc::NFT_MSG_NEWSET | libc::NFT_MSG_NEWSETELEM => {
                libc::NLM_F_CREATE
            }
            _ => 0,
        };
        let Self(messages, table) = self;
        messages.push(abi::command(command, table.family).with(flags), |it| fill(it.text(abi::TABLE, &table.name)));
    }

    fn table(&mut self, commands: &[i32]) {
        commands.iter().for_each(|command| self.push(*command, |_| {}));
    }

    fn name(&mut self, command: i32, attribute: u16, name: &str) {
        self.push(command, |message| {
            message.text(attribute, name);
        });
    }

    fn add_set(&mut self, name: &str, &Set { shape, limit, .. }: &Set, id: u32) {
        self.push(libc::NFT_MSG_NEWSET, |set| {
            set.text(abi::SET_NAME, name).number(abi::SET_ID, id).number(abi::SET_FLAGS, shape.flags);
            set.number(abi::SET_KEY_TYPE, shape.key.id).number(abi::SET_KEY_LENGTH, shape.key.bytes);
            if let Some(value) = shape.value {
                set.number(abi::SET_DATA_TYPE, value.id).number(abi::SET_DATA_LENGTH, value.bytes);
            }
            if shape.is_dynamic() {
                set.number(abi::SET_COLLECTION_INTERVAL, COLLECTION_MILLISECONDS);
            }
            if let Some(limit) = limit {
                set.nested(abi::SET_DESCRIPTION, |description| _ = description.number(abi::DESCRIPTION_SIZE, limit));
            }
        });
    }

    fn add_chain(&mut self, name: &str, hook: Option<&Hook>) {
        self.push(libc::NFT_MSG_NEWCHAIN, |chain| {
            chain.text(abi::CHAIN_NAME, name);
            if let Some(hook) = hook {
                chain.text(abi::CHAIN_TYPE, &hook.kind).number(abi::CHAIN_POLICY, hook.policy);
                chain.nested(abi::CHAIN_HOOK, |place| {
                    place.number(abi::HOOK_NUMBER, hook.number).number(abi::HOOK_PRIORITY, hook.priority as u32);
                    if let Some(device) = &hook.device {
                        place.text(abi::HOOK_DEVICE, device);
                    }
                });
            }
        });
    }

    fn set_rules(&mut self, chain: &str, rules: &[Rule]) {
        self.name(libc::NFT_MSG_DELRULE, abi::RULE_CHAIN, chain);
        for rule in rules {
            self.push(libc::NFT_MSG_NEWRULE, |message| {
                list(message.text(abi::RULE_CHAIN, chain), abi::RULE_EXPRESSIONS, rule, |expression, item| {
                    expression.write(item);
                });
            });
        }
    }

    fn elements<T>(&mut self, command: i32, set: &str, elements: &[T], write: impl Fn(&T, &mut Writer)) {
        for some in elements.chunks(ELEMENTS_PER_MESSAGE) {
            self.push(command, |message| list(message.text(abi::ELEMENTS_SET, set), abi::ELEMENTS_LIST, some, &write));
        }
    }
}

fn list<T>(message: &mut Writer, kind: u16, items: &[T], write: impl Fn(&T, &mut Writer)) {
    message.nested(kind, |list| {
        for item in items {
            list.nested(abi::LIST_ITEM, |writer| write(item, writer));
        }
    });
}
