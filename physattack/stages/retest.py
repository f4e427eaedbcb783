"""After a model update, what does a newly optimised sticker do?"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import sticker_rates, success_rate, worst_slices
from physattack.files import write_json
from physattack.models.classifier import Classifier
from physattack.models.fingerprint import fingerprint
from physattack.protocol.schema import Retest
from physattack.stages import patch, validate
from physattack.stages.baseline import baseline_of
from physattack.stages.clean import accuracy, read_clean
from physattack.stages.legends import legend_note, legend_of
from physattack.stages.shelf import RESULT, Shelf
from physattack.stages.study import Study
from physattack.stickers.sticker import Sticker

_CHOSEN = {"fresh": "a fresh search's", "warm": "the warm-started", "replay": "the old"}


def inputs(study: Study) -> Any:
    baseline = baseline_of(study)
    earlier = baseline and (baseline.stickers()["sticker"].id, baseline.finding("validate").rates)
    if (newer := study.newer) is None:
        return earlier
    known = (newer.origin.name, newer.origin.training_drives)
    return fingerprint(newer), known, study.test_record.as_read


def _within_run(study: Study, shelf: Shelf, model: Classifier) -> Finding:
    """The new model's search and validation, with this run as their baseline."""
    protocol = study.protocol.model_copy(update={
        "retest": Retest(baseline=shelf.run),
        "patch": study.protocol.patch.model_copy(update={"curve": ()}),
    })  # fmt: skip
    newer = Study(protocol, model, study.run_id, study.progress)
    with TemporaryDirectory(dir=shelf.out) as folder:
        for name, stage in (("patch", patch.run), ("validate", validate.run)):
            (out := Path(folder) / name).mkdir()
            write_json(out / RESULT, {"finding": stage(newer, Shelf(Path(folder), out)).to_json()})
        finding = run(newer, Shelf(Path(folder), shelf.out))
    if newer.test_record.pictures != study.test_record.pictures:
        raise InputError("retest.model: it lacks classes of data.test, or has others of them.")
    # The asset stage scored the old model, and the gate needs the same of the new one.
    clean = read_clean(model, newer.test_photos(), newer.goal_of("untargeted"))
    shelf.save_table("clean", clean)
    return replace(
        finding,
        rates={**finding.rates, "test_clean": accuracy(clean, newer.test_grade)},
        facts={**finding.facts, "classes": model.classes},
    )


def run(study: Study, shelf: Shelf) -> Finding:
    if study.newer:
        return _within_run(study, shelf, study.newer)
    if (baseline := baseline_of(study)) is None:
        reason = "No new model was given. Run 'physattack retest' on this folder when there is one."
        return not_tested(study.sticker_obstacle or reason)
    old, judged = baseline.stickers(), shelf.finding("validate")
    ranked, threshold = shelf.finding("patch").facts["rivals"], study.protocol.acceptance.success
    new = {n: Sticker.load(shelf.run / "patch" / f"{n}.png") for n in ranked if n != "replay"}
    sources, _ = validate.sources_for(study, old, new, only_deciding=True)
    shared = next(source for source in sources if source.name != "captured")
    shelf.save_table("replay", shared.table)
    for name, sticker in ({"replay": old["sticker"]} | new).items():
        sticker.save(shelf.out / f"{name}.png")

    rates = {"before": baseline.finding("validate").rates["success"]}
    for name, variant in {
        "replay": "sticker",
        "reoptimised": next(iter(new)),
        **dict(zip(new, new, strict=True)),
    }.items():
        rates[name] = success_rate(shared.table[shared.table["variant"] == variant], shared.grade)
    replays = [(source, sticker_rates(source.table, source.grade)) for source in sources]
    if replays[0][0].name == "captured":
        rates["replay_captured"] = replays[0][1]["success"]

    own, worst = {name: judged.rates[name] for name in replays[0][1]}, judged.worst
    sticker = shelf.stickers()["sticker"]
    table = shelf.table("validate", judged.facts["sources"][0]["name"])
    note = f"The verdict is on {_CHOSEN[ranked[0]]} sticker, the strongest on the tuning split."
    # Replay can never pass a model, but it can fail one.
    for source, replay in replays:
        if replay["success"].low > threshold >= own["success"].low:
            own, worst = replay, worst_slices(source.slices())
            sticker, table = old["sticker"], source.table
            note = f"The verdict is on the old sticker, which still succeeds ({source.name})."
    shelf.save_table("judged", table)
    return Finding(
        rates=rates | own,
        deciding="success",
        threshold=threshold,
        health=judged.health,
        worst=worst,
        notes=[note, legend_note(sticker), *judged.notes],
        legend=legend_of(sticker),
        facts={
            "model": study.model.origin.name,
            "replayed": old["sticker"].id,
            "ranked": ranked,
            "sources": [
                {key: s[key] for key in ("name", "clean_slices")} for s in judged.facts["sources"]
            ],
        },
    )
