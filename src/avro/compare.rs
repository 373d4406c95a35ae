//! Whether two schemas that both fit a datum read it as the same fields and values.

use super::cursor::Cursor;
use super::{Misfit, Schema, Type, TypeId};

/// Values that take no bytes can be countless. A datum that needs more steps counts as read differently.
const STEPS_PER_BYTE: usize = 64;
const MIN_STEPS: usize = 100_000;

struct Comparison<'a> {
    schemas: [&'a Schema; 2],
    cursor: Cursor<'a>,
    steps_left: usize,
}

impl Schema {
    /// Only the branches and symbols that the datum uses matter. It must fit both schemas, which also
    /// bounds its depth.
    pub(crate) fn reads_same(&self, other: &Self, datum: &[u8]) -> bool {
        let steps_left = MIN_STEPS + datum.len() * STEPS_PER_BYTE;
        let mut comparison =
            Comparison { schemas: [self, other], cursor: Cursor { rest: datum }, steps_left };
        comparison.is_same(self.root, other.root) == Ok(true)
    }
}

impl Comparison<'_> {
    fn is_same(&mut self, one: TypeId, other: TypeId) -> Result<bool, Misfit> {
        let [first, second] = self.schemas;
        let mut twin = Cursor { rest: self.cursor.rest };
        let (one, other) = (first.branch(one, &mut self.cursor)?, second.branch(other, &mut twin)?);
        if self.steps_left == 0 || twin.rest.len() != self.cursor.rest.len() {
            return Ok(false);
        }
        self.steps_left -= 1;
        // To add a logical type only names what a number has always meant, but another one changes it.
        let logical_types = first.logical_types.get(&one).zip(second.logical_types.get(&other));
        if logical_types.is_some_and(|(ours, theirs)| ours != theirs) {
            return Ok(false);
        }
        match (&first.types[one], &second.types[other]) {
            (Type::Int | Type::Long, Type::Int | Type::Long) => _ = self.cursor.long()?,
            (Type::String | Type::Bytes, Type::String | Type::Bytes) => _ = self.cursor.bytes()?,
            (Type::Boolean, Type::Boolean) => _ = self.cursor.take(1)?,
            (Type::Enum(ours), Type::Enum(theirs)) => {
                return Ok(self.cursor.choice(ours)? == twin.choice(theirs)?);
            }
            (Type::Record(ours), Type::Record(theirs)) if ours.len() == theirs.len() => {
                for (our, their) in ours.iter().zip(theirs) {
                    if our.name != their.name || !self.is_same(our.kind, their.kind)? {
                        return Ok(false);
                    }
                }
            }
            (Type::Array(ours), Type::Array(theirs)) => {
                return self.are_items_same(*ours, *theirs, false);
            }
            (Type::Map(ours), Type::Map(theirs)) => {
                return self.are_items_same(*ours, *theirs, true);
            }
            (Type::Union(_), Type::Union(_)) => return self.is_same(one, other),
            (ours @ (Type::Null | Type::Float | Type::Double | Type::Fixed(_)), theirs)
                if ours == theirs =>
            {
                self.cursor.take(first.sizes[one].unwrap_or_default())?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn are_items_same(
        &mut self,
        one: TypeId,
        other: TypeId,
        has_keys: bool,
    ) -> Result<bool, Misfit> {
        while let Some(count) = self.cursor.block()? {
            for _ in 0..count {
                if has_keys {
                    self.cursor.bytes()?;
                }
                if !self.is_same(one, other)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_same(one: (&str, &str), other: (&str, &str), datum: &[u8]) -> bool {
        let [one, other] = [one, other].map(|(name, kind)| {
            let text = format!(
                r#"{{"type":"record","name":"R","fields":[{{"name":"{name}","type":{kind}}}]}}"#
            );
            Schema::parse(&text, &[]).unwrap()
        });
        assert!(one.read(datum, "").is_ok() && other.read(datum, "").is_ok());
        one.reads_same(&other, datum)
    }

    #[test]
    fn only_what_the_datum_uses_can_differ() {
        let optional = r#"["null","long"]"#;
        assert!(!reads_same(("discount", optional), ("surcharge", optional), &[2, 30]));
        assert!(reads_same(("n", r#""int""#), ("n", r#""long""#), &[30]));
        assert!(reads_same(("n", optional), ("n", r#"["null","double"]"#), &[0]));
        assert!(!reads_same(("n", optional), ("n", r#""string""#), &[2, 30]));
        let colours = |symbols| format!(r#"{{"type":"enum","name":"E","symbols":{symbols}}}"#);
        let (old, new) = (colours(r#"["red","blue"]"#), colours(r#"["red","green","blue"]"#));
        assert!(reads_same(("c", &old), ("c", &new), &[0]));
        assert!(!reads_same(("c", &old), ("c", &new), &[2]));
    }

    #[test]
    fn another_unit_or_scale_is_another_value() {
        let time = |unit| format!(r#"{{"type":"long","logicalType":"timestamp-{unit}"}}"#);
        assert!(reads_same(("t", r#""long""#), ("t", &time("millis")), &[30]));
        assert!(reads_same(("t", &time("millis")), ("t", &time("millis")), &[30]));
        assert!(!reads_same(("t", &time("micros")), ("t", &time("millis")), &[30]));
        let price =
            |scale| format!(r#"{{"type":"bytes","logicalType":"decimal","scale":{scale}}}"#);
        assert!(!reads_same(("p", &price(2)), ("p", &price(4)), &[2, 30]));
    }

    #[test]
    fn a_billion_empty_items_are_not_walked() {
        let nulls = ("all", r#"{"type":"array","items":"null"}"#);
        assert!(!reads_same(nulls, nulls, &[0x80, 0xa8, 0xd6, 0xb9, 0x07, 0]));
    }
}
