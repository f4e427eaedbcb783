"""A detector's network, from a file or a module, with what that declares about itself."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from physattack.models.formats.loading import ModelFile, is_onnx, load_module, require_model_file
from physattack.models.formats.torch_modules import input_type
from physattack.models.networks import Frozen, private_copy

Body = Callable[[Tensor], Any]


@dataclass(frozen=True)
class DetectorSource:
    """The `original`, and ways to make a differentiable copy.

    `before_nms` gives ways to make one that ends before the graph's own NMS. `metadata` is as
    Ultralytics writes it, with Python values as text.
    """

    original: Body
    copies: Sequence[Callable[[], Body]] = ()
    shape: tuple[int | None, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    before_nms: Callable[[], Iterator[Callable[[], Body]]] = lambda: iter(())

    def declared(self, key: str) -> Any:
        with suppress(ValueError, SyntaxError, KeyError, MemoryError, RecursionError):
            return ast.literal_eval(self.metadata[key])
        return None

    @property
    def names(self) -> tuple[str, ...]:
        with suppress(TypeError, LookupError):
            names = self.declared("names")
            return tuple(str(names[number]) for number in range(len(names)))
        return ()

    @property
    def takes_any_size(self) -> bool:
        return None in self.shape[-3:] or not self.shape


class _InPrecision(Frozen):
    def __init__(self, body: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.body, self._dtype = body, dtype

    def forward(self, inputs: Tensor) -> Any:
        return self.body(inputs.to(self._dtype))


class _Unbatched(Frozen):
    """Torchvision's export takes one image with no batch axis."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, inputs: Tensor) -> Any:
        return self.body(inputs[0])


def source_of_module(module: nn.Module) -> DetectorSource:
    own, trained_with = private_copy(module), getattr(module, "args", None)
    metadata = {"names": repr(getattr(module, "names", None))}
    if isinstance(trained_with, Mapping) and "imgsz" in trained_with:
        metadata["imgsz"] = repr(trained_with["imgsz"])
    if (dtype := input_type(own)) == torch.float32:
        return DetectorSource(own, (lambda: own,), metadata=metadata)
    original = _InPrecision(own, dtype)
    copies = (lambda: private_copy(own).float(), lambda: original)
    return DetectorSource(original, copies, metadata=metadata)


def load_detector_file(file: ModelFile) -> DetectorSource:
    require_model_file(path := file.path)
    if not is_onnx(path):
        module, notes = load_module(file)
        return replace(source_of_module(module), notes=notes)
    from physattack.models.detection.onnx_graphs import before_selection, with_one_input
    from physattack.models.formats.onnx_copies import converted
    from physattack.models.formats.onnx_runtime import Session, read_graph

    model = with_one_input(read_graph(path), path)
    session = Session(model, path, named=False)
    unbatched = len(session.shape) == 3

    def copy(graph: Any, fold: bool) -> Body:
        return _Unbatched(converted(graph, fold)) if unbatched else converted(graph, fold)

    return DetectorSource(
        _Unbatched(session) if unbatched else session,
        # Always one frame at a time: some converted copies are silently wrong for a larger batch.
        [partial(copy, model, fold) for fold in (True, False)],
        (1, *session.shape) if unbatched else session.shape,
        {entry.key: entry.value for entry in model.metadata_props},
        output_names=tuple(session.outputs),
        before_nms=lambda: (partial(copy, part, True) for part in before_selection(model)),
    )
