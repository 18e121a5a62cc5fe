//! Turns machine instructions back into source expressions, so that a report can say
//! `p->next->count > 3` and not `cmp dword [rax+0x10], 3`.
//!
//! DWARF says where each variable is kept. A query starts at an operand and walks backwards through
//! the instructions that computed it until it reaches variables. It then follows their types
//! forwards, to turn offsets into members and elements. Where two readings are possible it gives
//! no name, because a wrong name misleads more than none.
//!
//! # A worked example
//!
//! ```text
//! struct node { long id; struct node *next; int count; };
//!
//! 0: mov rax, [rbp-0x18]        DWARF: `struct node *p` is 0x28 below the frame address
//! 1: mov rax, [rax+8]
//! 2: cmp dword [rax+0x10], 3
//! 3: jg  ...                    When is this branch taken?
//! ```
//!
//! 1. [`data_flow`] says that instruction 2 set the flags, so [`conditions`] needs its operands.
//! 2. The first is in memory at rax + 0x10. [`values`] finds that instruction 1 wrote rax, from
//!    rax + 8, and that instruction 0 wrote that rax, from rbp - 0x18.
//! 3. The unwind table shows rbp - 0x18 to be 0x28 below the frame address, where [`query`] finds
//!    `p` among the function's [`variables`]. The walk back ends here.
//! 4. The address at 1 is now the [`sum`] `p + 8`, in bytes. In the [`types`] of `*p`, [`objects`]
//!    finds a member at offset 8, so rax holds `p->next`. Likewise, 2 reads `p->next->count`.
//! 5. `jg` is a signed "greater", and [`expression`] prints the tree as `p->next->count > 3`.
//!
//! Throughout this module, `at` is the index of an instruction in its module's code, and `None`
//! means that no name can be given.

mod calls;
mod clobbers;
mod conditions;
mod data_flow;
mod dwarf;
mod expression;
mod in_scope;
mod objects;
mod paths;
mod pointers;
mod query;
mod sum;
#[cfg(test)]
mod tests;
mod types;
mod value_kind;
mod values;
mod variables;

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex, OnceLock};

use iced_x86::{Mnemonic, Register};

use super::{Address, Flow, Module, Program, Site, SiteKind, UnwindTable, width};
use crate::base::sync::lock;
use data_flow::DataFlow;
use dwarf::{DebugInfo, DieRef};
use expression::Expression;
pub use in_scope::{Scalar, SourceVariable, VariableStorage};
use query::{FunctionInfo, NameQuery, Point};
use types::Type;
pub use value_kind::{ValueKind, sign_extend, zero_extend};

/// The cache is emptied once its functions have this many instructions, at about 200 bytes each.
const MAX_CACHED_INSTRUCTIONS: usize = 400_000;

/// A source expression, and how to format its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedValue {
    pub expression: String,
    pub kind: ValueKind,
}

impl NamedValue {
    /// Formats a value, recorded zero-extended from `width` bytes, in the source's notation.
    pub fn show(&self, value: u64, width: u8) -> String {
        self.kind.show(value, width)
    }
}

/// One module's debug information and analysed functions, which are read on first use.
#[derive(Default)]
pub struct NameCache {
    tables: OnceLock<Option<(DebugInfo, UnwindTable)>>,
    functions: Mutex<HashMap<DieRef, Arc<FunctionInfo>>>,
}

impl Program {
    /// Returns the expression whose value a site records. A `Flags` site has none.
    pub fn name_value(&self, site: Site) -> Option<NamedValue> {
        self.with_query(site.address, |query| named(site_expression(query, site)?))
    }

    /// Returns the expression whose value an instruction reads as its operand `index`.
    pub fn name_operand(&self, address: Address, index: u32) -> Option<NamedValue> {
        self.with_query(address, |query| {
            let (at, size) = (query.queried, width(&query.instruction(query.queried)));
            named(query.expression(&query.operand(index, at)?, size, at)?)
        })
    }

    /// Returns the expression whose value `register` holds before an instruction.
    pub fn name_register(&self, address: Address, register: Register) -> Option<NamedValue> {
        self.with_query(address, |query| {
            let (at, size) = (query.queried, register.size() as u8);
            named(query.expression(&query.register(register, at)?, size, at)?)
        })
    }

    /// Returns the name and the size of the variable that an instruction's memory operand lies in,
    /// and the constant part of its offset there.
    pub fn variable_addressed(&self, address: Address) -> Option<(String, u64, i64)> {
        self.with_query(address, |query| {
            let point = Point::Before(query.queried);
            let (variable, offset) = query.variable_at(&query.address(query.queried)?, point)?;
            Some((
                variable.text()?,
                variable.ty.size()? as u64,
                offset.constant,
            ))
        })
    }

