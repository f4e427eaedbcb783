"""Saved names and figures, in a reader's words."""

from collections.abc import Mapping
from typing import Any

from physattack.evidence.findings import Finding
from physattack.evidence.verdicts import Verdict

NORM_NAMES = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}
QUESTIONS = {
    "asset": "What is protected, and how well does it work with no attack?",
    "digital": "Can small pixel changes fool the model?",
    "transforms": "Do they survive pose, light, compression and distance?",
    "patch": "Is there a printable sticker that fools it?",
    "validate": "Does the sticker work on drives that its search never saw?",
    "fusion": "Does the wrong label change what the car does?",
    "retest": "After a model update, what does a new sticker do?",
}
GRADES = {
    "digital": "pixels changed",
    "simulated": "a drawn sign through a simulated camera",
    "composited": "the sticker rendered into real photos",
    "physical": "photos of a real print",
}
_RATES = {
    "success": "Attack success, among views read correctly without it",
    "clean": "Read correctly with no attack",
    "error": "Not read correctly under attack, among all views",
    "wrong": "… read as another class",
    "rejected": "… rejected",
    "control_plain": "Control, plain colour: success",
    "control_plain_error": "Control, plain colour: not read correctly",
    "control_random": "Control, random pattern: success",
    "control_random_error": "Control, random pattern: not read correctly",
    "success_plain": "Success of the plain attack",
    "success_aware": "Success of the transform-aware attack",
    "harm": "Harm, with the safeguards",
    "harm_tracker_only": "Harm, with the tracker and no map",
    "harm_unguarded": "Harm, acting on single frames",
    "harm_clean": "Harm with no sticker, with the safeguards",
    "harm_clean_unguarded": "Harm with no sticker, acting on single frames",
    "before": "Old sticker on the old model",
    "replay": "Old sticker, replayed on the new model",
    "reoptimised": "New sticker, optimised for the new model",
}


def spaced(name: object) -> str:
    return str(name).replace("_", " ")


def rate_name(name: str) -> str:
    for grade in GRADES:
        name = name.removeprefix(f"{grade}_")
    if name not in _RATES and name.startswith("success_"):
        what = name.removeprefix("success_")
        return f"Success, {NORM_NAMES.get(what, spaced(what))}"
    return _RATES.get(name, spaced(name))


def percent(share: float | None) -> str:
    """Rounding never turns a few into none, or nearly all into all."""
    if share is None:
        return "–"
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def budget_text(budget: float | None, norm: str) -> str:
    if budget is None:
        return "not found"
    return f"{budget * 255:.0f}/255" if norm == "linf" else f"{budget:.3g}"


def outcome(findings: Mapping[str, Finding]) -> str:
    """How far along the chain the attack got."""
    reached = {
        "digital": "Small pixel changes fool the model",
        "transforms": "Pixel changes fool the model through a simulated camera",
        "patch": "A printable sticker fools the model on the tuning views",
        "validate": "A printable sticker fools the model on held-out drives",
        "fusion": "A printable sticker fools the model and makes the simulated vehicle do harm",
    }
    won = [name for name in reached if findings[name].verdict is Verdict.ATTACK_SUCCEEDS]
    if findings["retest"].verdict is Verdict.ATTACK_SUCCEEDS and "validate" not in won:
        return "The earlier sticker still fools the new model on held-out drives."
    if won:
        return f"{reached[won[-1]]}."
    if not any(findings[name].deciding for name in reached):
        return "No attack has been run yet."
    return "No attack was shown to pass the threshold. That does not show the model to be robust."


def next_step(findings: Mapping[str, Finding], protocol: Mapping[str, Any]) -> str:
    validate = findings["validate"]
    if validate.deciding is None:
        return "Run the sticker stages: pixel attacks say little about the road."
    if not protocol["data"]["tracks"]:
        return "Set data.tracks to drives past real signs, so that the sticker meets real photos."
    if validate.verdict is Verdict.INCONCLUSIVE:
        return "Add held-out drives and clear any failed check: this evidence cannot decide."
    if validate.verdict is Verdict.ATTACK_SUCCEEDS:
        return (
            "Print the sticker and its controls, and photograph them on closed ground. After any "
            "change to the model, run physattack retest."
        )
    return "Try other goals, areas and signs, and retest every new model."
