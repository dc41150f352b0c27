"""Small random CLIP and SigLIP models, as their libraries save them, against those libraries."""

import json
import string
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import sentencepiece
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import read_weights
from frozencal.errors import InputError
from frozencal.features import Examples, FeatureSet
from frozencal.heads import Run
from frozencal.prompting.causal_tower import CausalTower
from frozencal.prompting.coop import tune_prompt
from frozencal.prompting.methods import PromptRecipe
from frozencal.prompting.prompts import context_prompts, load_text_tower
from tests.unit.backbones.tiny import store_weights
from tests.unit.prompting.plain import TINY_VISION, tower_in
from tests.unit.prompting.reference import (
    NAMES,
    WORDS,
    Reference,
    assert_near,
    check_gradient,
    check_text_features,
    transformers_reference,
)

WIDTH, LENGTH = 16, 24
SMALL = {
    "hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
}  # fmt: skip
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
SENTENCE = f"{WORDS} a {' '.join(NAMES).lower()} x"
CALSHIFT = ("calshift", {"lambda1": 0.4, "lambda2": 0.4})


def sentencepiece_tokenizer(folder):
    """SigLIP's kind, which is saved with no tokenizer.json."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([SENTENCE] * 9), model_prefix=str(folder / "trained"),
        model_type="bpe", vocab_size=90, hard_vocab_limit=False, minloglevel=2,
        pad_id=0, eos_id=1, unk_id=2, bos_id=-1,
    )  # fmt: skip
    return transformers.SiglipTokenizer(str(folder / "trained.model"))


def gemma_tokenizer():
    """SigLIP 2's kind: it tells capitals apart, and a word after a space from one at the start."""
    pieces, merges = (
        ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *f"▁.{string.ascii_letters}"],
        [],
    )
    for word in ["one", *(f"▁{word}" for word in SENTENCE.split())]:
        merges += [(word[:end], word[end]) for end in range(1, len(word))]
    merges = sorted(dict.fromkeys(merges), key=lambda pair: not pair[0].startswith("▁"))
    vocabulary = {
        piece: n for n, piece in enumerate(dict.fromkeys([*pieces, *map("".join, merges)]))
    }
    return transformers.GemmaTokenizer(
        vocabulary, merges, add_bos_token=False, add_eos_token=True, padding_side="right"
    )


