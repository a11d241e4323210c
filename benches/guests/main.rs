//! What guests get from the cards, each figure beside its baseline from the same run.
//! Words on the command line pick the groups: `siw`, `intel`, `roce`, `recording`, `boot`, `idle`, `clients`, `snapshots`, `spread`, `quick`, `lockstep`.

mod commands;
mod lockstep;
mod snapshots;
mod traffic;

use setup::Setup;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How often each row is measured.
fn rounds() -> usize {
    std::env::var("RNICSIM_BENCH_ROUNDS").ok().and_then(|rounds| rounds.parse().ok()).unwrap_or(5)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The medians of both. They take turns, so that a busy machine slows both alike.
fn in_turns(
    ours: impl Fn() -> Result<f64>,
    baseline: impl Fn() -> Result<f64>,
) -> Result<[f64; 2]> {
    let rounds = (0..rounds()).map(|_| Ok((ours()?, baseline()?)));
    let (ours, baseline) = rounds.collect::<Result<(Vec<_>, Vec<_>)>>()?;
    Ok([median(ours), median(baseline)])
}

fn row(work: &str, ours: f64, baseline: f64, unit: &str) {
    println!("{work:<48} {ours:>9.1} {baseline:>9.1} {unit:<6} {:>7.2}", ours / baseline);
}

fn main() -> Result<()> {
    let picked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let (wants, setup) = (
        |group: &str| picked.is_empty() || picked.iter().any(|word| word == group),
        Setup::new(cards::ALL, Default::default())?,
    );
    println!(
        "{:<48} {:>9} {:>9} {:<6} {:>7}",
        format!("median of {}", rounds()),
        "ours",
        "baseline",
        "",
        "ratio"
    );
    let groups: [(&str, &dyn Fn() -> Result<()>); 11] = [
        ("siw", &|| traffic::chelsio_against_siw(&setup)),
        ("intel", &|| traffic::intel_against_siw(&setup)),
        ("roce", &|| traffic::roce_against_rxe(&setup)),
        ("recording", &|| traffic::recording(&setup)),
        ("boot", &|| commands::boot(&setup)),
        ("idle", &commands::idle),
        ("clients", &commands::clients),
        ("snapshots", &snapshots::against_fresh),
        ("spread", &snapshots::spread),
        ("quick", &snapshots::against_release),
        ("lockstep", &|| lockstep::costs(&setup)),
    ];
    groups.iter().filter(|group| wants(group.0)).try_for_each(|group| group.1())
}
