import av
import cv2
import numpy as np
import pytest

from physattack.data.codecs import clips
from physattack.data.codecs.clips import Clip
from physattack.errors import InputError
from tests.clips import turn_clip, write_clip

COUNT = 40
SLOWING_MS = [33 * i if i < 20 else 660 + 100 * (i - 20) for i in range(COUNT)]
FAST_START = {"movflags": "faststart"}


def numbered(number):
    """A white bar whose place is the frame's number, above noise that gives the frame some bulk."""
    pixels = np.zeros((48, 4 * COUNT, 3), np.uint8)
    pixels[:16, 4 * number : 4 * number + 4] = 255
    pixels[32:] = np.random.default_rng(number).integers(0, 255, (16, 4 * COUNT, 1))
    return pixels


def number_of(pixels):
    return int(pixels[:12].mean((0, 2)).reshape(COUNT, 4).mean(1).argmax())


FRAMES = [numbered(number) for number in range(COUNT)]


def numbers_in(clip):
    """By every way of reading it, which must agree."""
    numbers = [number_of(pixels) for _, pixels in clip.forwards(0)]
    assert [number_of(clip.frame(i)) for i in range(0, clip.count, 3)] == numbers[::3]
    assert [number_of(pixels) for _, pixels in clip.backwards(clip.count - 1)] == numbers[::-1]
    return numbers


