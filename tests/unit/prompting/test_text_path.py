import random
from dataclasses import replace

import open_clip
import pytest
import torch
from torch.nn import functional

from frozencal.backbones.weights import read_weights, write_weights
from frozencal.devices import pick_device
from frozencal.errors import InputError
from frozencal.prompting.causal_tower import grow_tree, split_prompts
from frozencal.prompting.prompts import (
    PromptEncoder,
    context_prompts,
    initial_context,
    written_prompts,
)
from tests.unit.prompting.plain import (
    TINY,
    TINY_VISION,
    PlainPrompts,
    random_clip,
    tower_in,
)

CPU = torch.device("cpu")
NAMES = ["great white shark", "cat", "great grey owl (juvenile)"]
TEMPLATE = "a photo of a {}."


@pytest.fixture(scope="module", params=["ViT-B-16-quickgelu", "RN50-quickgelu"])
def real(request, tmp_path_factory):
    """A published text tower at full size, on the best device at hand."""
    config = open_clip.get_model_config(request.param) | {"vision_cfg": TINY_VISION}
    path = tmp_path_factory.mktemp("real_clip") / "weights.safetensors"
    device = pick_device("auto")
    yield random_clip(config, path).to(device), tower_in(path, device)
    path.unlink()


def encode_text(model, names, template=TEMPLATE):
    tokens = open_clip.tokenize([template.replace("{}", name) for name in names])
    return model.encode_text(tokens.to(model.logit_scale.device))


def encode_written(tower, names, template=TEMPLATE):
    tree = grow_tree(written_prompts(tower, names, template), tower.words.device)
    return tower.encode(tree, tower.words[:0])


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_real_towers_equal_encode_text_with_written_prompts_and_from_words(real):
    model, tower = real
    expected = encode_text(model, NAMES)
    assert_near(encode_written(tower, NAMES), expected)
    context = initial_context(tower, None, 16, "a photo of a", seed=1)
    tree = grow_tree(context_prompts(tower, NAMES, context, "end"), context.device)
    assert_near(tower.encode(tree, context), expected)


@pytest.mark.parametrize(
    ("classes", "words", "position"),
    [
        (None, None, "end"),
        (None, None, "middle"),
        (None, "a photo of a", "front"),
        (3, "a photo of the small", "middle"),
        (3, None, "end"),
    ],
)
def test_real_towers_give_the_plain_features_and_gradient(real, classes, words, position):
    check_against_plain(*real, NAMES, classes, words, position)


@pytest.mark.parametrize("position", ["end", "middle", "front"])
@pytest.mark.parametrize("words", [None, "a photo of"])
@pytest.mark.parametrize("class_specific", [False, True])
def test_every_mix_of_options_with_77_classes(tiny, class_specific, words, position):
    names = random.Random(0).sample(open_clip.IMAGENET_CLASSNAMES, 77)
    classes = 77 if class_specific else None
    check_against_plain(tiny.model, tiny.tower, names, classes, words, position)


def check_against_plain(model, tower, names, classes, words, position):
    context = initial_context(tower, classes, 16, words, seed=1).requires_grad_()
    tree = grow_tree(context_prompts(tower, names, context, position), context.device)
    ours = tower.encode(tree, context)
    plain = PlainPrompts(model, names, context.shape[-2], position).features(context)
    assert_near(ours, plain)
    direction = torch.randn(ours.shape, generator=torch.Generator().manual_seed(0)).to(ours)
    found, expected = (torch.autograd.grad(x, context, direction)[0] for x in (ours, plain))
    assert_near(found / expected.abs().max(), expected / expected.abs().max())


@pytest.mark.parametrize("seed", range(6))
def test_any_names_equal_encode_text_however_they_are_chunked(tiny, seed):
    draw = random.Random(seed)
    pieces = ["great", "white", "shark", "2012", "é", "{}", "<b>50%_a&b$", "!", "."]
    count = [1, 2, 47, 49, 77, 130][seed]
    names = [" ".join(draw.choices(pieces, k=draw.randint(0, 4))) for _ in range(count)]
    template = draw.choice([TEMPLATE, "{} texture.", "a {}, a type of pet."])
    prompts = written_prompts(tiny.tower, names, template)
    expected = functional.normalize(encode_text(tiny.model, names, template))
    for memory_mb in (0, 0.1, 100):
        encoder = PromptEncoder(tiny.tower, prompts, memory_mb)
        assert_near(encoder(tiny.tower.words[:0]) / tiny.tower.logit_scale, expected)


def test_a_shared_beginning_is_one_set_of_nodes_and_chunks_keep_to_their_size(tiny):
    names = ["great white shark", "great white egret", "cat", "cat"]
    prompts = context_prompts(tiny.tower, names, torch.zeros(16, 16), "end")
    assert len(grow_tree(prompts, CPU).symbols) == 17 + 2 + 3 * 3
    chunks = split_prompts(prompts, max_nodes=25)
    assert chunks == [prompts[:2], prompts[2:]]


def test_attention_grows_with_the_nodes_and_not_their_square(tiny):
    def pairs_per_node(names):
        tree = grow_tree(context_prompts(tiny.tower, names, torch.zeros(16, 16), "end"), CPU)
        return tree.from_nodes.mask.numel() / len(tree.symbols)

    names = open_clip.IMAGENET_CLASSNAMES
    assert pairs_per_node(names) < 1.2 * pairs_per_node(names[::10])


@pytest.mark.parametrize("change", [{"quick_gelu": False}, {"custom_text": True}])
def test_other_towers_of_clips_kind(change, tmp_path):
    model = random_clip(TINY | change, tmp_path / "weights")
    tower = tower_in(tmp_path / "weights", CPU)
    assert_near(encode_written(tower, NAMES), encode_text(model, NAMES))


@pytest.mark.parametrize(
    ("library", "model", "cause"),
    [
        ("open_clip", "ViT-B-16-SigLIP", "hold no text tower"),
        ("open_clip", "roberta-ViT-B-32", "hf_model_name"),
        ("open_clip", "coca_ViT-B-32", "multimodal_cfg"),
        ("timm", "RN50", "loaded by timm"),
    ],
)
def test_a_tower_that_we_cannot_drive_is_refused(tiny, library, model, cause, tmp_path):
    other = {"library": library, "model": model, "architecture": open_clip.get_model_config(model)}
    write_weights(tmp_path / "weights", replace(read_weights(tiny.path), state={}, **other))
    with pytest.raises(InputError, match=f"{model}: .*{cause}.*siglip_b16"):
        tower_in(tmp_path / "weights", CPU)


def test_a_name_is_never_cut(tiny):
    context = torch.zeros(16, 16)
    (longest,) = context_prompts(tiny.tower, ["cat " * 58], context, "end")
    assert len(longest) == 77
    with pytest.raises(InputError, match=r'class "dog dog .* 78 tokens'):
        context_prompts(tiny.tower, ["cat", "dog " * 59], context, "end")
    with pytest.raises(InputError, match='class "dog dog '):
        written_prompts(tiny.tower, ["cat", "dog " * 71], TEMPLATE)
