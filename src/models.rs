//! Refuses a list of models that the program could not work with, and says what its author has to mend.

use card::Model;
use sim::names::normalise;
use std::path::Path;

fn flaw(model: &Model, earlier: &[&Model]) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let linux = &model.linux;
    let is_from_folder = linux.options().count() < linux.modules.len();
    let mut folders = linux.driver_folder.iter().chain(&linux.provider_folder);
    let mut names =
        Vec::from_iter((model.points)().iter().map(|point| normalise(&point.to_string())));
    names.sort();

    if model.name.is_empty() || !model.name.chars().all(is_plain) {
        Some("its name may have only small letters, digits and hyphens".into())
    } else if scenario::keys::VIRTIO_NET == model.name
        || earlier.iter().any(|other| other.name == model.name)
    {
        Some("another card has that name".into())
    } else if linux.modules.is_empty() || model.ports.is_empty() || model.transports.is_empty() {
        Some("it needs a module, a port and a transport".into())
    } else if is_from_folder && linux.driver_folder.is_none() {
        Some("a module that no option of Linux's builds needs a `driver_folder`".into())
    } else if let Some(folder) = folders.find(|folder| Path::new(folder).is_relative()) {
        Some(format!(
            "the path {folder} must be absolute: put `env!(\"CARGO_MANIFEST_DIR\")` before it"
        ))
    } else {
        let twins = names.windows(2).find(|pair| pair[0] == pair[1]);
        twins.map(|pair| format!("two of its points are named `{}`", pair[0]))
    }
}

pub fn check(models: &[&Model]) -> Result<(), String> {
    for (place, model) in models.iter().enumerate() {
        if let Some(why) = flaw(model, &models[..place]) {
            return Err(format!("the model `{}` is wrong: {why}", model.name));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use card::{Linux, Model};

    #[test]
    fn each_flaw_is_named() {
        let ours = cards::ALL[0];
        let like =
            |name, linux| Model::new(name, "", ours.function, ours.points, linux, ours.build);
        let plain = || Linux::new(&[("a", "A")], "a");
        let outside = || Linux::new(&[("a", "")], "a");
        let twice = || [(cards::ALL[0].points)(), (cards::ALL[0].points)()].concat();
        assert_eq!(super::check(&[&[&like("mine", plain())], cards::ALL].concat()), Ok(()));
        for (model, words) in [
            (like("My card", plain()), "small letters"),
            (like(ours.name, plain()), "another card has that name"),
            (like("mine", Linux::new(&[], "a")), "it needs a module"),
            (like("mine", outside()), "needs a `driver_folder`"),
            (like("mine", outside().driver_folder(Some("driver"))), "must be absolute"),
            (
                Model::new("mine", "", ours.function, twice, plain(), ours.build),
                "two of its points",
            ),
        ] {
            assert!(super::check(&[ours, &model]).unwrap_err().contains(words), "{words}");
        }
    }
}
