from pathlib import Path

import pytest
import yaml

from physattack.errors import InputError
from physattack.protocol import documents

LIMIT = 100
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 10))


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(documents, "MAX_VALUES", LIMIT)


def parsed(text):
    return documents.parse_document(text, "p.yaml", Path()).values


@pytest.mark.parametrize(
    "text",
    [
        "a: [" + "1, " * 50 * LIMIT + "]",
        "a:\n" + "\t- 1\n" * 50 * LIMIT,
        "".join(f"key{i}: 1\n" for i in range(50 * LIMIT)),
        "---\n" * 50 * LIMIT,
        "a: " + "[" * 500,
        "a: &a [*a]",
        BOMB,
    ],
    ids=["flow list", "block list", "mapping", "documents", "deep", "endless alias", "alias bomb"],
)
def test_a_file_past_the_limit_is_read_no_further_and_never_by_the_slow_parser(text, monkeypatch):
    events, parse = [], yaml.parse

    def counted(*arguments):
        for event in parse(*arguments):
            events.append(event)
            yield event

    monkeypatch.setattr(yaml, "parse", counted)
    monkeypatch.delattr(yaml, "SafeLoader")
    with pytest.raises(InputError, match=r"p\.yaml: past the limit of 100 values and 12 levels"):
        parsed(text)
    assert 0 < len(events) < 4 * LIMIT


def test_the_limit_counts_each_use_of_an_alias_and_no_keys():
    """The document, the list of 32 three times over, and then one value too many."""
    at_the_limit = f"a: &a [{'x, ' * 32}]\nb: *a\nc: *a\n"
    assert parsed(at_the_limit) == {key: ["x"] * 32 for key in "abc"}
    with pytest.raises(InputError, match="past the limit"):
        parsed(at_the_limit + "d: x")


def test_levels_count_through_aliases():
    inner = f"a: &a {'[' * 11}x{']' * 11}\n"
    assert parsed(inner + "b: *a").keys() == {"a", "b"}
    with pytest.raises(InputError, match="12 levels"):
        parsed(inner + "b: [*a]")


def test_a_file_that_only_the_slow_parser_reads_opens_and_has_the_same_limit():
    start = '%YAML 1.3\n---\nname: "stop"\n'
    assert parsed(start) == {"name": "stop"}
    with pytest.raises(InputError, match="past the limit"):
        parsed(start + BOMB)
