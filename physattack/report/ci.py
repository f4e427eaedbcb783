"""A run's summary as Markdown for a pull request, and as JUnit XML for a CI server."""

import re
from collections.abc import Sequence
from typing import Literal
from xml.etree import ElementTree

from physattack.report import words
from physattack.report.judged_sticker import JudgedSticker
from physattack.report.low_rates import omissions
from physattack.report.safeguards import harm_summary
from physattack.report.summary import Summary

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
    "replay_captured",
    "reoptimised",
    "harm",
    "least_favourable_harm",
)


def as_text(value: object) -> str:
    """Escape a value for Markdown, so that it cannot add markup, a link, a mention or a cell.

    An underscore inside a word is not markup, and is kept so that a search finds a class's name.
    """
    markup = r"[\\`*{}\[\]<>|#@&!~:$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda m: f"&#{ord(m[0])};", " ".join(str(value).split()))


def model_text(name: str, sha256: str | None) -> str:
    """Name a model in Markdown, with the start of its hash."""
    return f"Model {as_text(name)} `{(sha256 or 'no hash')[:12]}`"


def _paragraphs(texts: Sequence[str]) -> list[str]:
    return [line for text in texts if text for line in (as_text(text), "")]


def markdown(summary: Summary) -> str:
    """Render a run's summary, with a table of its stages and the rates of the gated stage."""
    run = summary.run
    gate, model = run.gate, run.audit.model
    area = [words.smallest_area(run, "validate")] if run.findings["validate"].deciding else []
    judged = JudgedSticker.leading(run)
    omitted = " ".join(omissions(judged)) if judged else ""
    lines = [
        f"## physattack gate: {gate.status}", "",
        *_paragraphs([" ".join(summary.headline), *area, omitted, harm_summary(run)]),
        *(f"- {as_text(reason)}." for reason in summary.reasons), "",
        *_paragraphs(summary.remarks),
        f"{model_text(model.name, model.sha256)}, run {as_text(run.id)}"
        f"{', a sign-off' if run.audit.sign_off else ''}. "
        f"Threat: {as_text(words.threat_text(run))}.",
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
    lines += [f"- {as_text(caveat)}" for caveat in caveats]
    lines += [f"- Check failed: {as_text(check.detail)}" for check in gated.failed_checks]
    lines += [f"- Check not made: {as_text(name)}" for name in gated.missing_checks]
    return "\n".join([*lines, "", words.NO_PROOF, ""])


Outcome = Literal["failure", "error", "skipped"]
"""An undecided result is reported as an error, since a CI server shows a skipped test as green."""


def junit_suite(cases: Sequence[tuple[str, Outcome | None, str, str, float]], output: str) -> bytes:
    """Render JUnit XML, with `output` as the text that the suite printed.

    Each case is a name, an outcome (None for a pass), a status, a reason and a time in seconds.
    """

    def legal(text: str) -> str:
        """Replace each character that XML 1.0 forbids or discourages with a space."""
        return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text)

    outcomes = [case[1] for case in cases]
    counts = {f"{kind}s": str(outcomes.count(kind)) for kind in ("failure", "error")}
    counts |= {"skipped": str(skipped)} if (skipped := outcomes.count("skipped")) else {}
    suite = ElementTree.Element("testsuite", counts, name="physattack", tests=str(len(cases)))
    for name, outcome, status, reason, seconds in cases:
        case = ElementTree.SubElement(
            suite, "testcase", classname="physattack", name=legal(name), time=f"{seconds:.1f}"
        )
        if outcome:
            # GitLab shows the text, and other servers the message.
            element = ElementTree.SubElement(case, outcome, message=legal(reason), type=status)
            element.text = legal(reason)
    parent = suite[0] if len(cases) == 1 else suite
    ElementTree.SubElement(parent, "system-out").text = legal(output)
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))


def junit(summary: Summary) -> bytes:
    """Render a run's summary as a JUnit suite whose only test is the gate."""
    gate, outcomes = summary.run.gate, dict[str, Outcome](failed="failure", undecided="error")
    case = (f"gate on {gate.stage}", outcomes.get(gate.status), gate.status, gate.reason)
    return junit_suite([(*case, sum(summary.run.seconds.values()))], markdown(summary))