    /// Returns the condition under which a branch is taken or a `setcc` gives 1, or its opposite.
    pub fn name_condition(&self, decision: Address, holds: bool) -> Option<String> {
        self.with_query(decision, |query| {
            let is_setcc = query.instruction(query.queried).op_count() == 1
                && query.module.code[query.queried].flow == Flow::Next;
            (is_setcc || query.module.code[query.queried].flow == Flow::Branch).then_some(())?;
            let condition = query.condition(query.queried)?;
            if holds {
                condition
            } else {
                condition.negated()
            }
            .text()
        })
    }

    /// Returns the pointer that a memory access goes through, or the array variable that it
    /// indexes. `access` may be anywhere in the sanitizer's check of the access, or in its report.
    pub fn name_pointer(&self, access: Address) -> Option<String> {
        self.with_query(access, |query| query.pointer(query.queried)?.text())
    }

    /// Returns whether the debug information lists any variable of the function around `address`.
    pub fn has_variables_at(&self, address: Address) -> bool {
        let has_any = |query: &NameQuery| Some(!query.function.variables.is_empty());
        self.with_query(address, has_any).unwrap_or(false)
    }

    /// Calls `answer` with a query about the instruction that contains `address`.
    fn with_query<T>(
        &self,
        address: Address,
        answer: impl FnOnce(&NameQuery) -> Option<T>,
    ) -> Option<T> {
        let module = self.modules.get(address.module as usize)?;
        let at = module.code.index_containing(address.offset)?;
        let (info, function) = module.function_info(address.offset)?;
        answer(&NameQuery::new(module, info, &function, at))
    }
}

impl Module {
    /// Returns the debug information, and the cached analysis of the function around `address`.
    fn function_info(&self, address: u64) -> Option<(&DebugInfo, Arc<FunctionInfo>)> {
        let open = || {
            let info = DebugInfo::new(self.dwarf.clone()?);
            Some((info, UnwindTable::new(&self.elf)))
        };
        let (info, unwind) = self.name_cache.tables.get_or_init(open).as_ref()?;
        let die = info.function_at(address)?;
        let mut cache = lock(&self.name_cache.functions);
        if !cache.contains_key(&die) {
            let size: usize = cache.values().map(|function| function.flow.len()).sum();
            if size > MAX_CACHED_INSTRUCTIONS {
                cache.clear();
            }
            cache.insert(die, read_function(self, info, unwind, die)?.into());
        }
        Some((info, cache[&die].clone()))
    }
}

/// Analyses the data flow of the function at `die`, and locates its variables.
fn read_function(
    module: &Module,
    info: &DebugInfo,
    unwind: &UnwindTable,
    die: DieRef,
) -> Option<FunctionInfo> {
    let code = info.ranges(die.unit, &info.entry(die)?);
    let flow = DataFlow::new(module, unwind, &code);
    let mut variables = variables::read(info, die, &code);
    if let Some((base, text)) = flow.asan_frame(module)
        && let Ok(description) = CStr::from_bytes_until_nul(module.elf.bytes_at(text))
    {
        variables::locate_in_asan_frame(&mut variables, base, &description.to_string_lossy());
    }
    variables::extend_escaped_slots(&mut variables, module, &flow);
    Some(FunctionInfo {
        die,
        variables,
        flow,
    })
}

/// Returns the text and the kind of an expression, unless it is a constant or a floating-point one.
fn named(value: Expression) -> Option<NamedValue> {
    if value.constant().is_some() || matches!(value.ty, Type::Float(_)) {
        return None;
    }
    let (expression, kind) = (value.text()?, value.ty.kind());
    Some(NamedValue { expression, kind })
}

/// Returns the expression for the value that `site`, at the queried instruction, records.
fn site_expression(query: &NameQuery, site: Site) -> Option<Expression> {
    let at = query.queried;
    let sum = match site.kind {
        SiteKind::Register(register) => query.written(register, at)?,
        SiteKind::Compared => {
            let memory_is_first = query.instruction(at).op0_kind() == iced_x86::OpKind::Memory;
            query.operand(if memory_is_first { 0 } else { 1 }, at)?
        }
        SiteKind::Store => match query.accessed(Point::After(at)) {
            Some(object) => return Some(object),
            // A stack temporary is named after the value that is stored in it.
            None if query.instruction(at).mnemonic() == Mnemonic::Mov => {
                query.function.flow.stack_slot(query.module, at)?;
                query.operand(1, at)?
            }
            None => return None,
        },
        SiteKind::Flags => return None,
    };
    query.expression(&sum, site.width, at)
}
