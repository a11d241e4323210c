//! `rnicsim list`.

use card::Model;
use error::{Error, Result};
use firmware::layout::Field;
use firmware::point::Point;
use runner::report::tables::align;
use scenario::bundle::{self, Set};
use scenario::{Language, keys};
use sim::{Address, NodeKind, NodeSpec, PeerKind, PeerSpec};

fn field(field: &Field) -> String {
    let mut names: Vec<_> = field.names.iter().map(|name| name.0).collect();
    names.dedup();
    let values = if names.is_empty() { String::new() } else { format!("={}", names.join("|")) };
    format!("{}{values}{}", field.name(), if field.editable { "" } else { "*" })
}

fn points(title: &str, points: impl Iterator<Item = &'static Point>) {
    let row = |point: &Point| {
        vec![point.to_string(), point.fields.iter().map(field).collect::<Vec<_>>().join(" ")]
    };
    section(title, points.map(row));
}

/// A titled table, unless it has no rows.
fn section(title: &str, rows: impl Iterator<Item = Vec<String>>) {
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        say!("\n{title}\n{}", align(&rows));
    }
}

/// What a scenario may choose for a card.
fn choices(model: &Model) {
    let limits = model.limits.iter().map(|limit| {
        let range = format!("{} to {}", limit.range.start(), limit.range.end());
        vec![format!("limits.{}", limit.name), limit.default.to_string(), range, limit.about.into()]
    });
    section(&format!("Limits of {}, with their defaults and ranges", model.name), limits);
    let features = model.features.iter().map(|feature| {
        vec![
            format!("features.{}", feature.name),
            feature.by_default.to_string(),
            feature.about.into(),
        ]
    });
    section(&format!("Features of {}, with their defaults", model.name), features);
    let refusals = model.refusable().map(|refusable| {
        let errors: Vec<_> = refusable.errors.iter().map(|error| error.0).collect();
        vec![format!("refuse {refusable}"), format!("error={}", errors.join("|"))]
    });
    section(&format!("What {} can refuse; the first error is the default", model.name), refusals);
}

fn idle_peer() -> NodeSpec {
    let peer = PeerSpec::new(PeerKind::Idle, Address { ip: [192, 0, 2, 1].into(), prefix: 24 });
    NodeSpec::new("", NodeKind::Peer(peer))
}

/// Its own points, and its choices.
fn card(model: &'static Model) {
    let all = sim::faults::points(&NodeSpec { kind: NodeKind::Card(model), ..idle_peer() });
    points(
        &format!("Points of {}", model.name),
        all.into_iter().skip(sim::faults::points(&idle_peer()).len()),
    );
    choices(model);
}

/// Prints a bundled scenario or program, as a file of its own.
fn print_bundled(language: &Language, name: &str) -> Result<()> {
    let text = if let Some(program) = name.strip_prefix(bundle::PREFIX) {
        String::from_utf8_lossy(bundle::program(program)?.1).into_owned()
    } else {
        let all = bundle::scenarios(language)?;
        let names: Vec<_> = all.iter().map(|source| &source.name).collect();
        all[sim::names::choose("scenario", name, &names).map_err(Error::Input)?].own_text()?
    };
    say!("{}", text.trim_end());
    Ok(())
}

pub fn list(language: &Language, name: Option<&str>) -> Result<()> {
    if let Some(model) = language.models.iter().find(|model| Some(model.name) == name) {
        card(model);
        return Ok(());
    } else if let Some(name) = name {
        return print_bundled(language, name);
    }
    let bundled = bundle::scenarios(language)?;
    for set in Set::all(language) {
        let title = match set {
            Set::Quick => "Bundled scenarios (`run quick` runs them all)".into(),
            Set::Slow => "\nSlow ones (`run slow`)".into(),
            Set::Conformance => {
                "\nWhat every driver should pass (`run conformance --card NAME`)".into()
            }
            Set::Defects => continue,
            Set::OfCard(card) => {
                let model = language.models.iter().find(|model| model.name == card);
                let kernel = model.and_then(|model| model.linux.kernel).unwrap_or_default();
                format!("\nThose that need the kernel `{kernel}`, which you build (`run {card}`)")
            }
        };
        let mut rows = Vec::new();
        for source in bundled.iter().filter(|source| Set::of(source) == set) {
            let description = source.parse()?.description;
            let first_line = description.lines().next().unwrap_or_default();
            rows.push(vec![source.name.clone(), first_line.into()]);
        }
        say!("{title}\n{}", align(&rows));
    }
    say!("\n`run defects` runs those of them that have a known defect");
    let programs = bundle::programs().into_iter();
    let programs: Vec<_> = programs.map(|(name, _)| format!("{}{name}", bundle::PREFIX)).collect();
    say!("\nBundled programs, for `programs` and `files`\n  {}", programs.join(" "));
    let cards = language
        .models
        .iter()
        .map(|model| (model.name, model.about))
        .chain([(keys::VIRTIO_NET, "An ordinary NIC, for siw or rxe")]);
    section("Cards", cards.map(|(name, about)| vec![name.into(), about.into()]));
    say!(
        "\nBuilt-in peers\n  {}\n\nActions\n  {}",
        keys::peers().join(" "),
        keys::actions().join(" ")
    );
    let common = sim::faults::points(&idle_peer());
    points(
        "Points of every card, peer and siw node on iWARP, with their fields (* can be matched, but not set)",
        common.iter().copied(),
    );
    say!("  start, power-on, mark.NAME");
    points("Points on RoCEv2, in place of MPA's and `fpdu`", card::ROCE.points.iter());
    say!("\nFields of a connection, wherever there is one");
    say!("  local* local_port* remote* remote_port*");
    say!("  src* src_port* dst* dst_port* at rx and tx");
    language.models.iter().for_each(|model| card(model));
    Ok(())
}
