from dataclasses import replace

import numpy as np
import pytest

from physattack.data.photos import Photo
from physattack.field.leakage import Leak, require_held_out, training_overlap
from physattack.stickers.sticker import Provenance

SEEN = Photo("a.png", np.zeros((20, 20, 3), np.uint8), 14, (5, 5, 15, 15), "Route 07", "Cam A")
NEW = Photo("b.png", np.ones((20, 20, 3), np.uint8), 14, None, "route 8", "cam b")


@pytest.mark.parametrize(
    ("photo", "named"),
    [
        (replace(NEW, drive="route-7"), "routes .*route-7"),
        (replace(NEW, pixels=SEEN.pixels), "pictures .*b.png"),
        (replace(NEW, device="cam_a"), "device .*cam_a"),
    ],
)
def test_an_overlap_with_the_search_is_refused_by_name(photo, named):
    with pytest.raises(Leak, match=named):
        require_held_out([photo], Provenance.of([SEEN.crop(0.1)]), shared_device=False)


def test_a_declared_device_changes_the_wording():
    seen = Provenance.of([SEEN])
    assert require_held_out([NEW], seen, True) == "new devices, new routes"
    assert require_held_out([replace(NEW, device="Cam A")], seen, True) == "same device, new routes"


def test_training_overlap_is_found_clear_or_unknown():
    assert not training_overlap([NEW], {"Route 8": None}).passed
    assert training_overlap([NEW], {"Route 9": None}).passed
    assert training_overlap([NEW], None) is None
