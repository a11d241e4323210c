//! The cards that come with `rnicsim`.

/// The first is the one to use where none is named.
pub static ALL: &[&card::Model] =
    &[&chelsio_t5::MODEL, &amso1100::MODEL, &intel_x722::MODEL, &intel_e810::MODEL];

#[cfg(test)]
mod tests {
    use super::ALL;

    #[test]
    fn what_a_model_can_refuse_is_one_of_its_commands() {
        let refusable: Vec<_> = ALL.iter().flat_map(|model| model.refusable()).collect();
        assert!(!refusable.is_empty());
        for point in refusable {
            assert!(point.to_string().starts_with("command."), "{point}");
        }
    }

    #[test]
    fn a_limits_default_is_within_its_range() {
        for limit in ALL.iter().flat_map(|model| model.limits) {
            assert!(limit.range.contains(&limit.default), "{limit:?}");
        }
    }
}
