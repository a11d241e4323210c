//! Vital product data (PCI Local Bus Specification 3.0, appendix I).

const ID_STRING: u8 = 0x82;
const READ_ONLY: u8 = 0x90;
const END: u8 = 0x78;

#[doc(hidden)]
#[derive(Debug)]
pub struct Vpd {
    pub name: &'static str,
    pub keywords: &'static [(&'static str, &'static str)],
    /// The image repeats at this distance.
    pub period: usize,
}

impl Vpd {
    fn image(&self) -> Vec<u8> {
        let resource =
            |tag: u8, body: &[u8]| [&[tag], &(body.len() as u16).to_le_bytes()[..], body].concat();
        let keyword = |(key, value): &(&str, &str)| {
            [key.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        let keywords: Vec<u8> =
            self.keywords.iter().chain(&[("RV", "\0")]).flat_map(keyword).collect();
        let mut image =
            [resource(ID_STRING, self.name.as_bytes()), resource(READ_ONLY, &keywords)].concat();
        image.pop();
        image.extend([image.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte)), END]);
        image
    }

    pub(crate) fn word(&self, address: usize) -> u32 {
        let image = self.image();
        u32::from_le_bytes(std::array::from_fn(|byte| {
            image.get(address % self.period + byte).copied().unwrap_or(0)
        }))
    }
}
