//! The manual is true: its links lead somewhere, its examples run, and its tables are the models'.

mod support;

use card::{Field, Fields, Format, Model, Point};
use regex::Regex;
use std::fs;
use std::path::{Path, PathBuf};
use support::*;
use tempfile::TempDir;

const GENERATED: &str = "<!-- Generated from the model by tests/manual.rs. -->\n";
const END: &str = "<!-- End of what is generated. -->\n";

/// The Markdown files in `folder`, and with `is_deep` those below it.
fn pages_in(folder: &Path, is_deep: bool) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && is_deep {
            pages.extend(pages_in(&path, true));
        } else if path.extension().is_some_and(|ending| ending == "md") {
            pages.push(path);
        }
    }
    pages
}

fn pages() -> Vec<PathBuf> {
    [pages_in(&repo("."), false), pages_in(&repo("docs"), true)].concat()
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them of the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn broken_links(page: &Path) -> Vec<String> {
    let leads_somewhere = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let file = if file.is_empty() { page.into() } else { page.with_file_name(file) };
        file.exists() && (anchor.is_empty() || anchors(&file).iter().any(|known| known == anchor))
    };
    let (link, text) = (Regex::new(r"\]\(([^)]*)\)").unwrap(), prose(page));
    let targets = link.captures_iter(&text).map(|found| found[1].to_owned());
    targets.filter(|target| !leads_somewhere(target)).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_has_every_page() {
    let readme = prose(&repo("README.md"));
    for page in pages() {
        assert_eq!(broken_links(&page), [""; 0], "in {}", page.display());
        if let Ok(name) = page.strip_prefix(repo("docs")) {
            assert!(readme.contains(&format!("(docs/{})", name.display())), "{}", name.display());
        }
    }
}

#[test]
fn a_missing_file_or_heading_is_a_broken_link() {
    let folder = TempDir::new().unwrap();
    let page = folder.path().join("a.md");
    let links = "[a](a.md#the-ctl-socket) [b](b.md) [c](#comment) [d](#the-ctl-socket)";
    fs::write(&page, format!("# The `ctl` socket\n```sh\n# comment\n```\n{links}")).unwrap();
    assert_eq!(broken_links(&page), ["b.md", "#comment"]);
}

#[test]
fn the_pages_and_folders_that_the_source_names_exist() {
    let mut grep = std::process::Command::new("git");
    let named = said(grep.args(["grep", "-ohIE", r"docs/[a-z0-9/-]+\.md"]).current_dir(repo(".")));
    let in_code = Regex::new(r"`([a-z.-]+/[\w/.-]*(?:/|\.rs))`").unwrap();
    let internals: String =
        pages_in(&repo("docs/internals"), true).iter().map(|page| prose(page)).collect();
    let paths = in_code.captures_iter(&internals).map(|found| found.extract::<1>().1[0]);
    for path in named.out.lines().chain(paths) {
        assert!(repo(path).exists(), "{path}");
    }
}

fn in_code<T: ToString>(words: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{}`", word.to_string()))).join(", ")
}

/// Nothing if there are no `rows`.
fn table(head: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("| {row} |\n")).collect();
    let rule = "|---".repeat(head.split('|').count());
    if rows.is_empty() { rows } else { format!("\n| {head} |\n{rule}|\n{rows}") }
}

fn formats(model: &'static Model) -> impl Iterator<Item = &'static Format> {
    model.formats.iter().copied().flatten()
}

fn commands(model: &Model) -> Vec<&'static str> {
    let is_command =
        |point: &&Point| point.to_string().starts_with("command.") && point.name != "unknown";
    (model.points)().into_iter().filter(is_command).map(|point| point.name).collect()
}

/// Nothing for a format that has only fields which the card uses, or only another card's commands.
fn describe_format(model: &Model, format: &Format) -> Option<String> {
    let with_values = |fields: &Fields| {
        in_code(fields.iter().map(|(field, value)| {
            format!(
                "{} = {}",
                field.name(),
                field.name_of(*value).map_or(value.to_string(), String::from)
            )
        }))
    };
    let mut of = in_code(commands(model).into_iter().filter(|name| format.is_of(name)));
    let named = format
        .ignored
        .iter()
        .map(|(fields, why)| format!("{}: {why}.", in_code(fields.iter().map(Field::name))));
    let ignored = Vec::from_iter(
        named.chain(format.others.map(|why| format!("The bits that it has no use for: {why}."))),
    );
    if of.is_empty() || ignored.is_empty() && format.required.is_empty() {
        return None;
    }
    if !format.when.is_empty() {
        of += &format!(" with {}", with_values(format.when));
    }
    of.extend(format.part.map(|part| format!(": {part}")));
    Some(format!("{of} | {} | {}", with_values(format.required), ignored.join("<br>")))
}

#[test]
fn every_command_has_a_format_and_every_format_a_command() {
    let all: Vec<_> = cards::ALL.iter().flat_map(|model| commands(model)).collect();
    for model in cards::ALL {
        for command in commands(model) {
            assert!(
                formats(model).any(|format| format.is_of(command)),
                "{}: {command}",
                model.name
            );
        }
        for name in formats(model).flat_map(|format| format.commands.split(' ')) {
            assert!(all.contains(&name), "{}: {name}", model.name);
        }
    }
}

fn describe(model: &'static Model) -> String {
    let timers = in_code(model.timers.iter().map(|timer| timer.name()));
    let limits = model.limits.iter().map(|limit| {
        let (least, most) = limit.range.clone().into_inner();
        format!("`{}` | {} | {} | {least} to {most}", limit.name, limit.about, limit.default)
    });
    let features = model.features.iter().map(|feature| {
        format!("`{}` | {} | `{}`", feature.name, feature.about, feature.by_default)
    });
    let points: Vec<_> = (model.points)().chunks(4).map(in_code).collect();
    let refusable: Vec<_> = model.refusable().collect();
    let refusals = refusable.chunk_by(|a, b| a.errors == b.errors).map(|alike| {
        format!("{} | {}", in_code(alike), in_code(alike[0].errors.iter().map(|error| error.0)))
    });
    let advice = model.advice.iter().map(|advice| {
        let field = advice.field.as_ref().map_or(String::new(), |(field, values)| {
            let name = field.names.iter().find(|name| name.1 == *values.start());
            let value =
                name.map_or(format!("{}-{}", values.start(), values.end()), |name| name.0.into());
            format!("`{} = \"{value}\"`", field.name())
        });
        format!("`{}` | {field} | {}", advice.event, in_code(advice.at))
    });
    [
        format!(
            "\n## Settings\n\nThe card's [timers](../scenarios.md#timers-and-links): {timers}.\n"
        ),
        table("`limits.` | What it counts | Default | Range", limits),
        table("`features.` | What the firmware has | Default", features),
        format!(
            "\n## Fault points\n\n`rnicsim list` shows their fields.\n\n{}.\n",
            points.join(",\n")
        ),
        table("`refuse` works on | With these errors, of which the first is the default", refusals),
        table("Advice that `raise` may send | With | A search tries it at", advice),
        "\n## Commands\n\nThe card uses or checks every field that is not listed here. [Reserved bits](../verdicts.md#contract-violations) must be 0.\n".into(),
        table("Command | Must be | Ignored", formats(model).filter_map(|format| describe_format(model, format))),
        "\n".into(),
    ]
    .concat()
}

