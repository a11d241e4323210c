//! `rnicsim list`.

use crate::report::tables::align;
use error::{Error, Result};
use firmware::gate::Point;
use firmware::layout::Field;
use scenario::{Source, keys};
use sim::{Address, NodeKind, NodeSpec, PeerKind, PeerSpec};

fn field(field: &Field) -> String {
    let mut names: Vec<_> = field.names.iter().map(|name| name.0).collect();
    names.dedup();
    let values = if names.is_empty() { String::new() } else { format!("={}", names.join("|")) };
    format!("{}{values}{}", field.name(), if field.editable { "" } else { "*" })
}

fn points(title: &str, points: impl Iterator<Item = &'static Point>) {
    let rows: Vec<_> = points
        .map(|point| {
            vec![point.to_string(), point.fields.iter().map(field).collect::<Vec<_>>().join(" ")]
        })
        .collect();
    say!("\n{title}\n{}", align(&rows));
}

pub fn list(name: Option<&str>) -> Result<()> {
    let bundled = Source::bundled()?;
    if let Some(name) = name {
        let names: Vec<_> = bundled.iter().map(|entry| &entry.0.name).collect();
        say!(
            "{}",
            bundled[sim::names::choose("scenario", name, &names).map_err(Error::Input)?]
                .0
                .text
                .trim_end()
        );
        return Ok(());
    }
    for (title, wanted) in [
        ("Bundled scenarios (`run quick` runs them all)", false),
        ("\nSlow ones (`run slow`)", true),
    ] {
        let row = |source: &Source| {
            Ok(vec![
                source.name.clone(),
                source.parse()?.description.lines().next().unwrap_or_default().into(),
            ])
        };
        let rows = bundled
            .iter()
            .filter(|entry| entry.1 == wanted)
            .map(|entry| row(&entry.0))
            .collect::<Result<Vec<_>>>()?;
        say!("{title}\n{}", align(&rows));
    }
    let cards = devmodel::MODELS
        .iter()
        .map(|model| (model.name, model.about))
        .chain([(keys::VIRTIO_NET, "An ordinary NIC, for siw")]);
    say!(
        "\nCards\n{}",
        align(&cards.map(|(name, about)| vec![name.into(), about.into()]).collect::<Vec<_>>())
    );
    say!(
        "\nBuilt-in peers\n  {}\n\nActions\n  {}",
        keys::peers().join(" "),
        keys::actions().join(" ")
    );
    let peer = PeerSpec::new(PeerKind::Idle, Address { ip: [192, 0, 2, 1].into(), prefix: 24 });
    let common = sim::faults::points(&NodeSpec::new("", NodeKind::Peer(peer)));
    points(
        "Points of every card and peer, with their fields (* can be matched, but not set)",
        common.iter().copied(),
    );
    say!("  start, power-on, mark.NAME");
    for model in devmodel::MODELS {
        let all = sim::faults::points(&NodeSpec::new("", NodeKind::Card(model.name.into())));
        points(&format!("Points of {}", model.name), all.into_iter().skip(common.len()));
    }
    Ok(())
}
