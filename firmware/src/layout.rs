//! Binary layouts. One declaration gives the parser, the emitter and the fields that faults see.

use std::net::Ipv4Addr;

/// Names for a field's values. Several values may share a name.
pub type Names = &'static [(&'static str, u64)];

/// A named run of bits in a word of up to eight bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    name: &'static str,
    offset: usize,
    width: usize,
    order: ByteOrder,
    shift: u32,
    bits: u32,
    /// The names of its values, if they have any.
    pub names: Names,
    /// How its value is written.
    #[doc(hidden)]
    pub form: Form,
    /// Whether a fault may set it.
    pub editable: bool,
}

#[derive(Clone, Copy, Debug)]
enum ByteOrder {
    Big,
    Little,
}

/// How a field's value is written in scenarios and traces.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Number,
    Ipv4,
    Text,
}

/// The big-endian word of `width` bytes at `offset`.
pub const fn be(offset: usize, width: usize) -> Field {
    let bits = width as u32 * 8;
    Field {
        name: "",
        offset,
        width,
        order: ByteOrder::Big,
        shift: 0,
        bits,
        names: &[],
        form: Form::Number,
        editable: true,
    }
}

/// The little-endian word of `width` bytes at `offset`.
pub const fn le(offset: usize, width: usize) -> Field {
    Field { order: ByteOrder::Little, ..be(offset, width) }
}

/// The IPv4 address at `offset`, in network order.
pub const fn ipv4(offset: usize) -> Field {
    be(offset, 4).form(Form::Ipv4)
}

impl Field {
    /// A field with no fixed place: its message works it out.
    pub const fn computed(name: &'static str, bits: u32) -> Field {
        be(0, 8).bits(0, bits).named(name)
    }

    /// Only `bits` bits of the word, above its lowest `shift`.
    pub const fn bits(self, shift: u32, bits: u32) -> Field {
        Field { shift, bits, ..self }
    }

    /// Only one bit of the word.
    pub const fn bit(self, shift: u32) -> Field {
        self.bits(shift, 1)
    }

    /// With names for its values.
    pub const fn names(self, names: Names) -> Field {
        Field { names, ..self }
    }

    /// Written in another form than a number.
    #[doc(hidden)]
    pub const fn form(self, form: Form) -> Field {
        Field { form, ..self }
    }

    /// Under the name that scenarios and traces use. A keyword such as `r#type` loses its prefix.
    pub const fn named(self, name: &'static str) -> Field {
        let name = if let [b'r', b'#', ..] = name.as_bytes() { name.split_at(2).1 } else { name };
        Field { name, ..self }
    }

    /// The same field in a message where its structure starts at `by`.
    pub const fn moved(self, by: usize) -> Field {
        Field { offset: self.offset + by, ..self }
    }

    /// Faults may match it, and not set it.
    pub const fn read_only(self) -> Field {
        Field { editable: false, ..self }
    }

    /// Whether it lies inside a structure of `size` bytes.
    pub const fn fits(&self, size: usize) -> bool {
        self.offset + self.width <= size && self.shift + self.bits <= self.width as u32 * 8
    }

    /// Its name in scenarios and traces.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Where the field of this name is in `fields`. In a constant, a missing one does not compile.
    pub const fn index_in(&self, fields: &[Field]) -> usize {
        let mut index = 0;
        while !fields[index].name.eq_ignore_ascii_case(self.name) {
            index += 1;
        }
        index
    }

    /// The largest value that it holds.
    pub const fn max(&self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The name of `value`, if it has one.
    pub fn name_of(&self, value: u64) -> Option<&'static str> {
        self.names.iter().find(|entry| entry.1 == value).map(|entry| entry.0)
    }

    #[inline(always)]
    fn word(&self, bytes: &[u8]) -> Option<u64> {
        let bytes = bytes.get(self.offset..self.offset + self.width)?;
        let mut word = [0; 8];
        match self.order {
            ByteOrder::Big => {
                word[8 - self.width..].copy_from_slice(bytes);
                Some(u64::from_be_bytes(word))
            }
            ByteOrder::Little => {
                word[..self.width].copy_from_slice(bytes);
                Some(u64::from_le_bytes(word))
            }
        }
    }

    /// Its value, if `bytes` reaches this field.
    #[inline(always)]
    pub fn get(&self, bytes: &[u8]) -> Option<u64> {
        Some(self.word(bytes)? >> self.shift & self.max())
    }

