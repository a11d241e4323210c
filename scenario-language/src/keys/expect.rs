//! A node's `expect` table.

use super::Context;
use crate::Expectations;
use crate::forms::{number, one_of};
use crate::patterns::Searched;
use crate::table::Table;
use crate::tree::Read;
use firmware::gate::ViolationKind;
use setup::agent::VerbsRule;
use sim::PeerKind;

/// Whose expectations they are.
#[derive(Clone, Copy)]
pub enum Of {
    Guest,
    /// A guest's further card.
    Card,
    Peer(PeerKind),
}

pub fn declare(
    table: &mut Table,
    expect: &mut Expectations,
    of: Of,
    context: &Context,
) -> Read<()> {
    let patterns = |subject| context.patterns.form(subject).list();
    table.inner("expect", "key", "What the node must show", |table| {
        if matches!(of, Of::Guest | Of::Peer(PeerKind::RpingClient)) {
            declare_exit(table, expect)?;
        }
        if let Of::Card = of {
            return declare_violations(table, expect);
        }
        let (wanted, forbidden) = match of {
            Of::Guest => (Searched::ScriptOutput, Searched::ForbiddenScriptOutput),
            Of::Card | Of::Peer(_) => (Searched::Lines, Searched::Lines),
        };
        table
            .key("output", patterns(wanted), "Regular expressions that must match the output")
            .or(Vec::new(), &mut expect.output)?;
        let about = "Regular expressions that must not match the output";
        table.key("no-output", patterns(forbidden), about).or(Vec::new(), &mut expect.no_output)?;
        if let Of::Peer(_) = of {
            return Ok(());
        }

        let about = "Regular expressions that must match the kernel log; a report that one matches \
                     is no failure";
        table
            .key("kernel-log", patterns(Searched::Lines), about)
            .or(Vec::new(), &mut expect.kernel_log)?;
        let about = "Regular expressions that must not match the kernel log";
        table
            .key("no-kernel-log", patterns(Searched::Lines), about)
            .or(Vec::new(), &mut expect.no_kernel_log)?;
        let about =
            "Regular expressions for the kernel's reports that are no failure, and need not come";
        table
            .key("known-reports", patterns(Searched::Lines), about)
            .or(Vec::new(), &mut expect.known_reports)?;
        let about = "A regular expression that must match the stack of a stuck task";
        table
            .key("hang", context.patterns.form(Searched::Lines), about)
            .optional(&mut expect.hang)?;
        let rules = one_of("rule", VerbsRule::ALL.into(), |rule| rule.name()).list();
        table
            .key("wrong-answers", rules, "Rules that `verbs` must see broken, which is no failure")
            .or(Vec::new(), &mut expect.wrong_answers)?;
        declare_violations(table, expect)
    })
}

fn declare_violations(table: &mut Table, expect: &mut Expectations) -> Read<()> {
    let kinds = one_of("violation", ViolationKind::ALL.into(), |kind| kind.name()).list();
    table
        .key("violations", kinds, "Kinds of contract violation that must occur, and are no failure")
        .or(Vec::new(), &mut expect.violations)?;
    Ok(())
}

fn declare_exit(table: &mut Table, expect: &mut Expectations) -> Read<()> {
    const DEFAULT: Option<i32> = Some(0);
    let is_default = expect.exit == DEFAULT && !expect.exit_is_written;
    let mut written = if is_default { None } else { Some(expect.exit) };
    table
        .key("exit", number(0..=255).or_word("any"), "The exit status. Default 0")
        .optional(&mut written)?;
    expect.exit = written.unwrap_or(DEFAULT);
    expect.exit_is_written = written.is_some();
    Ok(())
}
