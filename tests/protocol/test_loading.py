from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from physattack.errors import InputError
from physattack.runs.protocol_files import load_protocol, protocol_yaml

ROOT = Path(__file__).parents[2]
STOP = ROOT / "protocols/stop-sign.yaml"


def edited(folder, old, new):
    assert old in STOP.read_text()
    (folder / "p.yaml").write_text(STOP.read_text().replace(old, new, 1))
    return folder / "p.yaml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "max_area:",
            "max_aera:",
            r"p.yaml, line \d+: unknown key 'patch.max_aera'. Did you mean 'max_area'",
        ),
        ("seed: 0", "samples: 0", "Did you mean 'digital.samples'"),
        (
            "goal: untargeted",
            "goal: untargetted",
            "threat.goal cannot be 'untargetted'. Did you mean 'untargeted'",
        ),
        ("goal: untargeted", "goal: targeted", "needs threat.target"),
        ("  knowledge: white_box\n", "", "'threat.knowledge' is missing"),
        ("max_area: 10%", "max_area: 10", "patch.max_area is .*less than or equal to 1"),
        ("8/255]", "8]", "write 8/255"),
        ("[1/255,", "[0.001,", "less than 1/255"),
        ("[1/255, 2/255,", "[0,01, 0,02,", "could be one number or two"),
        ("seed: 0", "seed: 0\nSeed: 1", "already set on line"),
        ("format_version: 1", "format_version: 2", "Upgrade"),
        ("samples: 200", "samples: [", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load_protocol(edited(tmp_path, old, new))


def test_a_mistake_in_a_setting_names_the_setting():
    with pytest.raises(InputError, match=r"--set digital\.sample: .*Did you mean 'samples'"):
        load_protocol(STOP, ["digital.sample=3"])


def test_paths_follow_the_file_and_settings_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = load_protocol(STOP, ["data.test=my data #2"]).data
    assert (data.tracks, data.test) == (ROOT / "gtsrb", tmp_path / "my data #2")


@pytest.mark.parametrize(
    "text", ["[8/255, 2/255]", "2/255,8/255", "[0.00784, 0.031]", "2/255; 8.5/255"]
)
def test_epsilons_are_whole_levels_in_order(text):
    assert load_protocol(STOP, [f"digital.epsilons={text}"]).digital.epsilons == (2 / 255, 8 / 255)


@given(
    area=st.sampled_from(["0.1", "0,1", "10 %", "1/10", "1e-1", "'0.1'"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    indent=st.sampled_from(["  ", "\t", "\N{NO-BREAK SPACE}" * 2]),
    case=st.sampled_from([str, str.upper]),
)
def test_an_ordinary_file_reads_like_a_clean_one(
    tmp_path_factory, area, encoding, newline, indent, case
):
    text = STOP.read_text().replace("10%", area).replace("\n  ", f"\n{indent}")
    for word in ("threat", "max_area", "white_box"):
        text = text.replace(word, case(word))
    path = tmp_path_factory.mktemp("variant") / "p.yaml"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    nowhere = ["data.tracks=", "data.test="]
    assert load_protocol(path, nowhere) == load_protocol(STOP, nowhere)


def test_an_alias_bomb_is_refused(tmp_path):
    lines = ["a0: &a0 [x, x]"] + [f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]" for i in range(1, 10)]
    (tmp_path / "p.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match="past the limit"):
        load_protocol(tmp_path / "p.yaml")


@pytest.mark.parametrize("path", sorted(ROOT.glob("protocols/*.yaml")), ids=lambda path: path.stem)
def test_a_saved_protocol_reads_back_the_same(path, tmp_path):
    protocol = load_protocol(path, ["patch.palette=[black, white, '#ff8800']"])
    (tmp_path / "saved.yaml").write_text(protocol_yaml(protocol))
    assert load_protocol(tmp_path / "saved.yaml") == protocol
