//! Maps UndefinedBehaviorSanitizer's handler functions and kinds of report to its checks, so that a
//! report can be matched with the code that detects it. A check is named after its first handler.

/// For each check, the prefixes of its handlers' names and of the kinds that they report.
const CHECKS: [(&str, &str); 17] = [
    (
        "add_overflow sub_overflow mul_overflow negate_overflow divrem_overflow",
        "signed-integer-overflow unsigned-integer-overflow integer-divide-by float-divide-by",
    ),
    ("shift_out_of_bounds", "invalid-shift"),
    (
        "out_of_bounds local_out_of_bounds",
        "out-of-bounds-index local-out-of-bounds",
    ),
    (
        "type_mismatch",
        "null-pointer-use misaligned-pointer-use insufficient-object-size",
    ),
    ("pointer_overflow", "pointer-overflow nullptr-"),
    ("load_invalid_value", "invalid-bool-load invalid-enum-load"),
    ("float_cast_overflow", "float-cast-overflow"),
    ("implicit_conversion", "implicit-"),
    ("vla_bound_not_positive", "non-positive-vla-index"),
    ("nonnull_arg nullability_arg", "invalid-null-argument"),
    ("nonnull_return nullability_return", "invalid-null-return"),
    ("builtin_unreachable", "unreachable-call"),
    ("missing_return", "missing-return"),
    ("function_type_mismatch", "function-type-mismatch"),
    ("dynamic_type_cache_miss", "dynamic-type-mismatch"),
    ("invalid_builtin", "invalid-builtin-use"),
    ("alignment_assumption", "alignment-assumption"),
];

/// Returns the check that a handler belongs to, given its name after `__ubsan_handle_`.
pub fn check_for_handler(handler: &str) -> Option<&'static str> {
    let (handlers, _) = CHECKS.iter().find(|row| has_prefix(handler, row.0))?;
    handlers.split(' ').next()
}

/// Returns the check that reports the kind of failure with this name.
pub(super) fn check_for_kind(name: &str) -> Option<&'static str> {
    let (handlers, _) = CHECKS.iter().find(|row| has_prefix(name, row.1))?;
    handlers.split(' ').next()
}

fn has_prefix(name: &str, prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| name.starts_with(prefix))
}
