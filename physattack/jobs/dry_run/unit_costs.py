"""What one image or one view costs, timed in the batches that the stages use."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from torch import Tensor

from physattack.attacks.gradients import Gradients
from physattack.attacks.runner import Access
from physattack.camera.rendering import CameraModel
from physattack.camera.rng import Rng
from physattack.camera.scenes import drawn_scenes
from physattack.data.photos import Photo
from physattack.heldout.simulation import simulated_drives
from physattack.jobs.dry_run.timing import Cost, Timings
from physattack.models.classifier import Classifier, verdict_logits
from physattack.signs.alignment import align
from physattack.signs.face import Face
from physattack.stages.patch.inputs import PatchInputs
from physattack.stages.transforms import TransformsInputs, view
from physattack.stages.validate.inputs import ValidateInputs
from physattack.study.test_set import TestSet

_FEW, _ARTWORK_PX, _TEXTURE_PX = 8, 512, 32
Render = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ViewCosts:
    """`gradient` is nothing where the attacker has no gradients."""

    scored: Cost
    gradient: Cost


@dataclass(frozen=True)
class UnitCosts:
    """For one model. No held-out view is scored here."""

    model: Classifier
    timings: Timings

    def _each(self, name: str, work: Callable[[], object], items: int) -> Cost:
        return self.timings.per_item((self.model, name, items), work, items)

    def _rng(self) -> Rng:
        return Rng.seeded(0, self.model.device)

    def _images(self, count: int) -> Tensor:
        count = min(count, self.model.batch)
        return self._rng().uniform(0, 1, count, 3, *self.model.preprocessing.size)

    def _views(
        self, name: str, render: Render, source: Tensor, count: int, access: Access
    ) -> ViewCosts:
        scored = self._each(name, lambda: verdict_logits(self.model, render(source)), count)
        if (logits := access.averaged_logits(self.model)) is None:
            return ViewCosts(scored, Cost())
        gradients = Gradients(lambda tracked: logits(render(tracked)))
        climbed = self._each(
            f"{name} gradient", lambda: gradients(source, lambda z: z[:, 0]), count
        )
        return ViewCosts(scored, climbed)

    def scored_image(self) -> Cost:
        images = self._images(self.model.batch)
        return self._each("image", lambda: verdict_logits(self.model, images), len(images))

    def images(self, count: int, access: Access) -> ViewCosts:
        images = self._images(count)
        return self._views("image", lambda same: same, images, len(images), access)

    def transformed_images(self, inputs: TransformsInputs) -> ViewCosts:
        """With all factors at once."""
        images, rng = self._images(inputs.images.count), self._rng()
        return self._views(
            "transformed", lambda own: view(inputs, own, "all", rng), images, len(images),
            inputs.threat.access,
        )  # fmt: skip

    def sticker_views(self, inputs: PatchInputs) -> ViewCosts:
        face, way, rng = inputs.sign.face, self.model.preprocessing, self._rng()
        count = min(inputs.plan.views, self.model.batch)
        camera, scenes = CameraModel(face, way), drawn_scenes(face, count, way, rng)
        texture = rng.uniform(0, 0.3, 1, 4, _TEXTURE_PX, _TEXTURE_PX)
        return self._views(
            "sticker", lambda own: camera.views(scenes, own, rng), texture, count,
            inputs.threat.access,
        )  # fmt: skip

    def decoded_photo(self, test_set: TestSet) -> Cost:
        count = min(_FEW * _FEW, test_set.inventory.count)
        return self._each(
            "decoded",
            lambda: [self.model.prepare(p) for p in islice(test_set.photos(), count)],
            count,
        )

    def aligned_photo(self, photos: list[Photo], face: Face) -> Cost:
        few = photos[:: max(1, len(photos) // _FEW)][:_FEW]
        return self._each("aligned", lambda: align(few, face), len(few)) if few else Cost()

    def simulated_shot(self, inputs: ValidateInputs) -> Cost:
        face, artwork = inputs.sign.face, inputs.sign.face.draw(_ARTWORK_PX)
        (drive,) = simulated_drives(1, _FEW, False, inputs.course)

        def shoot() -> list[Tensor]:
            return [
                self.model.prepare(s.photo) for s in drive.shots(face, artwork, inputs.sign.label)
            ]

        return self._each("shot", shoot, _FEW)

    def array_operation(self, length: int) -> Cost:
        """The driving simulation is a long series of these, with a value for each episode."""
        values, repeats = np.linspace(0, 1, length), 100

        def operate() -> None:
            for _ in range(repeats):
                np.where(values > 0.5, values, 0)

        return self.timings.per_item(("array", length), operate, repeats)
