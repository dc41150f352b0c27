"""From class names to prompts, their text features and the zero-shot head."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from frozencal.arrays import Array
from frozencal.backbones.weights import Weights
from frozencal.devices import is_out_of_memory, shared_tensor
from frozencal.errors import InputError
from frozencal.heads import Head, Run
from frozencal.prompting.causal_tower import causal_tower
from frozencal.prompting.methods import NamePosition
from frozencal.prompting.text_tower import (
    CLIP_VOCABULARY,
    NoTextTowerError,
    Prompt,
    PromptBatch,
    TextTower,
    clip_tokenizer,
)

# Loading the text tower, without the image tower or any library that it does not need.

_TEXT_PARTS = (
    "token_embedding", "positional_embedding", "cls_emb", "transformer", "ln_final",
    "text_projection", "logit_scale",
)  # fmt: skip

# The settings in open_clip's `text_cfg` that the prefix tree computes. Any other must be off, so
# that a new one is never ignored.
_TREE_FREE_SETTINGS = {
    "context_length", "width", "heads", "layers", "mlp_ratio", "pad_id", "bos_id", "eos_id",
}  # fmt: skip
_TREE_FIXED_SETTINGS = {
    "vocab_size": CLIP_VOCABULARY, "text_arch": "clip", "pool_type": "argmax",
    "proj_type": "linear", "block_type": "default",
}  # fmt: skip


def load_text_tower(weights: Weights, device: torch.device) -> TextTower[Any]:
    """A prefix tree for a causal tower of CLIP's kind, and the library's modules for any other."""
    try:
        if weights.library == "open_clip":
            return _open_clip_tower(weights, device)
        if weights.library == "transformers":
            from frozencal.prompting.from_transformers import transformers_tower

            return transformers_tower(weights, device)
        raise NoTextTowerError(f"it is loaded by {weights.library}, without a text tower")
    except NoTextTowerError as cause:
        raise InputError(
            f"Prompts cannot be run on {weights.model}: {cause}. They run on CLIP and SigLIP, "
            "such as the backbones clip_b16 and siglip_b16. Any backbone serves `probing`."
        ) from cause


def _open_clip_tower(weights: Weights, device: torch.device) -> TextTower[Any]:
    config = weights.architecture
    named = ((name.removeprefix("text."), array) for name, array in weights.state.items())
    state = {
        name: shared_tensor(array).to(device, torch.float32)
        for name, array in named
        if name.startswith(_TEXT_PARTS)
    }
    text = config.get("text_cfg", {})
    suits_the_tree = all(
        key in _TREE_FREE_SETTINGS or (value or None) == _TREE_FIXED_SETTINGS.get(key)
        for key, value in text.items()
    )
    if suits_the_tree and "token_embedding.weight" in state:
        layers, heads = text.get("layers", 12), text.get("heads", 8)
        quick_gelu = config.get("quick_gelu", False)
        return causal_tower(state, clip_tokenizer(), layers, heads, quick_gelu=quick_gelu)

    from frozencal.prompting.from_open_clip import padded_open_clip_tower

    return padded_open_clip_tower(weights, state, device)


# The prompts of the classes, and the context that they start from.

CONTEXT_DEVIATION = 0.02


def written_prompts(tower: TextTower[Any], names: Sequence[str], template: str) -> list[Prompt]:
    """Zero-shot prompts: each name in the template's `{}`."""
    return [
        _framed(tower, name, tower.tokenizer.encode(template.replace("{}", name))) for name in names
    ]


