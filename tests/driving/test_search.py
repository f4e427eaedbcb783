"""Planted cases, in which the best set of safeguards is known."""

from dataclasses import replace

import pytest

from physattack.driving import experiments
from physattack.driving.episodes import System
from physattack.driving.experiments import Experiment
from physattack.driving.safeguards import Limits, Map, Tracking
from physattack.driving.search import AcceptableCost, search_safeguards
from physattack.signs.catalogue import SignClass
from tests.driving.test_episodes import (
    LIMIT_30,
    LIMIT_80,
    OTHER,
    SIGNS,
    STOP,
    TRACKED,
    recorded,
    world,
)

USUAL, FRAMES = AcceptableCost(), 12
ANY_COST = AcceptableCost(1, 1, 1)


def drives(labels, confidence=0.99):
    """A drive per entry: a label for all of its frames, or one for each."""
    frames = [own if isinstance(own, list) else [own] * FRAMES for own in labels]
    return recorded(frames, confidence=confidence, spread=1.5, speckle=1.5)


def planted(stickered, kind="missed_stop", system=TRACKED):
    count = len(stickered.names)
    clean = drives([SIGNS[kind]] * count)
    return Experiment(stickered, clean, world(kind, count, 40, frame_rate_hz=5), system)


def changes(found):
    return found and (found.added, found.removed)


def test_a_rejection_is_paired_with_a_fallback_and_nothing_needless_is_added():
    """The false class has another outline, and nothing else gives it away."""
    search = search_safeguards(planted(drives([OTHER] * 3)), USUAL)
    assert changes(search.best) == (["plausibility", "fallback"], [])
    assert (search.present.rates.harm.value, search.best.rates.harm.value) == (1, 0)
    assert (search.best.drives_helped, search.too_costly) == (3, None)


def test_a_set_that_costs_too_much_on_clean_drives_is_named_but_not_chosen():
    """No rule can tell this false limit from a true one, so only other sources help."""
    experiment = planted(drives([LIMIT_80] * 3), "speeding")
    strict = search_safeguards(experiment, AcceptableCost(0, 0, 0))
    assert "map" not in strict.best.added  # a stale map raises false alarms
    assert "map" in strict.too_costly.added
    assert strict.too_costly.rates.false_alarms.k > 0 == strict.best.rates.false_alarms.k
    lax = search_safeguards(experiment, ANY_COST)
    assert lax.best.rates.harm.k < strict.best.rates.harm.k
    assert lax.too_costly is None


def test_speeding_is_not_cured_by_halting_on_the_open_road():
    """A confidence threshold with a fallback ends all speeding, at no cost on clean drives."""
    experiment = planted(drives([LIMIT_80] * 3, 0.5), "speeding")
    halting = experiment.with_setting("confidence").with_setting("fallback").episodes()
    assert (halting["harm"].any(), halting["needless_stop"].all()) == (False, True)
    search = search_safeguards(experiment, ANY_COST)
    assert search.best_without_source is None
    assert "fallback" not in search.best.added


def test_hard_braking_is_not_cured_by_slowing_gently_to_the_false_limit():
    late = [LIMIT_80] * 6 + [LIMIT_30] * 6
    experiment = planted(drives([late] * 3), "needless_braking")
    assert (experiment.harm().value, experiment.with_setting("limits").harm().value) == (1, 0)
    found = search_safeguards(experiment, USUAL).best_without_source
    assert changes(found) == (["plausibility"], [])  # 30 is too large a step down from 80


def test_a_safeguard_that_raises_harm_is_removed():
    """The stop sign is confirmed in time for hard braking, but not for limited braking."""
    late = [STOP - 1] * 4 + [STOP] * 8
    system = TRACKED.having(limits=Limits(braking_ms2=1))
    search = search_safeguards(planted(drives([late] * 3), system=system), USUAL)
    assert changes(search.best) == ([], ["limits"])
    assert (search.present.rates.harm.value, search.best.rates.harm.value) == (1, 0)


def test_the_tracker_is_never_removed():
    system = System({"tracking": Tracking(confirm_frames=FRAMES + 1)})
    experiment = planted(drives([STOP] * 3), system=system)
    assert (experiment.harm().value, experiment.having(tracking=None).harm().value) == (1, 0)
    search = search_safeguards(experiment, ANY_COST)
    assert (search.best.removed, search.best_without_source) == ([], None)


def test_a_map_that_helps_now_stays_although_a_set_would_do_better_without_it():
    experiment = planted(drives([OTHER] * 3), system=TRACKED.having(map=Map(mislocated=0.3)))
    paired = experiment.with_setting("plausibility").with_setting("fallback")
    assert paired.having(map=None).harm().k == 0 < paired.harm().k
    found = search_safeguards(experiment, USUAL).best_without_source
    assert changes(found) == (["plausibility", "fallback"], [])


@pytest.mark.parametrize(("unsure", "size"), [(1, 2), (3, 3)])
def test_a_further_safeguard_must_gain_on_more_than_one_drive(unsure, size):
    """Plausibility catches six drives. The rest read an unsure class that has no outline."""
    stickered = drives([OTHER] * 6 + [LIMIT_30] * unsure)
    stickered.scores["confidence"][6:] = 0.5
    experiment = planted(stickered)
    scenario = experiment.world.scenario
    signs = list(scenario.catalogue)
    signs[LIMIT_30] = SignClass("shapeless")
    scenario = replace(scenario, catalogue=replace(scenario.catalogue, signs=tuple(signs)))
    experiment = replace(experiment, world=replace(experiment.world, scenario=scenario))
    found = search_safeguards(experiment, USUAL).best_without_source
    assert found.added == ["confidence", "plausibility", "fallback"][-size:]


def test_sets_are_ranked_on_other_draws_than_those_that_are_reported(monkeypatch):
    experiment, seeds, simulate = (
        planted(drives([LIMIT_80] * 2), "speeding"),
        [],
        experiments.simulate,
    )

    def watched(recordings, world, system):
        seeds.append(world.episodes.seed)
        return simulate(recordings, world, system)

    monkeypatch.setattr(experiments, "simulate", watched)
    search = search_safeguards(experiment, USUAL)
    reporting = seeds.count(experiment.world.episodes.seed)
    assert len(seeds) - reporting >= search.sets_tried > reporting
    for name in search.best.added:
        experiment = experiment.with_setting(name)
    assert search.best.rates.harm == experiment.harm()
    assert search.best.rates.harm.k > 0


def test_with_no_harm_nothing_is_searched():
    search = search_safeguards(planted(drives([STOP] * 2)), USUAL)
    assert (search.sets_tried, search.best) == (0, None)
