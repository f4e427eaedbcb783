from collections import namedtuple

import pytest
import torch
from torch import nn

import physattack
from physattack.errors import InputError
from tests.models.networks import (
    IMAGES,
    Then,
    assert_same,
    card,
    converted,
    decisive_network,
    export,
    from_onnx,
)

Result = namedtuple("Result", "features scores")


def confidence(model):
    return model.confidence(model.score(IMAGES))


@pytest.mark.parametrize("how", ["QDQ", "QOperator", "dynamic", "half", "half inside"])
def test_a_softmax_behind_quantise_or_cast_nodes_keeps_its_confidence(tmp_path, how):
    network = nn.Sequential(decisive_network(), nn.Softmax(1)).eval()
    file = converted(export(network, tmp_path / "m.onnx"), how)
    model = physattack.load_model(card(tmp_path, file.name))
    expected = network(IMAGES).amax(1)
    assert expected.max() > 0.8  # a second softmax over three classes could give 58% at most
    torch.testing.assert_close(confidence(model), expected, atol=0.06, rtol=0)
    assert any(
        note.startswith("The scores are probabilities, since") for note in model.traits.notes
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda shares: shares.half().numpy(),
        lambda shares: (100 * shares).numpy(),
        lambda shares: (255 * shares).round().to(torch.uint8).numpy(),
        lambda shares: ((255 * shares).round() - 128).to(torch.int8).numpy(),
        lambda shares: shares.log().tolist(),
    ],
    ids=["half", "percent", "uint8", "int8", "logarithms in lists"],
)
def test_probabilities_are_known_by_their_values_in_any_number_type(encode):
    network = nn.Sequential(decisive_network(), nn.Softmax(1)).requires_grad_(False)
    model = physattack.wrap_model(lambda x: encode(network(torch.as_tensor(x))), (8, 12), 3)
    torch.testing.assert_close(confidence(model), network(IMAGES).amax(1), atol=0.01, rtol=0)


def readers(network, folder, classes):
    """The same model as a module, an ONNX file and a function that shows nothing but its values."""
    network.requires_grad_(False).eval()
    yield physattack.wrap_model(network, (8, 12), classes)
    yield from_onnx(network, folder, classes=classes)
    yield physattack.wrap_model(lambda x: network(torch.as_tensor(x)).numpy(), (8, 12), classes)


def test_a_sigmoid_head_keeps_each_classs_own_confidence(tmp_path):
    network = Then(decisive_network(), lambda logits: (logits - 3).sigmoid())
    for model in readers(network, tmp_path, 3):
        torch.testing.assert_close(confidence(model), network(IMAGES).amax(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("squashed", [False, True])
def test_a_single_score_is_that_of_the_second_class(tmp_path, squashed):
    body = decisive_network()
    network = Then(body, lambda logits: logits[:, 0].sigmoid() if squashed else logits[:, :1])
    for model in readers(network, tmp_path, 2):
        second = model.score(IMAGES).softmax(1)[:, 1]
        torch.testing.assert_close(second, body(IMAGES)[:, 0].sigmoid(), atol=1e-4, rtol=0)
        assert any("one score" in note for note in model.traits.notes)


@pytest.mark.parametrize(
    "pack",
    [
        lambda logits: (logits.repeat(1, 4), logits),
        lambda logits: (logits.argmax(1), logits),
        lambda logits: {"features": logits.repeat(1, 4), "out": logits},
        lambda logits: Result(logits.repeat(1, 4), logits),
        lambda logits: logits.squeeze(),
        lambda logits: logits[:, :, None, None],
    ],
    ids=["features first", "label first", "dict", "named tuple", "squeezed", "1x1 maps"],
)
def test_the_scores_are_found_among_several_outputs_and_in_any_shape(tmp_path, pack):
    network = decisive_network()
    packed = Then(network, pack)
    for model in (physattack.wrap_model(packed, (8, 12), 3), from_onnx(packed, tmp_path, batch=1)):
        assert_same(model, network)
        torch.testing.assert_close(model(IMAGES[:1]), network(IMAGES[:1]), atol=1e-4, rtol=1e-4)


def test_of_two_outputs_that_disagree_the_choice_is_said_and_can_be_made():
    network = decisive_network()
    packed = Then(network, lambda logits: {"auxiliary": -logits, "main": logits})
    (note,) = physattack.wrap_model(packed, (8, 12), 3).traits.notes
    assert "taken from 'auxiliary'. If your pipeline reads 'main', give that as output_name" in note
    assert_same(physattack.wrap_model(packed, (8, 12), 3, output_name="main"), network)
    with pytest.raises(InputError, match=r"the outputs are 'auxiliary' \(3\), 'main' \(3\)"):
        physattack.wrap_model(packed, (8, 12), 3, output_name="head")
