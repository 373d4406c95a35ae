//! A schema's skip plan: what it takes to step over a value of each type.
//!
//! Time is bounded by the datum's length times the schema's size: every value either consumes a
//! byte or has a constant size, and runs of constant-size values are skipped in one step.

use super::cursor::Cursor;
use super::{Misfit, Type, TypeId};

/// Records, arrays, maps and directly nested unions that may enclose a value.
pub(super) const MAX_DEPTH: usize = 1000;

/// A range of [`Plan::parts`].
#[derive(Clone, Copy, Debug)]
struct Parts {
    start: usize,
    end: usize,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Any bytes of this size are valid.
    Fixed(usize),
    Bytes,
    Long,
    Int,
    Boolean,
    /// With the number of its symbols.
    Enum(usize),
    Array(TypeId),
    Map(TypeId),
    Union(Parts),
    Record(Parts),
}

#[derive(Debug)]
pub(super) struct Plan {
    /// For each type.
    steps: Vec<Step>,
    /// The steps of all records' fields and unions' branches. Copies save a look-up for each value.
    parts: Vec<Step>,
}

impl Plan {
    /// `sizes` has each type's constant size, if it has one.
    pub fn new(types: &[Type], sizes: &[Option<usize>]) -> Self {
        let (mut steps, mut part_types) = (Vec::new(), Vec::new());
        for (kind, size) in types.iter().zip(sizes) {
            let start = part_types.len();
            steps.push(match (kind, *size) {
                (_, Some(size)) => Step::Fixed(size),
                (Type::String | Type::Bytes, _) => Step::Bytes,
                (Type::Long, _) => Step::Long,
                (Type::Int, _) => Step::Int,
                (Type::Boolean, _) => Step::Boolean,
                (Type::Enum(symbols), _) => Step::Enum(symbols.len()),
                (Type::Array(items), _) => Step::Array(*items),
                (Type::Map(values), _) => Step::Map(*values),
                (Type::Union(branches), _) => {
                    part_types.extend(branches);
                    Step::Union(Parts { start, end: part_types.len() })
                }
                (Type::Record(fields), _) => {
                    part_types.extend(fields.iter().map(|field| field.kind));
                    Step::Record(Parts { start, end: part_types.len() })
                }
                (Type::Null | Type::Float | Type::Double | Type::Fixed(_), None) => {
                    unreachable!("these have a size")
                }
            });
        }
        let parts = part_types.into_iter().map(|kind: TypeId| steps[kind]).collect();
        Self { steps, parts }
    }

    /// `depth` is the number of values that enclose this one.
    #[inline]
    pub fn skip(&self, kind: TypeId, cursor: &mut Cursor, depth: usize) -> Result<(), Misfit> {
        self.take_step(&self.steps[kind], cursor, depth)
    }

    // Leaves are most of a datum. Inlining them into the loops below saves a call for each, and with
    // a cursor that is passed on by value, it keeps that in registers.
    #[inline(always)]
    fn take_step(&self, step: &Step, cursor: &mut Cursor, depth: usize) -> Result<(), Misfit> {
        let step = match step {
            Step::Union(branches) => cursor.choice(self.parts(*branches))?,
            other => other,
        };
        match *step {
            Step::Fixed(size) => cursor.take(size).map(drop),
            Step::Bytes => cursor.bytes().map(drop),
            Step::Long => cursor.long().map(drop),
            Step::Int => i32::try_from(cursor.long()?).map(drop).map_err(|_| Misfit::OutOfRange),
            Step::Boolean if cursor.take(1)?[0] <= 1 => Ok(()),
            Step::Enum(symbols) if cursor.length()? < symbols => Ok(()),
            Step::Boolean | Step::Enum(_) => Err(Misfit::OutOfRange),
            Step::Array(_) | Step::Map(_) | Step::Union(_) | Step::Record(_) => {
                *cursor = self.skip_nested(step, *cursor, depth + 1)?;
                Ok(())
            }
        }
    }

    fn skip_nested<'a>(
        &self,
        step: &Step,
        mut cursor: Cursor<'a>,
        depth: usize,
    ) -> Result<Cursor<'a>, Misfit> {
        if depth > MAX_DEPTH {
            return Err(Misfit::TooDeep);
        }
        match *step {
            Step::Array(items) => self.skip_array(&self.steps[items], &mut cursor, depth)?,
            Step::Map(values) => {
                while let Some(count) = cursor.block()? {
                    for _ in 0..count {
                        cursor.bytes()?;
                        self.skip(values, &mut cursor, depth)?;
                    }
                }
            }
            Step::Record(fields) => {
                for field in self.parts(fields) {
                    self.take_step(field, &mut cursor, depth)?;
                }
            }
            _ => self.take_step(step, &mut cursor, depth)?,
        }
        Ok(cursor)
    }

    #[inline(always)]
    fn skip_array(&self, item: &Step, cursor: &mut Cursor, depth: usize) -> Result<(), Misfit> {
        // Arrays of records are common, so their fields are stepped over without a call for each.
        let (steps, depth) = match item {
            Step::Record(fields) if depth < MAX_DEPTH => (self.parts(*fields), depth + 1),
            _ => (std::slice::from_ref(item), depth),
        };
        while let Some(count) = cursor.block()? {
            if let Step::Fixed(size) = item {
                cursor.take(size.checked_mul(count).ok_or(Misfit::Cut)?)?;
                continue;
            }
            for _ in 0..count {
                for step in steps {
                    self.take_step(step, cursor, depth)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn parts(&self, Parts { start, end }: Parts) -> &[Step] {
        &self.parts[start..end]
    }
}
