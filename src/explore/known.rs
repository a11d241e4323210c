//! The defects of stock drivers that `docs/defects.md` describes.

use super::finding::Defect;
use super::mishaps::Family;

struct Known {
    /// The bundled scenario that shows it.
    scenario: &'static str,
    /// It takes one of these.
    causes: &'static [Family],
    /// A part of its signature.
    sign: &'static str,
}

const KNOWN: &[Known] = &[
    Known {
        scenario: "defect-fatal-with-half-open",
        causes: &[Family::Death, Family::Removal, Family::Reset],
        sign: "stuck in c4iw_dealloc [",
    },
    Known { scenario: "defect-cm-id-after-free", causes: &[], sign: "c4iw_fill_res_cm_id_entry" },
];

/// The bundled scenario that shows `defect`, if there is one.
pub fn name_of(defect: &Defect) -> Option<&'static str> {
    let is_it = |known: &&Known| {
        defect.signature.contains(known.sign)
            && (known.causes.is_empty()
                || known.causes.iter().any(|cause| defect.causes.contains(cause)))
    };
    KNOWN.iter().find(is_it).map(|known| known.scenario)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_bundled_and_in_the_manual() {
        let manual = std::fs::read_to_string("docs/defects.md").unwrap();
        for known in KNOWN {
            assert!(
                scenario::Source::find_one(known.scenario.as_ref()).is_ok(),
                "{}",
                known.scenario
            );
            assert!(manual.contains(&format!("`{}`", known.scenario)), "{}", known.scenario);
        }
    }
}
