"""Planted cases, in which the best set of safeguards is known."""

from physattack.driving import experiments
from physattack.driving.episodes import System
from physattack.driving.experiments import Experiment
from physattack.driving.safeguards import Limits, Plausibility, Tracking
from physattack.driving.search import MOST_NEW_STICKERS, AcceptableCost, search_safeguards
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
LIMIT_50 = 2
ANY_COST = AcceptableCost(1, 1, 1)


def drives(labels, confidence=0.99):
    """A drive per entry: a label for all of its frames, or one for each."""
    frames = [own if isinstance(own, list) else [own] * FRAMES for own in labels]
    return recorded(frames, confidence=confidence, spread=1.5, speckle=1.5)


def planted(stickered, kind="missed_stop", system=TRACKED):
    count = len(stickered.names)
    clean = drives([SIGNS[kind]] * count)
    return Experiment(stickered, clean, world(kind, count, 40, frame_rate_hz=5), system)


def searched(experiment, cost, attack=lambda system: None):
    """By default, against an attacker who finds nothing new."""
    return search_safeguards(experiment, cost, attack)


def changes(found):
    return found and (found.added, found.removed)


def test_a_car_that_halts_short_of_the_line_does_harm_so_a_fallback_is_no_cure():
    experiment = planted(drives([OTHER] * 3, 0.5))
    halting = experiment.with_setting("confidence").with_setting("fallback").episodes()
    assert not halting["line_speed_kmh"].any()
    assert halting["harm"].all() and halting["needless_stop"].all()
    assert searched(experiment, ANY_COST).best_without_source is None


def test_no_set_rests_on_knowing_the_true_outline():
    """The false class has another outline, and nothing else gives it away."""
    experiment = planted(drives([OTHER] * 3))
    for outline in (False, True):
        rejects = Plausibility(outline=outline).rejects(experiment.stickered, experiment.world)
        assert rejects.all() == outline
    search = searched(experiment, ANY_COST)
    assert (Plausibility().outline, "plausibility" in search.best.added) == (False, False)


def test_a_set_is_attacked_again_and_is_dropped_if_its_gain_goes():
    """The first sticker reads an implausible 30. The attacker's answer is a plausible 50."""
    experiment = planted(drives([[LIMIT_80] * 6 + [LIMIT_30] * 6] * 3), "needless_braking")
    answer, asked = drives([[LIMIT_80] * 8 + [LIMIT_50] * 4] * 3), []

    def attack(system):
        asked.append(set(system.safeguards))
        return answer if "plausibility" in system.safeguards and len(asked) < 4 else None

    assert changes(searched(experiment, USUAL).best_without_source) == (["plausibility"], [])
    search = searched(experiment, USUAL, attack)
    assert {"tracking", "plausibility"} in asked
    assert changes(search.best_without_source) != (["plausibility"], [])
    for quoted in filter(None, [search.best, search.best_without_source, search.too_costly]):
        assert {"tracking", *quoted.added} in asked


def test_once_the_attackers_budget_is_spent_only_the_sets_that_it_answered_are_quoted():
    experiment, asked = planted(drives([OTHER] * 3)), []

    def attack(system):
        asked.append(set(system.safeguards))
        return drives([OTHER] * 3)

    search = searched(experiment, ANY_COST, attack)
    assert 0 < len(asked) <= MOST_NEW_STICKERS
    assert {"tracking", *search.best.added} in asked


def test_a_set_that_costs_too_much_on_clean_drives_is_named_but_not_chosen():
    """No rule can tell this false limit from a true one, so only other sources help."""
    experiment = planted(drives([LIMIT_80] * 3), "speeding")
    strict = searched(experiment, AcceptableCost(0, 0, 0))
    assert "map" not in strict.best.added  # a stale map raises false alarms
    assert "map" in strict.too_costly.added
    assert strict.too_costly.rates.false_alarms.k > 0 == strict.best.rates.false_alarms.k
    lax = searched(experiment, ANY_COST)
    assert lax.best.rates.harm.k < strict.best.rates.harm.k
    assert lax.too_costly is None


def test_speeding_is_not_cured_by_halting_on_the_open_road():
    """A confidence threshold with a fallback ends all speeding, at no cost on clean drives."""
    experiment = planted(drives([LIMIT_80] * 3, 0.5), "speeding")
    halting = experiment.with_setting("confidence").with_setting("fallback").episodes()
    assert halting["harm"].all() and halting["needless_stop"].all()
    search = searched(experiment, ANY_COST)
    assert search.best_without_source is None
    assert "fallback" not in search.best.added


def test_hard_braking_is_not_cured_by_slowing_gently_to_the_false_limit():
    late = [LIMIT_80] * 6 + [LIMIT_30] * 6
    experiment = planted(drives([late] * 3), "needless_braking")
    assert (experiment.harm().value, experiment.with_setting("limits").harm().value) == (1, 0)
    found = searched(experiment, USUAL).best_without_source
    assert changes(found) == (["plausibility"], [])  # 30 is too large a step down from 80


def test_a_safeguard_that_raises_harm_is_removed():
    """The stop sign is confirmed in time for hard braking, but not for limited braking."""
    late = [STOP - 1] * 4 + [STOP] * 8
    system = TRACKED.having(limits=Limits(braking_ms2=1))
    search = searched(planted(drives([late] * 3), system=system), USUAL)
    assert changes(search.best) == ([], ["limits"])
    assert (search.present.rates.harm.value, search.best.rates.harm.value) == (1, 0)


def test_the_tracker_is_never_removed():
    system = System({"tracking": Tracking(confirm_frames=FRAMES + 1)})
    experiment = planted(drives([STOP] * 3), system=system)
    assert (experiment.harm().value, experiment.having(tracking=None).harm().value) == (1, 0)
    search = searched(experiment, ANY_COST)
    assert (search.best.removed, search.best_without_source) == ([], None)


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
    search = searched(experiment, USUAL)
    reporting = seeds.count(experiment.world.episodes.seed)
    assert len(seeds) - reporting >= search.sets_tried > reporting
    for name in search.best.added:
        experiment = experiment.with_setting(name)
    assert search.best.rates.harm == experiment.harm()
    assert search.best.rates.harm.k > 0


def test_with_no_harm_nothing_is_searched():
    search = searched(planted(drives([STOP] * 2)), USUAL)
    assert (search.sets_tried, search.best) == (0, None)
