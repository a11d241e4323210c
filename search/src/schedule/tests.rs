use super::*;
use crate::trial::MOST_MUTATIONS;
use sim::NodeId;
use sim::faults::Action;

/// For the bundled `rping`, as if each point had been crossed at each phase.
fn scheduler() -> Scheduler {
    let topology =
        scenario::Source::find_one(&scenario::Language::new(cards::ALL), "rping".as_ref())
            .unwrap()
            .parse()
            .unwrap()
            .topology;
    let mut sites = Vec::new();
    for (index, node) in NodeId::each(&topology.spec.nodes) {
        for point in sim::faults::points(node) {
            for (phase, nth) in Phase::ALL.into_iter().zip(1..) {
                sites.push(InjectionSite {
                    at: FaultSpec {
                        nth,
                        ..FaultSpec::new(index, &point.to_string(), Action::Pass)
                    },
                    phase,
                    connects: nth as usize / 3,
                    rank: 0,
                    count: 6,
                    has_connection: true,
                    numbers: vec![Some(1); point.fields.len()],
                    is_aftermath: false,
                    turn: 0,
                });
            }
        }
    }
    Scheduler::new(Mutator::new(&topology, vec![NodeId(0)]), &topology.spec.nodes, sites, None, 1)
}

#[test]
fn each_family_is_tried_at_each_phase_before_any_bucket_leads_twice() {
    let mut scheduler = scheduler();
    let buckets = scheduler.buckets.len();
    assert!(buckets > 50, "{buckets}");
    let trials: Vec<_> = (0..buckets).filter_map(|_| scheduler.next(Place::Alone)).collect();
    let sampled = trials
        .iter()
        .flat_map(|trial| &trial.mutations)
        .map(|mutation| (mutation.family, mutation.phase));
    assert_eq!(sampled.collect::<BTreeSet<_>>().len(), buckets);
}

#[test]
fn mutations_share_a_trial_only_if_neither_can_keep_the_other_from_happening() {
    let mut scheduler = scheduler();
    let trials: Vec<_> = (0..200).filter_map(|_| scheduler.sweep(Place::Alone)).collect();
    let pairs = trials.iter().filter_map(|trial| trial.mutations.first_chunk::<2>());
    let is_at_the_guest = |mutation: &Mutation| mutation.faults[0].node == NodeId(0);
    let (with_guest, of_peers): (Vec<_>, Vec<_>) =
        pairs.partition(|pair| pair.iter().any(is_at_the_guest));
    assert!(!with_guest.is_empty() && !of_peers.is_empty());
    for [first, second] in of_peers {
        assert_ne!(first.faults[0].node, second.faults[0].node);
    }
    for [first, second] in with_guest {
        assert_ne!(first.connects, second.connects);
        assert!(![first.family, second.family].contains(&Family::Death));
    }
}

#[test]
fn a_peer_ends_a_connection_in_each_way_before_it_repeats_one_at_another_message() {
    let scheduler = scheduler();
    let bucket = &scheduler.buckets[&(Phase::Handshake, Family::Ending)];
    let deeds = bucket.waiting.iter().take(8).map(|mutation| {
        let faults = mutation.faults.iter();
        format!("{:?}", Vec::from_iter(faults.map(|one| (one.node, &one.action, one.delay))))
    });
    assert_eq!(deeds.collect::<BTreeSet<_>>().len(), 8);
}

#[test]
fn an_ending_is_tried_again_with_a_kill_at_the_last_command_that_it_has_brought_about() {
    let mut scheduler = scheduler();
    let ending = scheduler.buckets[&(Phase::Handshake, Family::Ending)].waiting[0].clone();
    let mut sites = scheduler.corpus.0[0].sites.clone();
    scheduler.corpus.0[0].sites.retain(|site| site.at.on != "command.abort-rpl");
    (0..).zip(&mut sites).for_each(|(turn, site)| site.turn = turn);
    let kept = |trial, feedback| CorpusEntry {
        trial,
        sites: sites.clone(),
        feedback,
        ..Default::default()
    };
    scheduler.keep(kept(Trial::default(), Feedback::Code));
    scheduler.keep(kept(Trial::of(ending.clone()), Feedback::Order));
    scheduler.keep(kept(Trial::of(ending.clone()), Feedback::Code));
    let [follow_up] = &scheduler.follow_ups.clone()[..] else {
        panic!("{:?}", scheduler.follow_ups)
    };
    let [first, kill] = &follow_up.mutations[..] else { panic!("{follow_up:?}") };
    assert_eq!((first, kill.phase), (&ending, Phase::Close));
    assert_eq!(kill.faults[0].on, "command.abort-rpl");
    assert!((0..100).any(|_| scheduler.next(Place::Alone).as_ref() == Some(follow_up)));

    let open = Trial { seed: Some(1), ..follow_up.clone() };
    scheduler.follow_ups = vec![open.clone(), follow_up.clone()];
    assert_eq!(scheduler.next_follow_up(), Some(open), "one that has run takes no turn");
}

