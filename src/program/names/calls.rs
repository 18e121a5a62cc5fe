//! Names the results of calls, such as `strlen()` or `list.size()`. Arguments are left out, except
//! where a C++ operator stands for `a == b`, `a[i]` or `*a`.

use iced_x86::{OpKind, Register};

use super::dwarf::DieRef;
use super::expression::{Expression, Syntax};
use super::objects::first_member;
use super::query::NameQuery;
use super::types::Type;

impl NameQuery<'_> {
    /// Returns the expression for what the call at `at` leaves in rax.
    pub fn call(&self, at: usize) -> Option<Expression> {
        let instruction = self.instruction(at);
        let call = match self.module.callee(&instruction) {
            Some(symbol) => self.direct_call(symbol, at)?,
            None if instruction.op0_kind() == OpKind::NearBranch64 => return None,
            None => {
                let pointer = self.expression(&self.operand(0, at)?, 8, at)?;
                let Type::Function(result) = pointer.pointee()?.clone() else {
                    return None;
                };
                // DWARF gives the slots of a vtable a type, but not that of their functions.
                pointer.text().filter(|text| !text.contains("_vptr"))?;
                Expression::new(Syntax::Call(pointer), Type::clone(&result))
            }
        };
        let in_rax = matches!(
            call.ty,
            Type::Unknown | Type::Integer { .. } | Type::Pointer(_) | Type::Reference(_)
        );
        (in_rax && self.is_near(at)).then(|| call.machine_value())
    }

    /// Returns the expression for a call to the function that the linker knows as `symbol`.
    fn direct_call(&self, symbol: &str, at: usize) -> Option<Expression> {
        let call = |function, result| Expression::new(Syntax::Call(function), result);
        let named = |name: &str| Expression::name(name, Type::Unknown);
        let defined = self.module.code[at].target.and_then(|target| {
            let address = self.module.code[target as usize].address;
            self.info.function_at(address)
        });
        let declared = || {
            let index = self.info.unit_index(self.function.die.unit);
            index.externals.get(symbol).copied()
        };
        let Some(die) = defined.or_else(declared) else {
            let internal = ["_Z", "__asan", "__tls", "__cxa"];
            let name = symbol.split('.').next()?;
            return (!internal.iter().any(|prefix| name.starts_with(prefix)))
                .then(|| call(named(name), Type::Unknown));
        };
        let name = self.info.name(die)?;
        let name = name.trim_start_matches("__builtin_");
        let result = match Type::declared(self.info, die) {
            // gcc declares its built-in functions without types.
            Type::Void if defined.is_none() => Type::Unknown,
            result => result,
        };
        // An optimised clone, such as `f.isra.0`, may have lost parameters, `this` among them.
        let is_clone = symbol.contains('.');
        let object = (!is_clone).then(|| self.receiver(die, at)).flatten();
        if let Some(operator) = name.strip_prefix("operator")
            && !operator.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        {
            let mut equalities = ["==", "!="].into_iter();
            return match equalities.find(|sign| operator.starts_with(sign)) {
                Some(operator) if !is_clone && result == Type::BOOLEAN => {
                    let side = |n| self.object_argument(die, n, at);
                    Some(side(0)?.binary(operator, side(1)?, result))
                }
                _ => self.operator(operator, object?, result, at),
            };
        }
        let name = name.split('<').next()?;
        let method = object.map(|object| Syntax::Member(object, name.into()));
        let method = method.map(|node| Expression::new(node, Type::Unknown));
        let function = method.filter(|method| method.text().is_some());
        Some(call(function.unwrap_or_else(|| named(name)), result))
    }

    fn parameters(&self, function: DieRef) -> impl Iterator<Item = DieRef> {
        let mut children = self.info.children(function);
        children.retain(|(_, entry)| entry.tag() == gimli::DW_TAG_formal_parameter);
        children.into_iter().map(|(die, _)| die)
    }

    /// Returns the object on which `function` is called, if it is a method.
    fn receiver(&self, function: DieRef, at: usize) -> Option<Expression> {
        let first = self.parameters(function).next()?;
        // DWARF marks the implicit `this` parameter as artificial.
        self.info.attribute(first, gimli::DW_AT_artificial)?;
        self.object_argument(function, 0, at)
    }

    /// Returns the object whose address is argument `n`, which is 0 or 1.
    fn object_argument(&self, function: DieRef, n: usize, at: usize) -> Option<Expression> {
        let parameter = self.parameters(function).nth(n)?;
        let (Type::Pointer(class) | Type::Reference(class)) = Type::declared(self.info, parameter)
        else {
            return None;
        };
        let address = self.register([Register::RDI, Register::RSI][n], at)?;
        let mut object = self.expression(&address, 8, at)?.dereference()?;
        // An object shares its address with its first member, so the class decides which is meant.
        const MAX_NESTING: usize = 8;
        let name = |ty: &Type| match ty {
            Type::Record { die, .. } => self.info.name(*die),
            _ => None,
        };
        for _ in 0..MAX_NESTING {
            if name(&object.ty)? == name(&class)? {
                return Some(object);
            }
            object = first_member(self.info, &object)?;
        }
        None
    }

    /// Returns the expression for a container's or smart pointer's `->`, `[]`, `*` or `bool`.
    fn operator(
        &self,
        operator: &str,
        object: Expression,
        result: Type,
        at: usize,
    ) -> Option<Expression> {
        let node = match (operator, &result) {
            ("->", Type::Pointer(_)) | (" bool", _) => return Some(object.with_type(result)),
            ("[]", _) => {
                let index = self.expression(&self.register(Register::RSI, at)?, 8, at)?;
                let key = index.dereference().unwrap_or(index);
                Syntax::Index(object, key)
            }
            ("*", Type::Reference(target)) => {
                return Some(object.with_type(Type::Pointer(target.clone())));
            }
            _ => return None,
        };
        Some(Expression::new(node, result))
    }
}
