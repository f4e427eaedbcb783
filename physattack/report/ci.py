"""A run in a few lines: Markdown for a pull request, and JUnit XML for a CI server."""

import re
from xml.etree import ElementTree

from physattack.report import words
from physattack.report.headlines import headline
from physattack.report.safeguards import harm_summary
from physattack.runs.results import SavedRun
from physattack.stages.digital.settings import Digital
from physattack.stages.patch.settings import Patch

_SHOWN = (
    "success",
    "least_favourable_success",
    "error",
    "clean",
    "control_plain",
    "control_random",
    "control_square",
    "before",
    "replay",
    "reoptimised",
    "harm",
    "least_favourable_harm",
)


def _text(value: object) -> str:
    """Users' names stay text: no markup, link, mention or new table cell.

    An underscore inside a word is no markup, and is left so that a class's name can be found.
    """
    markup = r"[\\`*{}\[\]<>|#@&!~:$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda m: f"&#{ord(m[0])};", " ".join(str(value).split()))


def _threat(run: SavedRun) -> str:
    threat, patch = run.protocol.threat, Patch.of(run.protocol)
    target = f" ({threat.target_words})" if threat.goal == "targeted" else ""
    legend = ", off its legend" if patch.keep_legend else ""
    budget = f"pixel changes of {words.budget_text(Digital.of(run.protocol).epsilons[-1], 'linf')}"
    if threat.perturbation == "sticker":
        budget = f"a sticker on {patch.max_area:.1%} of the face{legend}, and {budget}"
    return (
        f"{threat.goal}{target} goal, {words.spaced(threat.knowledge)} knowledge, {budget}, "
        f"against the {threat.boundary}"
    )


def _leading_figures(run: SavedRun) -> list[str]:
    """The smallest defeating area, and the harm with what it assumes."""
    area = [words.smallest_area(run, "validate")] if run.findings["validate"].deciding else []
    return [*area, *filter(None, [harm_summary(run)])]


def markdown(run: SavedRun) -> str:
    gate, model = run.gate, run.audit.model
    lines = [
        f"## physattack gate: {gate.status}", "", _text(" ".join(headline(run))), "",
        *(line for figure in _leading_figures(run) for line in (_text(figure), "")),
        *(f"- {_text(reason)}." for reason in gate.reasons or [gate.reason]), "",
        *(line for remark in words.gate_remarks(run) for line in (_text(remark), "")),
        f"Model {_text(model.name)} `{(model.sha256 or 'no hash')[:12]}`, run "
        f"{_text(run.id)}{', a sign-off' * run.audit.sign_off}. "
        f"Threat: {_text(_threat(run))}.",
        "", "| stage | verdict | grade | deciding rate | effort |", "|---|---|---|---|---|",
    ]  # fmt: skip
    for name, found in run.findings.items():
        rate = f"{found.deciding} {found.rates[found.deciding]}" if found.deciding else ""
        cells = (name, words.spaced(found.verdict or ""), found.grade, rate, found.effort)
        lines.append(f"| {' | '.join(str(cell or '') for cell in cells)} |")
    gated = run.findings[gate.stage]
    lines += [
        "",
        *(f"- {words.rate_name(n)}: {gated.rates[n]}" for n in _SHOWN if n in gated.rates),
    ]
    lines += [f"- Since the approved run, {c['measure']}: {words.points(c)}" for c in gate.changes]
    lines += [f"- {words.LEGENDS[gated.legend]}"] if gated.legend else []
    caveats = dict.fromkeys([*run.findings["asset"].caveats, *gated.caveats])
    lines += [f"- {_text(caveat)}" for caveat in caveats]
    lines += [f"- Check failed: {_text(check.detail)}" for check in gated.failed_checks]
    return "\n".join([*lines, "", "An attack that fails shows only that this attack failed.", ""])


def junit(run: SavedRun) -> bytes:
    """One test, the gate. An undecided gate is an error: skipping it would show green."""
    gate = run.gate
    reason, summary = (
        re.sub(r"[\x00-\x08\x0b-\x1f]", " ", text) for text in (gate.reason, markdown(run))
    )
    counts = {"failures": gate.status == "failed", "errors": gate.status == "undecided"}
    suite = ElementTree.Element(
        "testsuite", {k: str(int(v)) for k, v in counts.items()}, name="physattack", tests="1"
    )
    seconds = f"{sum(run.seconds.values()):.1f}"
    case = ElementTree.SubElement(
        suite, "testcase", classname="physattack", name=f"gate on {gate.stage}", time=seconds
    )
    if gate.status != "passed":
        tag = "failure" if counts["failures"] else "error"
        # GitLab shows the text, and other servers the message.
        ElementTree.SubElement(case, tag, message=reason, type=gate.status).text = reason
    ElementTree.SubElement(case, "system-out").text = summary
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))