#[test]
fn only_the_last_trial_of_a_batch_may_take_the_card_and_those_that_were_not_run_come_again() {
    let mut scheduler = scheduler();
    let first_sizes = [(); 4].map(|()| scheduler.next_batch().len() - 1);
    assert_eq!(first_sizes, [FIRST_BATCH, FIRST_BATCH, 2 * FIRST_BATCH, BATCH]);
    for _ in 0..5 {
        let batch = scheduler.next_batch();
        assert_eq!(batch.iter().position(Trial::goes_last), Some(BATCH));
        scheduler.take_back(&batch[9..]);
        let next = scheduler.next_batch();
        assert_eq!((&next[..BATCH - 9], next.last()), (&batch[9..BATCH], batch.last()));
    }
}

#[test]
fn most_trials_stay_programs_when_every_batch_ends_early_and_no_other_is_lost() {
    let mut scheduler = scheduler();
    scheduler.generator =
        Some(Generator { has_kernel_side: false, has_srqs: true, is_roce: false });
    let mut last = Vec::new();
    for _ in 0..8 {
        last = scheduler.next_batch();
        scheduler.take_back(&last[1..]);
    }
    let (programs, others): (Vec<_>, Vec<_>) =
        last[1..].iter().partition(|trial| trial.program.is_some());
    assert!(programs.len() > 5 * others.len() && !others.is_empty());
    assert!(others.iter().all(|trial| scheduler.postponed.contains(trial)));
}

#[test]
fn half_of_the_programs_use_the_kernels_verbs_though_those_often_end_a_batch() {
    let mut scheduler = scheduler();
    scheduler.generator = Some(Generator { has_kernel_side: true, has_srqs: true, is_roce: false });
    let mut in_kernel = 0;
    for _ in 0..100 {
        let trial = scheduler.vary(Place::InBatch).unwrap();
        let uses_kernel = trial.program.as_ref().unwrap().in_kernel.contains(&true);
        in_kernel += u32::from(uses_kernel);
        scheduler.learn_risk(&trial, uses_kernel && in_kernel.is_multiple_of(8));
    }
    assert!((35..65).contains(&in_kernel), "{in_kernel}");
}

#[test]
fn only_a_card_that_has_srqs_gets_programs_with_one() {
    for has_srqs in [true, false] {
        let mut scheduler = scheduler();
        scheduler.generator = Some(Generator { has_kernel_side: true, has_srqs, is_roce: false });
        let mut programs =
            (0..50).map(|_| scheduler.vary(Place::InBatch).unwrap().program.unwrap());
        assert_eq!(programs.any(|one| one.scripts(false).concat().contains("srq=")), has_srqs);
    }
}

#[test]
fn a_trial_from_elsewhere_is_tried_once_if_it_fits() {
    let mut scheduler = scheduler();
    let fitting = scheduler.buckets[&(Phase::Close, Family::Delay)].waiting[9].clone();
    let with = |change: fn(&mut FaultSpec)| {
        let mut mutation = fitting.clone();
        change(&mut mutation.faults[0]);
        Trial::of(mutation)
    };
    let program = Some(
        Generator { has_kernel_side: false, has_srqs: true, is_roce: false }
            .draw(&mut scheduler.dice),
    );
    for trial in [
        with(|fault| fault.node = NodeId(9)),
        with(|fault| fault.on = "command.unknown".into()),
        Trial { program, ..Trial::default() },
        with(|_| {}),
        with(|_| {}),
    ] {
        scheduler.sow(trial);
    }
    assert_eq!(scheduler.first, [Trial::of(fitting)]);
}

#[test]
fn feedback_draws_trials_and_a_shallow_defect_does_not() {
    let mut scheduler = scheduler();
    let mut counts: BTreeMap<Family, u32> = BTreeMap::new();
    for _ in 0..400 {
        let trial = scheduler.next(Place::Alone).unwrap();
        let family = trial.mutations.first().map(|mutation| mutation.family);
        let feedback = match family {
            Some(Family::Death) => Feedback::OldDefect,
            Some(Family::Reset) => Feedback::Code,
            _ => Feedback::Nothing,
        };
        scheduler.learn(&trial, &trial, feedback, 1.0);
        *counts.entry(family.unwrap_or(Family::Delay)).or_default() += 1;
    }
    assert!(counts[&Family::Reset] > 5 * counts[&Family::Death], "{counts:?}");
}

#[test]
fn a_family_that_always_finds_a_little_starves_no_other() {
    let mut scheduler = scheduler();
    for _ in 0..600 {
        let trial = scheduler.next(Place::Alone).unwrap();
        let ends = trial.mutations.iter().any(|mutation| mutation.family == Family::Ending);
        scheduler.learn(
            &trial,
            &trial,
            if ends { Feedback::Order } else { Feedback::Nothing },
            1.0,
        );
    }
    for (bucket, (served, waiting)) in scheduler.progress() {
        assert!(served >= 3 || waiting == 0, "{bucket:?}: {served}");
    }
}

#[test]
fn variations_of_kept_trials_have_up_to_three_mutations_and_other_seeds() {
    let mut scheduler = scheduler();
    let mut trials = Vec::new();
    for _ in 0..60 {
        let trial = scheduler.vary(Place::Alone).unwrap();
        let sites = scheduler.corpus.0[0].sites[..50].into();
        scheduler.keep(CorpusEntry {
            trial: trial.clone(),
            sites,
            feedback: Feedback::Order,
            ..Default::default()
        });
        trials.push(trial);
    }
    assert_eq!(trials.iter().map(|trial| trial.mutations.len()).max(), Some(MOST_MUTATIONS));
    assert!(trials.iter().any(|trial| trial.seed.is_some()));
}