@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv", "ts", "m2ts", "flv", "3gp"])
def test_frames_and_times_are_exact_at_a_variable_rate(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(clips, "_BACKWARD_BYTES", 7 * FRAMES[0].size)
    clip = Clip(write_clip(tmp_path / f"a.{ending}", FRAMES, SLOWING_MS), "a")
    assert numbers_in(clip) == list(range(COUNT))
    assert [1000 * clip.time_s(i) for i in range(COUNT)] == pytest.approx(SLOWING_MS, abs=0.1)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.mp4", {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
        ("a.ts", {"x264-params": "intra-refresh=1"}),
        ("a.ts", {"codec": "mpeg2video", "bf": "2"}),
        ("a.mpg", {"codec": "mpeg2video", "bf": "2"}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.avi", {"codec": "mpeg4", "bf": "2"}),
        ("a.avi", {}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.h264", {}),
        ("a.mp4", {"options": {"movflags": "frag_keyframe+empty_moov"}}),
        *((f"a.{ending}", {"audio_s": 4}) for ending in ("mp4", "mkv", "ts", "flv")),
    ],
)
def test_other_codecs_and_longer_audio_are_read_whole(tmp_path, name, how):
    assert numbers_in(Clip(write_clip(tmp_path / name, FRAMES, **how), "a")) == list(range(COUNT))


def test_a_bare_stream_has_no_times(tmp_path):
    assert Clip(write_clip(tmp_path / "a.h264", FRAMES), "a").time_s(3) is None


def test_frames_that_an_edit_list_trims_away_are_not_counted(tmp_path):
    stamps = [40 * (number - 14) for number in range(COUNT)]
    clip = Clip(write_clip(tmp_path / "a.mp4", FRAMES, stamps), "a")
    assert numbers_in(clip) == list(range(14, COUNT))
    assert clip.time_s(5) == pytest.approx(0.2)


def test_two_recordings_joined_end_to_end_are_read_whole_but_have_no_times(tmp_path):
    halves = [write_clip(tmp_path / f"{i}.ts", FRAMES[i : i + 20]).read_bytes() for i in (0, 20)]
    (tmp_path / "a.ts").write_bytes(b"".join(halves))
    clip = Clip(tmp_path / "a.ts", "a")
    assert (numbers_in(clip), clip.time_s(25)) == (list(range(COUNT)), None)


def test_a_stream_that_is_padded_to_a_round_size_is_whole(tmp_path):
    path = write_clip(tmp_path / "a.ts", FRAMES)
    path.write_bytes(path.read_bytes().ljust(2**17, b"\0"))
    assert Clip(path, "a").count == COUNT


def packet_starts(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


def test_a_stream_that_starts_between_key_frames_is_read_from_the_next(tmp_path):
    path = write_clip(tmp_path / "a.ts", FRAMES, sc_threshold="0")
    path.write_bytes(path.read_bytes()[packet_starts(path)[4] :])
    assert numbers_in(Clip(path, "a")) == list(range(10, COUNT))


CUT = [
    ("a.mp4", {"options": FAST_START}),
    ("a.mp4", {"options": FAST_START, "audio_s": 1.6}),
    ("a.mkv", {}),
    ("a.avi", {"codec": "mjpeg"}),
]


@pytest.mark.parametrize(
    ("name", "how", "into_frame"),
    [(*own, into) for own in CUT for into in (0, 400)] + [("a.ts", {}, 90), ("a.ts", {}, 400)],
)
def test_a_truncated_clip_is_refused(tmp_path, name, how, into_frame):
    path = write_clip(tmp_path / name, FRAMES, **how)
    path.write_bytes(path.read_bytes()[: packet_starts(path)[30] + into_frame])
    with pytest.raises(InputError, match=r"a: damaged.* cut short"):
        Clip(path, "a").frame(0)


def test_a_hole_in_a_clip_is_refused_with_its_frame(tmp_path):
    path = write_clip(tmp_path / "a.mp4", FRAMES, bf="0")
    content, start = path.read_bytes(), packet_starts(path)[25]
    path.write_bytes(content[:start] + b"\x7f" * 200 + content[start + 200 :])
    with pytest.raises(InputError, match="at frame 25"):
        Clip(path, "a").frame(0)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_a_turned_clip_is_upright(tmp_path, matrix, shown):
    clip = Clip(turn_clip(write_clip(tmp_path / "a.mp4", FRAMES[:3], qp="4"), *matrix), "a")
    assert (clip.height, clip.width) == shown(FRAMES[1]).shape[:2]
    assert np.abs(clip.frame(1).astype(int) - shown(FRAMES[1])).mean() < 2


def test_colours_agree_with_opencv_s(tmp_path):
    red = np.full((48, 64, 3), (200, 30, 40), np.uint8)
    path = write_clip(tmp_path / "a.mp4", [red] * 2)
    theirs = cv2.VideoCapture(str(path)).read()[1][..., ::-1]
    assert np.abs(Clip(path, "a").frame(0).astype(int) - theirs).max() <= 2


def test_a_long_clip_and_a_playlist_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_FRAMES", COUNT - 1)
    with pytest.raises(InputError, match="limit of 39 frames"):
        Clip(write_clip(tmp_path / "a.mp4", FRAMES), "a").frame(0)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(InputError, match="not a readable video"):
        Clip(tmp_path / "list.mp4", "a")


@pytest.mark.parametrize("kept", [0, 6, 23, -9])
def test_a_cut_fragmented_mp4_is_refused_or_warned_of(tmp_path, caplog, kept):
    frames = [np.full((32, 48, 3), 5 * number, np.uint8) for number in range(30)]
    path = write_clip(tmp_path / "a.mp4", frames, options={"movflags": "frag_keyframe+empty_moov"})
    whole = path.read_bytes()
    assert (Clip(path, "a").count, caplog.text) == (30, "")
    end = whole.rindex(b"moof" if kept >= 0 else b"mfra") - 4 + kept
    path.write_bytes(whole[:end])
    if kept:
        with pytest.raises(InputError, match="cut short"):
            Clip(path, "a").frame(0)
    else:
        assert (
            f"It has {Clip(path, 'a').count} frames; check that it is not cut short" in caplog.text
        )


def test_a_tag_that_is_not_utf_8_does_not_stop_a_clip(tmp_path):
    path = write_clip(tmp_path / "a.mp4", [np.zeros((32, 48, 3), np.uint8)] * 2)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert Clip(path, "a").count == 2
