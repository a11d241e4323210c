//! Binary layouts. One declaration gives the parser, the emitter and the fields that faults see.

use std::net::Ipv4Addr;

/// Names for a field's values. Several values may share a name.
pub type Names = &'static [(&'static str, u64)];

/// A named run of bits in a big-endian word of up to eight bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    name: &'static str,
    offset: usize,
    width: usize,
    shift: u32,
    bits: u32,
    pub names: Names,
    pub form: Form,
    pub editable: bool,
}

/// How a field's value is written in scenarios and traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Number,
    Ipv4,
    Text,
}

/// The word of `width` bytes at `offset`.
pub const fn be(offset: usize, width: usize) -> Field {
    let bits = width as u32 * 8;
    Field {
        name: "",
        offset,
        width,
        shift: 0,
        bits,
        names: &[],
        form: Form::Number,
        editable: true,
    }
}

/// The IPv4 address at `offset`.
pub const fn ipv4(offset: usize) -> Field {
    be(offset, 4).form(Form::Ipv4)
}

impl Field {
    /// A field with no fixed place: its message works it out.
    pub const fn computed(name: &'static str, bits: u32) -> Field {
        be(0, 8).bits(0, bits).named(name)
    }

    pub const fn bits(self, shift: u32, bits: u32) -> Field {
        Field { shift, bits, ..self }
    }

    pub const fn bit(self, shift: u32) -> Field {
        self.bits(shift, 1)
    }

    pub const fn names(self, names: Names) -> Field {
        Field { names, ..self }
    }

    pub const fn form(self, form: Form) -> Field {
        Field { form, ..self }
    }

    pub const fn named(self, name: &'static str) -> Field {
        Field { name, ..self }
    }

    pub const fn moved(self, by: usize) -> Field {
        Field { offset: self.offset + by, ..self }
    }

    pub const fn read_only(self) -> Field {
        Field { editable: false, ..self }
    }

    pub const fn fits(&self, size: usize) -> bool {
        self.offset + self.width <= size && self.shift + self.bits <= self.width as u32 * 8
    }

    pub fn name(&self) -> &'static str {
        self.name.strip_prefix("r#").unwrap_or(self.name)
    }

    pub const fn max(&self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    pub fn name_of(&self, value: u64) -> Option<&'static str> {
        self.names.iter().find(|entry| entry.1 == value).map(|entry| entry.0)
    }

    #[inline(always)]
    fn word(&self, bytes: &[u8]) -> Option<u64> {
        let mut word = [0; 8];
        word[8 - self.width..].copy_from_slice(bytes.get(self.offset..self.offset + self.width)?);
        Some(u64::from_be_bytes(word))
    }

    #[inline(always)]
    pub fn get(&self, bytes: &[u8]) -> Option<u64> {
        Some(self.word(bytes)? >> self.shift & self.max())
    }

    /// Stores `value`, if `bytes` reaches this field.
    #[inline(always)]
    pub fn set(&self, bytes: &mut [u8], value: u64) {
        if let Some(old) = self.word(bytes) {
            let new = old & !(self.max() << self.shift) | (value & self.max()) << self.shift;
            bytes[self.offset..][..self.width]
                .copy_from_slice(&new.to_be_bytes()[8 - self.width..]);
        }
    }
}

/// A type that a field can have.
pub trait Scalar: Copy {
    fn from_bits(bits: u64) -> Self;
    fn to_bits(self) -> u64;
}

macro_rules! integers {
    ($($t:ty),*) => {$(
        impl Scalar for $t {
            fn from_bits(bits: u64) -> Self {
                bits as $t
            }
            fn to_bits(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, usize);

impl Scalar for bool {
    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
    fn to_bits(self) -> u64 {
        self.into()
    }
}

impl Scalar for Ipv4Addr {
    fn from_bits(bits: u64) -> Self {
        (bits as u32).into()
    }
    fn to_bits(self) -> u64 {
        u32::from(self).into()
    }
}

/// A structure of fixed size. Declare one with [`layout!`](crate::layout!).
pub trait Layout: Sized {
    const SIZE: usize;
    const FIELDS: &'static [Field];

    /// `None` if `bytes` is too short.
    fn parse(bytes: &[u8]) -> Option<Self>;

    /// Stores the fields, and leaves all other bits alone.
    fn store(&self, bytes: &mut [u8]);

    fn zero() -> Self;

    fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; Self::SIZE];
        self.store(&mut bytes);
        bytes
    }

    /// The structure and what follows it.
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        Some((Self::parse(bytes)?, &bytes[Self::SIZE..]))
    }

    /// The first `count` structures of an array.
    fn array(bytes: &[u8], count: usize) -> Option<Vec<Self>> {
        bytes.get(..count.checked_mul(Self::SIZE)?)?.chunks(Self::SIZE).map(Self::parse).collect()
    }
}

/// Declares structures as `struct Name[size] { field: type = place }`.
/// That each field lies inside its structure is checked at compile time.
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$size:expr] {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $place:expr),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$field_meta])* pub $field: $type),*
        }

        const _: () = { $(assert!($place.fits($size));)* };

        impl $crate::layout::Layout for $name {
            const SIZE: usize = $size;
            const FIELDS: &'static [$crate::layout::Field] = &[$($place.named(stringify!($field))),*];

            // A caller that wants one field then pays for one.
            #[inline(always)]
            fn parse(bytes: &[u8]) -> Option<Self> {
                let _bytes = bytes.get(..$size)?;
                Some(Self { $($field: $crate::layout::Scalar::from_bits(const { $place }.get(_bytes)?)),* })
            }

            #[inline]
            fn store(&self, _bytes: &mut [u8]) {
                $(const { $place }.set(_bytes, $crate::layout::Scalar::to_bits(self.$field));)*
            }

            fn zero() -> Self {
                Self { $($field: $crate::layout::Scalar::from_bits(0)),* }
            }
        }
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    layout! {
        struct Sample[4] { high: u8 = be(0, 2).bits(12, 4), flag: bool = be(0, 2).bit(0), r#type: u16 = be(2, 2) }
    }

    #[test]
    fn storing_keeps_the_bits_between_fields() {
        let mut bytes = [0xff; 4];
        let sample = Sample { high: 0x2, flag: false, r#type: 0x1234 };
        sample.store(&mut bytes);
        assert_eq!(bytes, [0x2f, 0xfe, 0x12, 0x34]);
        assert_eq!(Sample::parse(&bytes), Some(sample));
        assert_eq!(Sample::parse(&bytes[..3]), None);
        assert_eq!(Sample::FIELDS[2].name(), "type");
    }
}