def context_prompts(
    tower: TextTower[Any], names: Sequence[str], context: Tensor, name_position: NamePosition
) -> list[Prompt]:
    """CoOp's prompts, for a context of [length, width] or [classes, length, width]."""
    length = context.shape[-2]
    before_name = {"end": length, "middle": length // 2, "front": 0}[name_position]
    encode, prompts = tower.tokenizer.encode_after_a_word, []
    for label, name in enumerate(names):
        first = label * length if context.ndim == 3 else 0
        slots = [~index for index in range(first, first + length)]
        # As in CoOp, the full stop is read with the name: a closing bracket joins it in one token.
        tokens, name_length = encode(f"{name}."), len(encode(name))
        body = slots[:before_name] + tokens[:name_length] + slots[before_name:]
        prompts.append(_framed(tower, name, body + tokens[name_length:]))
    return prompts


def initial_context(
    tower: TextTower[Any], classes: int | None, length: int, words: str | None, seed: int
) -> Tensor:
    """Random vectors, or those of `words`: one set, or with `classes` one for each."""
    sets = () if classes is None else (classes,)
    if words and (tokens := tower.tokenizer.encode(words)):
        return tower.words[tokens].repeat(*sets, 1, 1)
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(*sets, length, tower.words.shape[1], generator=generator)
    return (CONTEXT_DEVIATION * noise).to(tower.words)


def _framed(tower: TextTower[Any], name: str, body: Sequence[int]) -> Prompt:
    prompt = (*tower.tokenizer.start, *body, *tower.tokenizer.end)
    if len(prompt) > tower.max_tokens:
        raise InputError(
            f'The prompt of the class "{name}" has {len(prompt)} tokens, and the text tower reads '
            f"{tower.max_tokens}. Give the class a shorter name under the dataset's `names`, or "
            "shorten the context or the template."
        )
    return prompt


# The text features of every class as a function of the context, within a memory budget.

# What a step was measured to hold for each token, layer and unit of width, by derivative order.
FLOATS_HELD = {1: 16, 2: 42}

Tensors = tuple[Tensor, ...]
Result = TypeVar("Result")


class PromptEncoder:
    """Encodes all classes at once if they fit, else in chunks that are recomputed for gradients."""

    def __init__(
        self, tower: TextTower[Any], prompts: Sequence[Prompt], memory_mb: float, order: int = 1
    ) -> None:
        self.tower, self.prompts = tower, prompts
        token_bytes = 4 * FLOATS_HELD[order] * tower.layers * tower.words.shape[1]
        self.chunks = tower.lay_out(prompts, int(memory_mb * 2**20 / token_bytes))

    def __call__(self, context: Tensor) -> Tensor:
        """The rows that turn a unit-length image feature into logits: [classes, embedding]."""
        return _class_rows(self.tower, self._vectors(context))

    @torch.no_grad()
    def frozen_vectors(self, context: Tensor | None = None) -> Tensor:
        """The text vectors as the tower gives them, without a gradient."""
        given = self.tower.words[:0] if context is None else context
        return self.within_memory(lambda: self._vectors(given))

    def within_memory(self, work: Callable[[], Result]) -> Result:
        """Return `work()`, halving the chunks for as long as it runs out of memory."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(self.chunks) == len(self.prompts):
                    raise
            largest = max(chunk.symbols.numel() for chunk in self.chunks)
            self.chunks = self.tower.lay_out(self.prompts, largest // 2)
            print(f"out of memory: going on with the classes in {len(self.chunks)} chunks")

    def _vectors(self, context: Tensor) -> Tensor:
        if len(self.chunks) == 1:
            return self.tower.encode(self.chunks[0], context)
        passes = (partial(self._encode_chunk, chunk) for chunk in self.chunks)
        return torch.cat([_Recomputed.apply(each, context)[0] for each in passes])

    def _encode_chunk(self, chunk: PromptBatch, context: Tensor) -> Tensors:
        return (self.tower.encode(chunk, context),)


def _class_rows(tower: TextTower[Any], vectors: Tensor) -> Tensor:
    return tower.logit_scale * functional.normalize(vectors, dim=1)


class _Recomputed(torch.autograd.Function):
    """A function that keeps only its inputs, and whose derivatives do the same.

    `torch.utils.checkpoint` saves nothing under a second derivative: the graph of the first one
    holds on to everything that was recomputed.
    """

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensors], *inputs: Tensor) -> Tensors:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        pull_back = partial(_pull_back, ctx.function, len(inputs))
        return None, *_Recomputed.apply(pull_back, *inputs, *gradients)


def _pull_back(function: Callable[..., Tensors], input_count: int, *tensors: Tensor) -> Tensors:
    """From the function's inputs and its outputs' gradients to its inputs' gradients."""
    inputs, gradients = tensors[:input_count], tensors[input_count:]
    nested = torch.is_grad_enabled()  # within the next derivative's own pull-back
    if not nested:
        inputs = tuple(tensor.detach().requires_grad_() for tensor in inputs)
    with torch.enable_grad():
        return torch.autograd.grad(function(*inputs), inputs, gradients, create_graph=nested)


# From text features to a head.


class DivergedError(ArithmeticError):
    """A prompt left the finite numbers. That is a result to report, not a failed job."""


def text_head(
    run: Run, tower: TextTower[Any], vectors: Tensor, extras: Mapping[str, Array]
) -> Head:
    """The head that the classes' text vectors amount to.

    SigLIP's logit bias is left out: it is the same for every class, so a softmax cancels it.
    """
    weight = _class_rows(tower, vectors).cpu().numpy()
    if not np.isfinite(weight).all():
        raise DivergedError("its text features are not finite")
    return Head(run, weight, np.zeros(len(weight), np.float32), unit_length=True, extras=extras)


def zero_shot_head(
    tower: TextTower[Any],
    names: Sequence[str],
    templates: Sequence[str],
    run: Run,
    memory_mb: float = 2000,
) -> Head:
    """Average each class's text vectors over the templates.

    `extras["text_vectors"]` holds the averages before they are scaled to the logit scale.
    """
    vectors = torch.stack(
        [
            PromptEncoder(
                tower, written_prompts(tower, names, template), memory_mb
            ).frozen_vectors()
            for template in templates
        ]
    )
    # Every template counts the same, so all are brought to their mean length first.
    lengths = vectors.norm(dim=2, keepdim=True)
    averages = (vectors * (lengths.mean(0) / lengths)).mean(0)
    return text_head(run, tower, averages, {"text_vectors": averages.cpu().numpy()})
