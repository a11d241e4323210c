//! `--card`: puts another card in place of those that a scenario names.

use crate::Language;
use crate::tree::{Item, Read, Value};
use card::{Model, Protocol};
use error::{Context, Result};
use sim::Models;
use sim::names::choose;

#[derive(Clone, Copy, Debug)]
pub struct OtherCard {
    model: &'static Model,
    /// Without one, a node keeps its own if the card speaks that.
    transport: Option<&'static Protocol>,
}

fn names(transports: &[&Protocol]) -> Vec<&'static str> {
    transports.iter().map(|transport| transport.name).collect()
}

impl Language {
    /// The same language, in which every emulated card is the one with this name.
    pub fn with_card(&self, card: &str, transport: Option<&str>) -> Result<Language> {
        let cards: Vec<_> = self.models.iter().map(|model| model.name).collect();
        let model = self.models[choose("card", card, &cards).input("use --card")?];
        let place = transport.map(|name| choose("transport", name, &names(model.transports)));
        let place = place.transpose().input(format_args!("use --transport with {}", model.name))?;
        let transport = place.map(|place| model.transports[place]);
        Ok(Language { other_card: Some(OtherCard { model, transport }), ..self.clone() })
    }
}

impl OtherCard {
    /// Changes a scenario whose variants are resolved.
    pub fn put_into(self, root: &mut Item, models: Models) -> Read<()> {
        let nodes = root.get_mut("node").map(Item::entries_mut).unwrap_or_default();
        let mut has_card = false;
        for node in nodes {
            let is_its = |model: &&&Model| {
                node.get("card").is_some_and(|card| card.choice("card", &[model.name]).is_ok())
            };
            if let Some(old) = models.iter().find(is_its) {
                self.put_in_place_of(old, node)?;
                has_card = true;
            }
        }
        if has_card {
            Ok(())
        } else {
            Err(root.key_problem("it has no card whose place --card could take"))
        }
    }

    fn put_in_place_of(self, old: &Model, node: &mut Item) -> Read<()> {
        let written =
            node.remove("transport").map(|item| item.choice("transport", &names(old.transports)));
        let own = old.transports[written.transpose()?.unwrap_or(0)];
        let usual =
            if self.model.transports.contains(&own) { own } else { self.model.transports[0] };
        let transport = self.transport.unwrap_or(usual);

        // Parameters of the old driver only tune it, as for shorter timers.
        if let Some(arguments) = node.get_mut("module-args") {
            for (module, _) in old.linux.modules {
                if self.model.linux.modules.iter().all(|(own, _)| own != module) {
                    arguments.remove(&sim::names::normalise(module));
                }
            }
        }
        if let (Some(mut card), Value::Table(entries)) = (node.remove("card"), &mut node.value) {
            for (key, word) in [("card", self.model.name), ("transport", transport.name)] {
                (card.name, card.value) = (key.into(), Value::Text(word.into()));
                entries.push(card.clone());
            }
        }
        Ok(())
    }
}