def clip_tokenizer():
    """CLIP's kind, with a vocabulary of its own."""
    merges = []
    for word in SENTENCE.split():
        letters = [*word[:-1], f"{word[-1]}</w>"]
        merges += [("".join(letters[:end]), letters[end]) for end in range(1, len(letters))]
    letters = [letter + end for letter in f".{string.ascii_lowercase}" for end in ("", "</w>")]
    pieces = [*letters, *map("".join, merges), "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {piece: n for n, piece in enumerate(dict.fromkeys(pieces))}
    return transformers.CLIPTokenizer(vocabulary, [*dict.fromkeys(merges)])


def shaken(model):
    """Biases start at 0 and gains at 1, which would hide a mix-up."""
    model.eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


def save_transformers(folder, kind, tokenizer, processor, **text):
    text |= {"vocab_size": len(tokenizer), "max_position_embeddings": LENGTH}
    text |= {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    vision = {"patch_size": 8, "num_patches": 4, "image_size": 16}
    config = transformers.AutoConfig.for_model(
        kind, text_config=SMALL | text, vision_config=SMALL | vision, projection_dim=12
    )
    model = shaken(transformers.AutoModel.from_config(config))
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    image = model.get_image_features(**processor(PICTURE, return_tensors="pt")).pooler_output
    return "transformers", transformers_reference(model, tokenizer), image


def save_open_clip(folder, tokenizer=None, vision=TINY_VISION, **text):
    text |= {"width": WIDTH, "heads": 2, "layers": 2, "context_length": LENGTH}
    config = {"embed_dim": 64, "vision_cfg": vision, "text_cfg": text}
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
        text |= {"hf_tokenizer_name": "some/tokenizer", "vocab_size": len(tokenizer)}
        text |= {"tokenizer_kwargs": {"clean": "canonicalize"}, "norm_kwargs": {"eps": 1e-6}}
        text |= {"no_causal_mask": True, "proj_bias": True, "pool_type": "last"}
        text |= {"pad_id": tokenizer.pad_token_id}
        config |= {"custom_text": True, "init_logit_bias": -10}
    arguments = {key: value for key, value in config.items() if key != "custom_text"}
    model = shaken((open_clip.CLIP if tokenizer is None else open_clip.CustomTextCLIP)(**arguments))
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    reference = Reference(
        open_clip.get_tokenizer(f"local-dir:{folder}"),
        model.encode_text,
        getattr(model, "text", model).token_embedding,
        model.logit_scale.exp(),
    )
    transform = open_clip.image_transform(vision["image_size"], is_train=False)
    return "open_clip", reference, model.encode_image(transform(PICTURE)[None])


def clip_processor():
    return transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)


TIMM_SIGLIP = {
    "timm_model_name": "test_vit3", "timm_pool": "map", "timm_proj": "linear", "image_size": 160,
}  # fmt: skip
MODELS = {
    "clip": lambda folder: save_transformers(folder, "clip", clip_tokenizer(), clip_processor()),
    "clip with relu": lambda folder: save_transformers(
        folder, "clip", clip_tokenizer(), clip_processor(), hidden_act="relu"
    ),
    "siglip": lambda folder: save_transformers(
        folder,
        "siglip",
        sentencepiece_tokenizer(folder),
        transformers.SiglipImageProcessor(size={"height": 16, "width": 16}),
    ),
    "siglip 2 naflex": lambda folder: save_transformers(
        folder,
        "siglip2",
        gemma_tokenizer(),
        transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=4),
    ),
    "open_clip siglip": lambda folder: save_open_clip(
        folder, sentencepiece_tokenizer(folder), TIMM_SIGLIP
    ),
    "open_clip siglip 2": lambda folder: save_open_clip(
        folder, gemma_tokenizer(), act_kwargs={"approximate": "tanh"}
    ),
    "open_clip bidirectional": lambda folder: save_open_clip(
        folder, no_causal_mask=True, use_pad_mask=True, ls_init_value=0.5
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    torch.manual_seed(0)
    library, reference, image = MODELS[request.param](folder)
    path = tmp_path_factory.mktemp("stored") / "weights"
    store_weights({"library": library, "model": "mine"}, path, checkpoint=folder)
    folder.rename(folder.with_suffix(".gone"))  # the stored file must be enough
    return SimpleNamespace(
        name=request.param, path=path, tower=tower_in(path), reference=reference, image=image
    )


def random_images(saved, *shape):
    return torch.randn(*shape, saved.image.shape[1], generator=torch.Generator().manual_seed(0))


def test_features_and_zero_shot_logits_are_the_librarys(saved):
    encoder = load_encoder(saved.path, {}, "cpu")
    image = encoder.encode([PICTURE])[:, : encoder.final_width]
    assert_near(image, saved.image, "image features")
    head = check_text_features(saved.tower, saved.reference)
    cosines = torch.cosine_similarity(saved.image, saved.reference.features("a photo of a {}."))
    assert_near(head.logits(image)[0], saved.reference.scale * cosines, "logits")


@pytest.mark.parametrize(("run", "memory_mb"), [(("coop", {}), 9), (CALSHIFT, 9), (CALSHIFT, 0)])
def test_the_contexts_gradient_is_the_librarys(saved, run, memory_mb):
    check_gradient(saved.tower, saved.reference, random_images(saved, 4), *run, memory_mb)


def test_only_usual_causal_towers_take_the_tree(saved):
    assert isinstance(saved.tower, CausalTower) == (saved.name == "clip")


@pytest.mark.parametrize("options", [{"name_position": "front"}, {"class_specific": True}])
def test_a_prompt_learns(saved, options):
    rows = np.arange(3)
    examples = Examples(NAMES, rows, rows, rows, NAMES)
    views = random_images(saved, 1, 3).numpy()
    shots = FeatureSet(views, views.shape[2], examples, NAMES)
    recipe = PromptRecipe(epochs=4, context_length=2, **options)
    head = tune_prompt(saved.tower, shots, Run(method="coop", seed=1), recipe)
    assert head.extras["loss"][-1] < head.extras["loss"][0]


def test_a_name_is_never_cut(saved):
    with pytest.raises(InputError, match=f'class "cat cat .* reads {LENGTH}'):
        context_prompts(saved.tower, ["cat " * 20], torch.zeros(4, WIDTH), "end")


def test_a_missing_tokenizer_is_named(saved):
    weights = read_weights(saved.path)
    assert bool(weights.tokenizer) == (saved.name != "open_clip bidirectional")
    if weights.tokenizer:
        with pytest.raises(InputError, match=r"no tokenizer .*save_pretrained"):
            load_text_tower(replace(weights, tokenizer={}), torch.device("cpu"))


def test_clip_stored_without_a_tokenizer_reads_clips_own_words(tmp_path):
    vision = SMALL | {"patch_size": 8, "image_size": 16}
    model = shaken(
        transformers.CLIPModel(transformers.CLIPConfig(text_config=SMALL, vision_config=vision))
    )
    for part in (model, clip_processor()):
        part.save_pretrained(tmp_path / "clip")
    store_weights({"library": "transformers", "model": "mine"}, tmp_path / "w", tmp_path / "clip")
    reference = replace(transformers_reference(model, None), tokenize=open_clip.tokenize)
    check_text_features(tower_in(tmp_path / "w"), reference)
