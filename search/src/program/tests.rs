use super::*;
use rand_pcg::Pcg32;

fn base(card: &str) -> Scenario {
    scenario(&Language::new(cards::ALL), card, None).unwrap()
}

/// What a script's steps make, and what they use that no earlier one has made.
fn unknown_names(script: &str) -> Vec<String> {
    const MAKERS: [&str; 12] = [
        "listen",
        "connect",
        "accept",
        "reject",
        "request",
        "qp",
        "pd",
        "cq",
        "srq",
        "region",
        "window",
        "multicast",
    ];
    let name = regex::Regex::new(r"^([cslw]\d+(-memory)?|common|pool|domain)$").unwrap();
    let (mut made, mut unknown) = (Vec::new(), Vec::new());
    for line in script.lines().filter_map(|line| line.split_once("try ")) {
        let words = Vec::from_iter(line.1.split([' ', '=']));
        made.extend(MAKERS.contains(&words[0]).then(|| words[1]));
        unknown.extend(
            words
                .iter()
                .filter(|word| name.is_match(word) && !made.contains(word))
                .map(|word| word.to_string()),
        );
    }
    unknown
}

#[test]
fn any_program_uses_only_what_it_has_made_and_waits_only_for_marks_that_are_set() {
    let (generator, dice) = (
        Generator { has_kernel_side: true, has_srqs: true, is_roce: false },
        &mut Pcg32::new(1, 0),
    );
    let mut steps = std::collections::BTreeSet::new();
    for card in ["chelsio-t5", "intel-e810", "rxe"] {
        let (guests, mut program) = (base(card).topology.guests, Program::plain());
        for _ in 0..300 {
            program = generator.vary(&generator.draw(dice), &program, dice);
            let scripts = program.scripts(is_roce(&guests));
            for (script, other) in scripts.iter().zip(scripts.iter().rev()) {
                assert_eq!(unknown_names(script), [""; 0], "{script}");
                for mark in script
                    .lines()
                    .filter_map(|line| line.strip_prefix("try wait-mark ")?.split(' ').next())
                {
                    assert!(other.contains(&format!("\nmark {mark} ")), "{mark}");
                }
                steps.extend(script.lines().filter_map(|line| {
                    Some(line.split_once("try ")?.1.split(' ').next()?.to_owned())
                }));
            }
        }
    }
    assert!(steps.len() >= 30, "{steps:?}");
}

#[test]
fn no_program_uses_the_kernels_verbs_where_the_guests_cannot() {
    let (generator, dice) = (
        Generator { has_kernel_side: false, has_srqs: true, is_roce: false },
        &mut Pcg32::new(1, 0),
    );
    let foreign = Program { in_kernel: [true; 2], ..Program::plain() };
    for _ in 0..100 {
        let programs = [
            generator.draw(dice),
            generator.vary(&foreign, &foreign, dice),
            generator.fit(foreign.clone()),
        ];
        assert!(programs.iter().all(|program| program.in_kernel == [false; 2]));
    }
}

#[test]
fn the_card_and_its_transport_are_the_ones_that_were_asked_for() {
    let language = Language::new(cards::ALL);
    let transport = |card, wanted| {
        scenario(&language, card, wanted)
            .map(|made| made.topology.guests[1].cards[0].transport.name)
            .ok()
    };
    assert_eq!(transport("intel-e810", None), Some("roce"));
    assert_eq!(transport("intel-e810", Some("iwarp")), Some("iwarp"));
    assert_eq!([transport("siw", None), transport("rxe", None)], [Some("iwarp"), Some("roce")]);
    assert_eq!([transport("siw", Some("roce")), transport("nothing", None)], [None, None]);
}

#[test]
fn programs_that_are_chosen_for_their_rare_steps_have_more_kinds_of_step() {
    let generator = Generator { has_kernel_side: true, has_srqs: true, is_roce: true };
    let words = |is_counted: bool| {
        let (mut usage, mut all, dice) = (Usage::default(), BTreeSet::new(), &mut Pcg32::new(1, 0));
        for _ in 0..40 {
            let program = match is_counted {
                true => generator.draw_unusual(&usage, dice),
                false => generator.draw(dice),
            };
            usage.add(&program, true);
            all.extend(program.words(true));
        }
        all.len()
    };
    assert!(words(true) * 100 > words(false) * 105);
}