    /// Stores `value`, if `bytes` reaches this field.
    #[inline(always)]
    pub fn set(&self, bytes: &mut [u8], value: u64) {
        if let Some(old) = self.word(bytes) {
            let new = old & !(self.max() << self.shift) | (value & self.max()) << self.shift;
            let place = &mut bytes[self.offset..][..self.width];
            match self.order {
                ByteOrder::Big => place.copy_from_slice(&new.to_be_bytes()[8 - self.width..]),
                ByteOrder::Little => place.copy_from_slice(&new.to_le_bytes()[..self.width]),
            }
        }
    }
}

/// A type that a field can have.
pub trait Scalar: Copy {
    /// The value that a field's bits stand for.
    fn from_bits(bits: u64) -> Self;
    /// The bits that stand for this value.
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

/// A structure of fixed size. Declare one with [`layout!`](crate::layouts!).
pub trait Layout: Sized {
    /// In bytes.
    const SIZE: usize;
    /// Every field, in the order of its declaration.
    const FIELDS: &'static [Field];

    /// `None` if `bytes` is too short.
    fn parse(bytes: &[u8]) -> Option<Self>;

    /// Stores the fields, and leaves all other bits alone.
    fn store(&self, bytes: &mut [u8]);

    /// With every field 0.
    fn zero() -> Self;

    /// Its bytes, with 0 between the fields.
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
///
/// A place starts from [`be`] or [`le`], and one structure may mix them. `Name::field` is that
/// place as a [`Field`]. That each field lies inside its structure is checked at compile time.
#[macro_export]
macro_rules! layouts {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$size:expr] {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $place:expr),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        $vis struct $name {
            $($(#[$field_meta])* pub $field: $type),*
        }

        const _: () = { $(assert!($place.fits($size));)* };

        // In upper case, a field `size` would hide `Layout::SIZE`.
        #[allow(non_upper_case_globals)]
        impl $name {
            $(
                #[doc = concat!("The place of `", stringify!($field), "`.")]
                pub const $field: $crate::layout::Field = $place.named(stringify!($field));
            )*
        }

        impl $crate::layout::Layout for $name {
            const SIZE: usize = $size;
            const FIELDS: &'static [$crate::layout::Field] = &[$(Self::$field),*];

            // A caller that wants one field then pays for one.
            #[inline(always)]
            fn parse(bytes: &[u8]) -> Option<Self> {
                let _bytes = bytes.get(..$size)?;
                Some(Self { $($field: $crate::layout::Scalar::from_bits(Self::$field.get(_bytes)?)),* })
            }

            #[inline]
            fn store(&self, _bytes: &mut [u8]) {
                $(Self::$field.set(_bytes, $crate::layout::Scalar::to_bits(self.$field));)*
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

    layouts! {
        struct Sample[4] { high: u8 = be(0, 2).bits(12, 4), flag: bool = be(0, 2).bit(0), r#type: u16 = be(2, 2) }

        struct Mixed[13] {
            size: u32 = le(0, 8).bits(34, 14),
            valid: bool = le(0, 8).bit(63),
            id: u32 = le(8, 3),
            port: u16 = be(11, 2),
        }
    }

    #[test]
    fn storing_keeps_the_bits_between_fields() {
        let mut bytes = [0xff; 4];
        let sample = Sample { high: 0x2, flag: false, r#type: 0x1234 };
        sample.store(&mut bytes);
        assert_eq!(bytes, [0x2f, 0xfe, 0x12, 0x34]);
        assert_eq!(Sample::parse(&bytes), Some(sample));
        assert_eq!(Sample::parse(&bytes[..3]), None);
    }

    #[test]
    fn each_field_has_its_own_byte_order() {
        let mixed = Mixed { size: 0x1234, valid: true, id: 0x050203, port: 0x1f90 };
        let bytes = [0, 0, 0, 0, 0xd0, 0x48, 0, 0x80, 0x03, 0x02, 0x05, 0x1f, 0x90];
        assert_eq!(mixed.to_vec(), bytes);
        assert_eq!(Mixed::parse(&bytes), Some(mixed));

        let mut ones = [0xff; 8];
        Mixed::size.set(&mut ones, 0);
        assert_eq!(ones, [0xff, 0xff, 0xff, 0xff, 0x03, 0, 0xff, 0xff]);
        assert_eq!(Mixed::id.get(&ones), None);
    }

    #[test]
    fn a_field_is_a_constant_with_its_name_and_its_index() {
        const TYPE: usize = Sample::r#type.index_in(Sample::FIELDS);
        assert_eq!(TYPE, 2);
        assert_eq!(Sample::FIELDS[TYPE].name(), "type");
        assert_eq!(Sample::r#type.moved(1).get(&[0, 0, 0, 0x12, 0x34]), Some(0x1234));
    }
}
