import pytest

from physattack.data.files.text import decode_text

WESTERN = [
    "Straße", "Müller, Jürgen", "arrêt", "cédez le passage", "año", "€ 5", "20 °C", "“quoted”",
    "Øresund – Malmö", "São João", "ß", "é",
]  # fmt: skip
JAPANESE = ["止まれ", "一時停止", "最高速度30", "東京のカメラ"]
CHINESE = ["停车让行", "限制速度30", "北京的相机", "禁止驶入"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def table(name, rows):
    return "file;route;x1\n" + "".join(f"IMG_{row:04}.jpg;{name};12,5\n" for row in range(rows))


@pytest.mark.parametrize("rows", [1, 20, 500])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1252", WESTERN), ("shift_jis", JAPANESE), ("gbk", CHINESE)]
    + [(encoding, ["plain", *WESTERN, *JAPANESE, *CHINESE]) for encoding in UNICODE],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_reads_back_in_the_encoding_that_saved_it(encoding, names, rows):
    texts = [table(name, rows) for name in names]
    read = [decode_text(text.replace("\n", "\r\n").encode(encoding)) for text in texts]
    assert [name for name, a, b in zip(names, texts, read, strict=True) if a != b] == []


@pytest.mark.parametrize("name", ["café", "Straße", "2 €"])
def test_a_windows_file_may_end_on_its_only_accent(name):
    assert decode_text(f"file,route\na.jpg,{name}".encode("cp1252")).endswith(name)


def test_one_accent_at_the_end_of_a_long_file_is_not_lost():
    text = table("yard", 20_000) + "last.jpg;Straße;1\n"
    assert decode_text(text.encode("cp1252")) == decode_text(text.encode()) == text
