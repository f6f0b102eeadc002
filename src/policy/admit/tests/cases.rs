//! Single cases of `admit` that the steps in `model` cannot reach.

use super::{Real, Told, terms};
use crate::{
    domain::{
        call::{IllegalMove, State},
        time::Time,
    },
    policy::admit::{Counter, Defect, ReadSet, SendResult, WorkingSet, changes},
};

#[test]
fn word_that_a_rolled_back_start_sent_nothing_leaves_another_replicas_send_alone() {
    let mut real = Real::new();
    assert_eq!(
        real.ask(1, 150, None),
        Told::Made(State::PendingApproval, None)
    );
    let (id, stored) = (real.ids[0], real.set.call(real.ids[0]).unwrap().clone());
    let [lost, sending] = [7, 8].map(|attempt| {
        real.set.put(stored.clone());
        real.approve_and_start(0, 1, 150, attempt);
        real.set.call(id).unwrap().sending.attempt
    });
    for (attempt, state) in [(lost, State::Executing), (sending, State::Approved)] {
        real.set
            .finish(id, attempt, SendResult::NotSent(String::new()));
        assert_eq!(real.set.call(id).unwrap().state(), state);
    }
}

#[test]
fn a_row_that_was_not_loaded_is_a_defect_and_never_reads_as_absent() {
    let real = Real::new();
    let outcome = |forget: fn(&mut ReadSet)| {
        let arrival = real.arrival(1, 10, Some(1));
        let mut read_set = arrival.read_set(&real.set.tagger);
        forget(&mut read_set);
        let mut set = WorkingSet::new(
            Time(0),
            real.set.tagger.clone(),
            real.set.global.clone(),
            real.set.surroundings.clone(),
        );
        set.mark_loaded(&read_set);
        for tag in read_set.counters {
            set.put_counter(tag, Counter::default());
        }
        set.arrive(arrival);
        set.take_changes().err()
    };
    assert_eq!(outcome(|_| {}), None);
    assert_eq!(
        outcome(|read_set| read_set.counters.truncate(1)),
        Some(Defect::NotLoaded("a counter"))
    );
    assert_eq!(
        outcome(|read_set| read_set.keys.clear()),
        Some(Defect::NotLoaded("a key"))
    );
    assert_eq!(
        outcome(|read_set| read_set.requests.clear()),
        Some(Defect::NotLoaded("a tag"))
    );
    assert_eq!(
        outcome(|read_set| read_set.repeats = None),
        Some(Defect::NotLoaded("a tag"))
    );
    assert_eq!(
        outcome(|read_set| read_set.subjects.clear()),
        Some(Defect::NotLoaded("a tag"))
    );
}

#[test]
fn starting_a_call_that_nobody_approved_is_a_defect_and_gives_no_proof() {
    let mut real = Real::new();
    real.ask(1, 150, None);
    let call = real.ids[0];
    let note = changes::EventNote::gateway(Vec::new());
    assert!(
        real.set
            .begin_approved(call, &terms(1), note, |_| {})
            .is_none()
    );
    let illegal = IllegalMove {
        call,
        from: State::PendingApproval,
        to: State::Executing,
    };
    assert_eq!(
        real.set.take_changes().err(),
        Some(Defect::IllegalMove(illegal))
    );
}

#[test]
fn a_simulation_can_take_a_new_call_to_any_state() {
    for amount in [10, 150] {
        for state in State::ALL {
            let mut real = Real::new();
            real.ask(1, amount, None);
            real.set.simulate_state(real.ids[0], state);
            assert_eq!(real.set.call(real.ids[0]).unwrap().state(), state);
        }
    }
}
