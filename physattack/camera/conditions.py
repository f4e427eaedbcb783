"""The viewing conditions of a drive, and one random draw of them per view."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

import torch
from kornia.geometry.conversions import axis_angle_to_rotation_matrix
from torch import Tensor
from torch.nn import functional as F

from physattack.camera.draws import Draws


class Factor(StrEnum):
    ROTATION = "rotation"
    PERSPECTIVE = "perspective"
    LIGHTING = "lighting"
    JPEG = "jpeg"
    DISTANCE = "distance"


@dataclass(frozen=True)
class Ranges:
    """Single numbers are half-widths about zero; pairs are lowest and highest."""

    roll_deg: float = 8.0
    yaw_deg: float = 30.0
    pitch_deg: float = 12.0
    box_error: float = 0.05
    exposure_ev: float = 1.0
    colour_cast: float = 0.08
    jpeg_quality: tuple[int, int] = (50, 95)
    distance_m: tuple[float, float] = (8.0, 50.0)
    focal_length_px: float = 1400.0
    defocus_px: float = 0.7
    noise: float = 0.01


@dataclass(frozen=True)
class Conditions:
    """One entry per view. A factor that is switched off is None.

    `to_source` (N, 3, 3) maps the view to the source picture, both from -1 to 1. `gain` (N, 3) and
    `gamma` (N) act on encoded values; `slope` (N, 2) is the light's change from centre to edge.
    `sensor_px` (N) is the width of the crop on the sensor.
    """

    to_source: Tensor | None = None
    gain: Tensor | None = None
    gamma: Tensor | None = None
    slope: Tensor | None = None
    quality: Tensor | None = None
    sensor_px: Tensor | None = None
    defocus_px: Tensor | None = None
    noise: Tensor | None = None


def pose_homography(angles_deg: Tensor, half_widths_away: Tensor) -> Tensor:
    """Face to view (N, 3, 3) for pitch, yaw and roll (N, 3), seen from that many half-widths.

    The view is a detector's crop: the box follows the sign, so a round sign still fills it.
    """
    about_axes = torch.diag_embed(angles_deg.deg2rad()).flatten(0, 1)
    pitch, yaw, roll = axis_angle_to_rotation_matrix(about_axes).unflatten(0, (-1, 3)).unbind(1)
    plane = (roll @ pitch @ yaw)[:, :, :2]
    across = F.normalize(plane[:, :2], dim=2)
    keystone = plane[:, 2:] / half_widths_away.view(-1, 1, 1)
    centre = torch.eye(3, device=plane.device)[:, 2:].expand(len(plane), 3, 1)
    return torch.cat([torch.cat([across, keystone], 1), centre], 2)


def jitter(count: int, error: float, draws: Draws) -> Tensor:
    """(N, 3, 3): each edge of a box moved by up to `error` of its size."""
    near, far = draws.around(2 * error, 2, count, 2)
    scale = torch.diag_embed(F.pad(1 + (far - near) / 2, (0, 1), value=1.0))
    return scale + F.pad(((far + near) / 2)[..., None], (2, 0, 0, 1))


def draw_conditions(
    count: int,
    ranges: Ranges,
    crop_mm: float,
    draws: Draws,
    factors: Collection[Factor] = tuple(Factor),
) -> Conditions:
    """Conditions for a crop `crop_mm` wide. Distance is uniform, as at a steady speed."""
    distance_m = draws.uniform(*ranges.distance_m, count)
    drawn: dict[str, Tensor] = {}
    turned, rolled = Factor.PERSPECTIVE in factors, Factor.ROTATION in factors
    if turned or rolled:
        limits = (ranges.pitch_deg * turned, ranges.yaw_deg * turned, ranges.roll_deg * rolled)
        angles = torch.stack([draws.around(limit, count) for limit in limits], 1)
        to_source = torch.linalg.inv_ex(pose_homography(angles, 2000 * distance_m / crop_mm))[0]
        drawn["to_source"] = to_source @ jitter(count, ranges.box_error * turned, draws)
    if Factor.LIGHTING in factors:
        exposure = 2 ** (draws.around(ranges.exposure_ev, count, 1) / 2.2)
        drawn["gain"] = exposure * (1 + draws.around(ranges.colour_cast, count, 3))
        drawn["gamma"] = draws.around(0.2 * min(1, ranges.exposure_ev), count).exp()
        drawn["slope"] = draws.around(0.12 * min(1, ranges.exposure_ev), count, 2)
    if Factor.JPEG in factors:
        drawn["quality"] = draws.uniform(*ranges.jpeg_quality, count).round()
    if Factor.DISTANCE in factors:
        drawn["sensor_px"] = ranges.focal_length_px * crop_mm / 1000 / distance_m
        drawn["defocus_px"] = draws.uniform(0, ranges.defocus_px, count)
        drawn["noise"] = draws.uniform(0, ranges.noise, count)
    return Conditions(**drawn)
