"""The protocol's `camera` block, as the second renderer takes it."""

import math
from collections.abc import Iterator
from statistics import fmean

from physattack.camera import profiles
from physattack.camera.conditions import ViewingRanges
from physattack.heldout.cameras import CAMERAS, SimulatedCamera
from physattack.heldout.simulation import WEATHER, Course, Light

_STAND_INS = dict(zip(profiles.DEVICES.values(), CAMERAS, strict=True))
"""For each shipped profile, a held-out camera whose focal length lies in its range."""
_WAVELENGTHS_NM, _WIEN_NM_K, _DAYLIGHT_K = (610, 550, 465), 1.4388e7, 6500


def _devices(profile: profiles.DeviceProfile) -> Iterator[SimulatedCamera]:
    """A profile of the user's gives a camera at each end of its focal lengths."""
    if profile in _STAND_INS:
        yield _STAND_INS[profile]
        return
    for focal_length_px in dict.fromkeys(profile.focal_length_px):
        yield SimulatedCamera(
            name=f"simulated {profile.name}, {focal_length_px:g} px",
            focal_length_px=focal_length_px,
            defocus_px=fmean(profile.defocus_px),
            noise=fmean(profile.noise),
            gamma=fmean(profile.gamma),
            sharpening=0.0,
            jpeg_quality=round(fmean(profile.jpeg_quality)),
            exposure_ms=fmean(profile.exposure_ms),
        )


def _has_counterpart(profile: profiles.WeatherProfile) -> bool:
    return profile.name in WEATHER and profile == profiles.WEATHERS[profile.name]


def _light(profile: profiles.WeatherProfile) -> Light:
    """From the middle of each range, with Wien's law for the colour."""
    if _has_counterpart(profile):
        return WEATHER[profile.name]
    veil = 1 - 0.95 * (1 - fmean(profile.glare) / 2)
    warmth = _WIEN_NM_K * (1 / _DAYLIGHT_K - 1 / fmean(profile.colour_temperature_k)) / 2.2
    powers = [math.exp(warmth / wavelength_nm) for wavelength_nm in _WAVELENGTHS_NM]
    red, green, blue = (power / max(powers) for power in powers)
    level = 0.75 * 2 ** (fmean(profile.exposure_ev) / 2.2)
    return Light(profile.name, level, veil, (red, green, blue), fmean(profile.visibility_m))


def _weathers(ranges: ViewingRanges) -> list[profiles.WeatherProfile]:
    """Asked for every shipped weather, the second renderer drives through its own five."""
    if set(ranges.weathers) == set(profiles.WEATHERS.values()):
        return [profiles.WEATHERS[name] for name in WEATHER]
    return list(ranges.weathers)


def course_of(ranges: ViewingRanges) -> Course:
    return Course(
        distance_m=ranges.distance_m,
        lane_offset_m=ranges.lane_offset_m,
        height_m=ranges.height_m,
        yaw_deg=ranges.yaw_deg,
        pitch_deg=ranges.pitch_deg,
        roll_deg=ranges.roll_deg,
        speed_kmh=ranges.speed_kmh,
        box_error=ranges.box_error,
        placement_error_mm=ranges.placement_error_mm,
        devices=tuple(device for profile in ranges.devices for device in _devices(profile)),
        weathers=tuple(_light(profile) for profile in _weathers(ranges)),
    )


def narrowings(ranges: ViewingRanges) -> list[str]:
    """What the protocol asks for and the second renderer does not draw."""
    driven, notes = _weathers(ranges), []
    if left_out := [profile.name for profile in ranges.weathers if profile not in driven]:
        notes.append(f"The simulated drives leave out these weathers: {', '.join(left_out)}.")
    if derived := [profile.name for profile in driven if not _has_counterpart(profile)]:
        notes.append(
            f"The simulated drives take only exposure, colour, glare and visibility from "
            f"{', '.join(derived)}."
        )
    return notes
