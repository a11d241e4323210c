//! What a card makes of every bit of a command.

use crate::{Checked, Env, Field, Fields, Raw, Refusal};

crate::builder! {
    /// The fields of some commands, or of a structure that they point at. Each is used, must have one
    /// value, or is ignored for a reason. All other bits are reserved, and must be 0.
    #[derive(Debug)]
    pub struct Format {
        /// One that has only fields which the card uses.
        new(
            /// The commands' points without `command.`, with spaces between.
            commands: &'static str,
            /// The fields that the card acts on, or checks in a way of its own.
            used: &'static [&'static [Field]],
        );
        /// The structure that it is the format of, if not the command itself.
        part: Option<&'static str> = None,
        /// The values by which it is told from other formats of the same commands.
        when: &'static Fields = &[],
        /// Its length, and the multiple to which that is padded with any bytes. Without one, it is any length.
        size: Option<(usize, usize)> = None,
        /// The values that fields must have.
        required: &'static Fields = &[],
        /// Fields that may have any value, each group with why it makes no difference.
        ignored: &'static [(&'static [Field], &'static str)] = &[],
        /// Why all other bits are ignored too, if they are.
        others: Option<&'static str> = None,
    }
}

/// A list of fields, as `name = place`.
#[macro_export]
macro_rules! fields {
    ($($name:ident = $place:expr),* $(,)?) => {
        &[$($place.named(stringify!($name))),*]
    };
}

impl Format {
    /// Whether it is a format of the command with this name, or of a part of that.
    pub fn is_of(&self, command: &str) -> bool {
        self.commands.split(' ').any(|own| own == command)
    }

    /// Reports a `command` that does not keep to those of `formats` that are its own.
    /// The card can still carry it out.
    pub fn enforce(formats: &[Format], command: &Raw, env: &mut Env) {
        let applies = |format: &&Format| {
            format.part.is_none()
                && format.is_of(command.point.name)
                && format
                    .when
                    .iter()
                    .all(|(field, value)| field.get(&command.bytes) == Some(*value))
        };
        if let Err(refusal) =
            formats.iter().filter(applies).try_for_each(|it| it.check(&command.bytes))
        {
            refusal.report(command.point, env);
        }
    }

    /// Refuses `bytes` that do not keep to it.
    pub fn check(&self, bytes: &[u8]) -> Checked {
        let of = self.part.map_or(String::new(), |part| format!(" of {part}"));
        let mut rest = bytes.to_vec();
        if let Some((size, multiple)) = self.size {
            let (has, needs) = (bytes.len(), size.next_multiple_of(multiple));
            if has != needs {
                return Err(Refusal::bad(format_args!(
                    "it has {has} bytes, and must have {needs}"
                )));
            }
            rest.truncate(size);
        }
        for (field, wanted) in self.required {
            if let Some(value) = field.get(bytes).filter(|value| value != wanted) {
                let name = field.name();
                return Err(Refusal::bad(format_args!(
                    "`{name}`{of} is {value}, and must be {wanted}"
                )));
            }
        }
        let listed = self.used.iter().copied().chain(self.ignored.iter().map(|group| group.0));
        let fixed = self.required.iter().chain(self.when).map(|pair| &pair.0);
        listed.flatten().chain(fixed).for_each(|field| field.set(&mut rest, 0));
        match rest.iter().enumerate().find(|(_, bits)| **bits != 0) {
            Some((at, bits)) if self.others.is_none() => Err(Refusal::bad(format_args!(
                "byte {at}{of} has the reserved bits {bits:#04x} set"
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::be;

    const FORMAT: Format = Format::new("make", &[fields![id = be(0, 1)]])
        .size(Some((3, 4)))
        .required(&[(be(1, 1).bit(0).named("valid"), 1)])
        .ignored(&[(fields![hint = be(1, 1).bit(1)], "It is a hint")]);

    fn complaint(format: &Format, bytes: &[u8]) -> String {
        format!("{:?}", format.check(bytes))
    }

    #[test]
    fn only_a_wrong_length_a_wrong_value_and_a_reserved_bit_are_refused() {
        assert!(FORMAT.check(&[0xff, 3, 0, 0xff]).is_ok());
        assert!(complaint(&FORMAT, &[0, 1, 0]).contains("it has 3 bytes, and must have 4"));
        assert!(complaint(&FORMAT, &[0, 2, 0, 0]).contains("`valid` is 0, and must be 1"));
        assert!(
            complaint(&FORMAT, &[0, 7, 0, 0]).contains("byte 1 has the reserved bits 0x04 set")
        );
        assert!(FORMAT.others(Some("They are padding")).check(&[0, 7, 1, 0]).is_ok());
    }
}
