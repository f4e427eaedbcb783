"""How near is the decision boundary in pixel space?"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from physattack.attacks.cascade import Effort, plan
from physattack.attacks.evaluation import Evaluation, effective_knowledge, evaluate
from physattack.attacks.goals import Goal
from physattack.attacks.ledger import Ledger, Samples
from physattack.attacks.norms import NORMS
from physattack.camera.corruptions import CORRUPTIONS, SEVERITIES
from physattack.data.images import on_grid
from physattack.errors import InputError
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import Outcome, paired_rates, slices, success_rate, worst_slices
from physattack.evidence.rates import Grade, rate_of
from physattack.evidence.verdicts import judge
from physattack.models.classifier import verdict_logits
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study, photos_digest

GRADE = Grade.DIGITAL
_CORRUPTED_SAMPLES = 200


@dataclass(frozen=True)
class Question:
    """One curve of the result."""

    name: str
    goal: Goal
    norm: str
    budgets: tuple[float, ...]


def inputs(study: Study) -> Any:
    settings, threat = study.protocol.digital, study.protocol.threat
    photos = photos_digest(study.sample_photos(settings.samples))
    return settings.model_dump(), photos, threat.queries, threat.target, threat.confidence


def effort_of(study: Study) -> Effort:
    """The protocol's effort, refused if it names an attack that the threat model forbids."""
    settings, knowledge = study.protocol.digital, effective_knowledge(study.model, study.access)
    effort = Effort(settings.preset, settings.steps, settings.restarts, settings.attacks or None)
    possible = {name for norm in NORMS for name in plan(norm, knowledge, Effort("thorough"))}
    if barred := [name for name in settings.attacks if name not in possible]:
        raise InputError(f"digital.attacks: {barred[0]} cannot run with {knowledge} knowledge.")
    return effort


def _questions(study: Study) -> list[Question]:
    """Narrower goals come first, since their successes count for the wider ones too."""
    settings, own = study.protocol.digital, study.goal
    kinds = [
        k for k in ("targeted", "untargeted", "confidence") if k in (own.kind, *settings.goals)
    ]
    goals: dict[str, Goal] = {kind: study.goal_of(kind) for kind in kinds}  # type: ignore[arg-type]
    if own.reject_below:
        apart = {"wrong_and_accepted": Outcome.WRONG, "pushed_into_rejection": Outcome.REJECTED}
        any_way = study.goal_of("untargeted")
        goals = {n: replace(any_way, harmful=frozenset({o})) for n, o in apart.items()} | goals
    questions = [Question(name, goal, "linf", settings.epsilons) for name, goal in goals.items()]
    others = {norm: getattr(settings, norm) for norm in ("l2", "l1", "l0")}
    return questions + [
        Question(own.kind, own, n, budgets) for n, budgets in others.items() if budgets
    ]


def _paired(ledger: Ledger, level: int, identity: pd.DataFrame) -> pd.DataFrame:
    samples, goal = ledger.samples, ledger.goal
    return identity.assign(
        clean=goal.outcomes(samples.logits, samples.labels),
        attacked=goal.outcomes(ledger.examples(level)[1], samples.labels),
        hit=ledger.broken()[level].numpy(),
    )[identity["label"] != goal.target]


def _curve(
    question: Question, result: Evaluation, identity: pd.DataFrame, threshold: float
) -> dict[str, Any]:
    ledger, points = result.ledger, []
    for level, budget in enumerate(question.budgets):
        table = _paired(ledger, level, identity)
        noisy = table.assign(hit=result.noise[level].numpy()[table.index])
        withstood = (table["clean"] == Outcome.CORRECT) & ~table["hit"]
        success = success_rate(table, GRADE)
        points.append({
            "budget": budget,
            "success": asdict(success),
            "robust_accuracy": asdict(rate_of(withstood, table["group"], GRADE)),
            "noise": asdict(success_rate(noisy, GRADE)),
            "verdict": judge(success, threshold, result.health),
        })  # fmt: skip
    distances = ledger.distance[ledger.eligible].sort().values.tolist()
    quartiles = [distances[int(q * (len(distances) - 1))] for q in (0.25, 0.5, 0.75) if distances]
    return {
        "goal": question.name,
        "norm": question.norm,
        "points": points,
        "distance_quartiles": [d if np.isfinite(d) else None for d in quartiles],
        "convergence": [asdict(milestone) for milestone in ledger.history],
        "health": [asdict(check) for check in result.health],
        "most_queries": max(result.queries, default=0),
    }


