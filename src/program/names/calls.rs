//! The results of calls.

use iced_x86::{OpKind, Register};

use super::dwarf::Die;
use super::expression::{Expression, Node};
use super::objects::first_member;
use super::query::Query;
use super::types::Type;

impl Query<'_> {
    /// What the call at `at` returns in rax.
    pub fn call(&self, at: usize) -> Option<Expression> {
        let instruction = self.instruction(at);
        let call = match self.module.callee(&instruction) {
            Some(symbol) => self.direct_call(symbol, at)?,
            None if instruction.op0_kind() == OpKind::NearBranch64 => return None,
            None => {
                let pointer = self.value(&self.operand(0, at)?, 8, at)?;
                let Type::Function(result) = pointer.target()?.clone() else {
                    return None;
                };
                // A slot in a table of virtual functions has a type, but not the function's.
                pointer.text().filter(|text| !text.contains("_vptr"))?;
                Expression::new(Node::Call(pointer), Type::clone(&result))
            }
        };
        let in_rax = matches!(
            call.of_type,
            Type::Unknown | Type::Integer { .. } | Type::Pointer(_) | Type::Reference(_)
        );
        (in_rax && self.is_near(at)).then(|| call.stored())
    }

    fn direct_call(&self, symbol: &str, at: usize) -> Option<Expression> {
        let call = |function, result| Expression::new(Node::Call(function), result);
        let named = |name: &str| Expression::name(name, Type::Unknown);
        let defined = self.module.code[at].target.and_then(|target| {
            let address = self.module.code[target as usize].address;
            self.info.function_at(address)
        });
        let declared = || {
            let outline = self.info.outline(self.function.die.unit);
            outline.externals.get(symbol).copied()
        };
        let Some(die) = defined.or_else(declared) else {
            let is_internal = ["_Z", "__asan", "__tls", "__cxa"];
            let name = symbol.split('.').next()?;
            return (!is_internal.iter().any(|prefix| name.starts_with(prefix)))
                .then(|| call(named(name), Type::Unknown));
        };
        let name = self.info.name(die)?;
        let name = name.trim_start_matches("__builtin_");
        let result = match Type::of(self.info, die) {
            // gcc declares its built-in functions without types.
            Type::Void if defined.is_none() => Type::Unknown,
            result => result,
        };
        // An optimised copy of a function may have lost parameters, `this` among them.
        let is_copy = symbol.contains('.');
        let object = (!is_copy).then(|| self.receiver(die, at)).flatten();
        if let Some(operator) = name.strip_prefix("operator")
            && !operator.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        {
            return match ["==", "!="].into_iter().find(|it| operator.starts_with(it)) {
                Some(operator) if !is_copy && result == Type::BOOLEAN => {
                    let side = |n| self.object_argument(die, n, at);
                    Some(side(0)?.binary(operator, side(1)?, result))
                }
                _ => self.operator(operator, object?, result, at),
            };
        }
        let name = name.split('<').next()?;
        let method = object.map(|object| Node::Member(object, name.into()));
        let method = method.map(|node| Expression::new(node, Type::Unknown));
        let function = method.filter(|method| method.text().is_some());
        Some(call(function.unwrap_or_else(|| named(name)), result))
    }

    fn parameters(&self, function: Die) -> impl Iterator<Item = Die> {
        let children = self.info.children(function).into_iter();
        children
            .filter(|(_, entry)| entry.tag() == gimli::DW_TAG_formal_parameter)
            .map(|(die, _)| die)
    }

    /// The object on which a method is called.
    fn receiver(&self, function: Die, at: usize) -> Option<Expression> {
        let first = self.parameters(function).next()?;
        self.info.attribute(first, gimli::DW_AT_artificial)?;
        self.object_argument(function, 0, at)
    }

    /// The object whose address is the first or the second argument.
    fn object_argument(&self, function: Die, n: usize, at: usize) -> Option<Expression> {
        let parameter = self.parameters(function).nth(n)?;
        let (Type::Pointer(class) | Type::Reference(class)) = Type::of(self.info, parameter) else {
            return None;
        };
        let address = self.register([Register::RDI, Register::RSI][n], at)?;
        let object = self.value(&address, 8, at)?.dereference()?;
        // An object and its first member have one address.
        self.part_of_class(object, &class)
    }

    fn part_of_class(&self, mut object: Expression, class: &Type) -> Option<Expression> {
        const DEEPEST: usize = 8;
        let name = |of_type: &Type| match of_type {
            Type::Record { die, .. } => self.info.name(*die),
            _ => None,
        };
        for _ in 0..DEEPEST {
            if name(&object.of_type)? == name(class)? {
                return Some(object);
            }
            object = first_member(self.info, &object)?;
        }
        None
    }

    /// The operators by which containers and smart pointers pass for arrays and pointers.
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
                let index = self.value(&self.register(Register::RSI, at)?, 8, at)?;
                let key = index.dereference().unwrap_or(index);
                Node::Index(object, key)
            }
            ("*", Type::Reference(target)) => {
                return Some(object.with_type(Type::Pointer(target.clone())));
            }
            _ => return None,
        };
        Some(Expression::new(node, result))
    }
}