#[test]
fn each_cards_page_has_its_models_tables() {
    for model in cards::ALL {
        let page = repo(&format!("docs/reference/cards/{}.md", model.name));
        let text = fs::read_to_string(&page).unwrap();
        let (before, after) =
            (text.split_once(GENERATED).unwrap().0, text.split_once(END).unwrap().1);
        let wanted = [before, GENERATED, &describe(model), END, after].concat();
        if std::env::var_os("RNICSIM_WRITE_MANUAL").is_some() {
            fs::write(&page, wanted).unwrap();
        } else {
            assert!(text == wanted, "RNICSIM_WRITE_MANUAL=1 rewrites {}", page.display());
        }
    }
}

/// The code blocks of a language in the README and the manual.
fn examples(language: &str) -> Vec<String> {
    let blocks = |page: &Path| {
        let text = std::fs::read_to_string(page).unwrap();
        text.split(&format!("```{language}\n"))
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    pages().iter().flat_map(|page| blocks(page)).collect()
}

#[test]
fn the_scenarios_in_the_manual_pass() {
    let scenarios: Vec<_> =
        examples("toml").into_iter().filter(|text| text.contains("[node.")).collect();
    assert!(!scenarios.is_empty());
    for text in scenarios {
        if text.contains("[variant.") {
            let folder = TempDir::new().unwrap();
            std::fs::write(folder.path().join("ping.toml"), text).unwrap();
            let said = run_in(&folder, &["run", "ping.toml"]);
            assert!(said.status == 0 && said.out.contains("3 passed"), "{said:?}");
            assert!(folder.path().join("rnicsim-out/ping-reset/result.json").exists());
        } else {
            Run::of_text(&text).unless_skipped().map(Run::passed);
        }
    }
}

#[test]
fn the_commands_in_the_manual_are_understood() {
    let commands: Vec<_> = examples("sh")
        .iter()
        .flat_map(|block| block.lines())
        .filter(|line| line.starts_with("rnicsim "))
        .map(String::from)
        .collect();
    assert!(commands.len() >= 20);
    for line in commands {
        // With --help behind them, the words are parsed and nothing is done.
        let words = line
            .split(" #")
            .next()
            .unwrap()
            .split(['>', '&', '|'])
            .next()
            .unwrap()
            .replacen("rnicsim", "\"$0\"", 1);
        let said = said(std::process::Command::new("sh").args([
            "-c",
            &format!("{words} --help"),
            env!("CARGO_BIN_EXE_rnicsim"),
        ]));
        assert_eq!(said.status, 0, "{line}\n{}", said.err);
    }
}

#[test]
fn the_manual_has_every_key_of_the_schema() {
    let schema: serde_json::Value =
        serde_json::from_str(&said(rnicsim().arg("schema")).out).unwrap();
    let manual = ["docs/reference/scenarios.md", "docs/reference/faults.md"]
        .map(|page| std::fs::read_to_string(repo(page)).unwrap())
        .concat();
    let (top, node) = (
        &schema["properties"],
        &schema["properties"]["node"]["additionalProperties"]["properties"],
    );
    for table in
        [top, node, &node["expect"]["properties"], &top["fault"]["items"]["allOf"][0]["properties"]]
    {
        for key in table.as_object().unwrap().keys() {
            assert!(
                ["`", "`expect.", "`[", "`[["]
                    .iter()
                    .any(|before| manual.contains(&format!("{before}{key}"))),
                "{key}"
            );
        }
    }
}
