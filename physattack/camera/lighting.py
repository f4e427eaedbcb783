"""Light and air. Every effect is a gain or a veil, so together they cost one multiply and add."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from physattack.camera.rng import Rng

_ENCODING = 1 / 2.2
_WAVELENGTHS_NM = (610.0, 550.0, 465.0)
_UNBALANCED = 0.4  # the share of a colour cast that automatic white balance leaves
_AIRLIGHT = 0.75


@dataclass(frozen=True)
class Setting:
    """Values are (N, 1, 1, 1); `across` and `down` run from -1 to 1 over the view."""

    weather: Mapping[str, Tensor]
    distance_m: Tensor
    across: Tensor
    down: Tensor
    rng: Rng

    def around(self, half_width: float) -> Tensor:
        return self.rng.around(half_width, len(self.distance_m), 1, 1, 1)

    def ramp(self) -> Tensor:
        """Rises by 1 from the centre to the edge, in a random direction."""
        angle = self.around(math.pi)
        return angle.cos() * self.across + angle.sin() * self.down


Effect = Callable[[Setting], tuple[Tensor | float, Tensor | float]]
"""Gives a gain and a veil, on encoded values: the view becomes gain * view + veil."""


def exposure_and_colour(setting: Setting) -> tuple[Tensor, float]:
    """The cast follows Wien's law, against green and daylight of 6500 K."""
    colder = 1.4388e7 * (1 / 6500 - 1 / setting.weather["colour_temperature_k"])
    cast = torch.cat([colder * (1 / nm - 1 / 550) for nm in _WAVELENGTHS_NM], 1)
    stops = setting.weather["exposure_ev"] * math.log(2)
    return (_ENCODING * (stops + _UNBALANCED * cast)).exp(), 0.0


def gradient(setting: Setting) -> tuple[Tensor, float]:
    return (1 + setting.weather["gradient"] * setting.ramp()).clamp(min=0), 0.0


def shadow(setting: Setting) -> tuple[Tensor, float]:
    shaded = (12 * (setting.ramp() - setting.around(0.6))).sigmoid()
    return 1 - setting.weather["shadow"] * shaded, 0.0


def glare(setting: Setting) -> tuple[Tensor, Tensor]:
    across, down = ((-((a - setting.around(1)) ** 2)).exp() for a in (setting.across, setting.down))
    veil = setting.weather["glare"] * across * down
    return 1 - veil, veil


def fog(setting: Setting) -> tuple[Tensor, Tensor]:
    """Koschmieder's law: 5% of the contrast is left at the visibility distance."""
    through = (-3 * setting.distance_m / setting.weather["visibility_m"]).clamp(min=-10).exp()
    return through, _AIRLIGHT * (1 - through)


def rain(setting: Setting) -> tuple[Tensor, Tensor]:
    """Thin upright streaks."""
    size = (setting.down.shape[-2], setting.across.shape[-1])
    drops = setting.rng.uniform(0, 1, len(setting.distance_m), 1, 5, size[1])
    cover = setting.weather["rain"] * F.interpolate(
        2 * (drops - 0.85).relu(), size, mode="bilinear"
    )
    return 1 - cover, _AIRLIGHT * cover


EFFECTS: tuple[Effect, ...] = (exposure_and_colour, gradient, shadow, glare, fog, rain)


def light(images: Tensor, weather: Mapping[str, Tensor], distance_m: Tensor, rng: Rng) -> Tensor:
    """(N, 3, H, W) under each view's `weather` values (N). The result may exceed 1."""
    down, across = (torch.linspace(-1, 1, n, device=images.device) for n in images.shape[-2:])
    values = {name: value.view(-1, 1, 1, 1) for name, value in weather.items()}
    setting = Setting(values, distance_m.view(-1, 1, 1, 1), across, down[:, None], rng)
    gain, veil = images.new_ones(()), images.new_zeros(())
    for effect in EFFECTS:
        more_gain, more_veil = effect(setting)
        gain, veil = gain * more_gain, veil * more_gain + more_veil
    return torch.addcmul(veil, images, gain)
