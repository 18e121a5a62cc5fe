//! The source's names for what an instruction computes, tests or goes through.
//!
//! DWARF says where variables are. From an operand we walk back through the instructions that
//! computed it until we reach variables, and then follow their types forward. Where two readings
//! are possible there is no name: a wrong one would mislead more than none.

mod calls;
mod clobbers;
mod conditions;
mod dwarf;
mod expression;
mod flow;
mod kind;
mod objects;
mod pointers;
mod query;
mod sum;
#[cfg(test)]
mod tests;
mod types;
mod values;
mod variables;

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex, OnceLock};

use iced_x86::Mnemonic;

use super::{Address, Flow, Module, Program, Site, SiteKind, UnwindTable};
use crate::base::sync::lock;
use dwarf::{DebugInfo, Die};
use expression::Expression;
use flow::DataFlow;
pub use kind::ValueKind;
use query::{Function, Moment, Query};
use types::Type;

/// How many instructions' functions stay analysed, at about 200 bytes each.
const MOST_KEPT: usize = 400_000;

/// A value in the source's terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedValue {
    pub expression: String,
    pub kind: ValueKind,
}

impl NamedValue {
    /// A value recorded zero-extended from `width` bytes, as the source would write it.
    pub fn show(&self, value: u64, width: u8) -> String {
        self.kind.show(value, width)
    }
}

/// What has been read of one module so far.
#[derive(Default)]
pub struct Names {
    tables: OnceLock<Option<(DebugInfo, UnwindTable)>>,
    functions: Mutex<HashMap<Die, Arc<Function>>>,
}

impl Program {
    /// The expression whose value a site records. A `Flags` site has none.
    pub fn name_value(&self, site: Site) -> Option<NamedValue> {
        self.ask(site.address, |query, at| {
            let value = recorded(query, site, at)?;
            if value.constant().is_some() || matches!(value.of_type, Type::Float(_)) {
                return None;
            }
            Some(NamedValue {
                expression: value.text()?,
                kind: value.of_type.kind(),
            })
        })
    }

    /// The condition under which a conditional branch is taken, or is not.
    pub fn name_condition(&self, branch: Address, taken: bool) -> Option<String> {
        self.ask(branch, |query, at| {
            (query.module.code[at].flow == Flow::Branch).then_some(())?;
            let condition = query.condition(at)?;
            if taken {
                condition
            } else {
                condition.negated()
            }
            .text()
        })
    }

    /// The pointer that a memory access goes through, or the array variable that it indexes.
    /// `access` may be in the sanitizer's check of the access, its report included.
    pub fn name_pointer(&self, access: Address) -> Option<String> {
        self.ask(access, |query, at| query.pointer(at)?.text())
    }

    fn ask<T>(&self, address: Address, ask: impl FnOnce(&Query, usize) -> Option<T>) -> Option<T> {
        let module = self.modules.get(address.module as usize)?;
        let names = &module.names;
        let at = module.code.index_containing(address.offset)?;
        let open = || {
            let info = DebugInfo::new(module.dwarf.clone()?);
            Some((info, UnwindTable::new(&module.elf)))
        };
        let (info, unwind) = names.tables.get_or_init(open).as_ref()?;
        let die = info.function_at(address.offset)?;
        let function = names.function(die, || read_function(module, info, unwind, die))?;
        ask(&Query::new(module, info, &function, at), at)
    }
}

impl Names {
    fn function(&self, die: Die, read: impl FnOnce() -> Option<Function>) -> Option<Arc<Function>> {
        let mut kept = lock(&self.functions);
        if !kept.contains_key(&die) {
            if kept.values().map(|f| f.flow.len()).sum::<usize>() > MOST_KEPT {
                kept.clear();
            }
            kept.insert(die, read()?.into());
        }
        kept.get(&die).cloned()
    }
}

fn read_function(
    module: &Module,
    info: &DebugInfo,
    unwind: &UnwindTable,
    die: Die,
) -> Option<Function> {
    let code = info.ranges(die.unit, &info.entry(die)?);
    let flow = DataFlow::new(module, unwind, &code);
    let mut variables = variables::of_function(info, die, &code);
    if let Some((base, text)) = flow.guarded_frame(module)
        && let Ok(description) = CStr::from_bytes_until_nul(module.elf.bytes_at(text))
    {
        variables::place_guarded(&mut variables, base, &description.to_string_lossy());
    }
    variables::extend_addressed(&mut variables, module, &flow);
    Some(Function {
        die,
        variables,
        flow,
    })
}

fn recorded(query: &Query, site: Site, at: usize) -> Option<Expression> {
    let sum = match site.kind {
        SiteKind::Register(register) => query.written(register, at)?,
        SiteKind::Compared => {
            let first = query.instruction(at).op0_kind() == iced_x86::OpKind::Memory;
            query.operand(if first { 0 } else { 1 }, at)?
        }
        SiteKind::Store => match query.accessed(Moment::After(at)) {
            Some(object) => return Some(object),
            // A temporary goes by the name of what is put in it.
            None if query.instruction(at).mnemonic() == Mnemonic::Mov => {
                query.function.flow.stack_slot(query.module, at)?;
                query.operand(1, at)?
            }
            None => return None,
        },
        SiteKind::Flags => return None,
    };
    query.value(&sum, site.width, at)
}