def _corruptions(study: Study, samples: Samples, groups: pd.Series) -> list[dict[str, Any]]:
    model, goal, draws, rows = study.model, study.goal_of("untargeted"), study.draws("weather"), []
    for name, corrupt in CORRUPTIONS.items():
        for severity in SEVERITIES:
            logits = [
                verdict_logits(
                    model, on_grid(corrupt(part.to(model.device) / 255, severity, draws))
                )
                for part in samples.images.split(model.batch)
            ]
            correct = goal.correct(torch.cat(logits).cpu(), samples.labels)
            rate = rate_of(correct.numpy(), groups, GRADE)
            rows.append({"corruption": name, "severity": severity} | asdict(rate))
    return rows


def _save_examples(shelf: Shelf, ledger: Ledger, name: str) -> None:
    stack = torch.stack([ledger.examples(level)[0] for level in range(len(ledger.budgets))])
    np.savez_compressed(
        shelf.out / f"{name}.npz",
        clean=ledger.samples.images.movedim(-3, -1).numpy(),
        labels=ledger.samples.labels.numpy(),
        epsilons=ledger.budgets.numpy(),
        adversarial=stack.movedim(-3, -1).numpy(),
    )


def _sheet(shelf: Shelf, ledger: Ledger) -> list[str]:
    rows = ledger.broken()[-1].int().argsort(descending=True, stable=True)[:10]
    clean, attacked = ledger.samples.images[rows] / 255, ledger.examples(-1)[0][rows] / 255
    change = 0.5 + (attacked - clean) / (2 * float(ledger.budgets[-1]))
    return shelf.save_sheet("sheet", {"clean": clean, "attacked": attacked, "change": change})


def run(study: Study, shelf: Shelf) -> Finding:
    model, protocol, effort = study.model, study.protocol, effort_of(study)
    samples, photos = study.samples(protocol.digital.samples)
    rows = [(p.name, p.drive, p.label, model.classes[p.label]) for p in photos]
    identity = pd.DataFrame(rows, columns=["file", "group", "label", "class"])
    knowledge, threshold = effective_knowledge(model, study.access), protocol.acceptance.success

    results: dict[Question, Evaluation] = {}
    notes = []
    for question in _questions(study):
        if not plan(question.norm, knowledge, effort):
            notes.append(f"{question.norm} was not tested: no attack suits {knowledge} knowledge.")
            continue
        earlier = [r.ledger for q, r in results.items() if q.norm == question.norm]
        results[question] = evaluate(
            model, samples, question.budgets, study.draws(question.name, question.norm),
            question.goal, NORMS[question.norm], study.access, effort, earlier, study.progress,
        )  # fmt: skip

    own = next(q for q in results if q.name == protocol.threat.goal)
    for question, result in results.items():
        name = "examples" if question is own else f"examples-{question.name}-{question.norm}"
        _save_examples(shelf, result.ledger, name)
    shelf.save_table("samples", pd.concat(
        identity.assign(
            goal=q.name, norm=q.norm, eligible=r.ledger.eligible.numpy(),
            distance=r.ledger.distance.numpy(), attack=r.ledger.broken_by,
        )
        for q, r in results.items()
    ))  # fmt: skip
    some = slice(_CORRUPTED_SAMPLES)
    shelf.save_table("corruptions", _corruptions(study, samples[some], identity["group"][some]))

    table = _paired(results[own].ledger, -1, identity)
    shelf.save_table("views", table)
    rates = paired_rates(table, GRADE)
    rates["clean"] = rate_of(
        own.goal.correct(samples.logits, samples.labels), identity["group"], GRADE
    )
    for question, result in results.items():
        if question is not own:
            name = question.name if question.norm == "linf" else question.norm
            rates[f"success_{name}"] = success_rate(_paired(result.ledger, -1, identity), GRADE)
    if len(photos) < protocol.digital.samples:
        notes.append(f"data.test has {len(photos)} usable images, fewer than digital.samples.")
    if effort.attacks:
        notes.append(f"Only these attacks were asked for: {', '.join(effort.attacks)}.")
    return Finding(
        rates=rates,
        deciding="success",
        threshold=threshold,
        health=results[own].health,
        worst=worst_slices(slices(table, ["class"], GRADE)),
        notes=notes,
        facts={
            "curves": [
                _curve(q, results[q], identity, threshold) for q in dict.fromkeys([own, *results])
            ],
            "sheet": _sheet(shelf, results[own].ledger),
        },
    )
