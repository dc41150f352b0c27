"""A library's own whole model as the reference for our text path.

The context starts from words that no class name holds. So the library can be given plain text, and
the context's gradient is that of those words' rows in its embedding table.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from frozencal.heads import Run
from frozencal.prompting.coop import PromptLoss
from frozencal.prompting.methods import PromptRecipe
from frozencal.prompting.prompts import (
    PromptEncoder,
    context_prompts,
    initial_context,
    zero_shot_head,
)

NAMES = ["cat", "great white shark", "Pickup truck"]
WORDS = "one photo of"
TOLERANCE = 1e-4


@dataclass
class Reference:
    tokenize: Any  # texts -> padded ids
    encode: Any  # ids -> text features
    embedding: torch.nn.Embedding
    scale: torch.Tensor

    def features(self, template):
        with sdpa_kernel(SDPBackend.MATH):
            return self.encode(self.tokenize([template.format(name) for name in NAMES]))


def transformers_reference(model, tokenizer):
    length = model.config.text_config.max_position_embeddings

    def tokenize(texts):
        lower = [text.lower() for text in texts]
        return torch.tensor(tokenizer(lower, padding="max_length", max_length=length).input_ids)

    model.eval().requires_grad_(False)
    return Reference(
        tokenize,
        lambda ids: model.get_text_features(input_ids=ids).pooler_output,
        model.text_model.embeddings.token_embedding,
        model.logit_scale.exp(),
    )


def assert_near(ours, theirs, what):
    """Within 1e-4 of the largest value."""
    ours, theirs = (np.asarray(torch.as_tensor(each).detach()) for each in (ours, theirs))
    error = np.abs(ours - theirs).max()
    print(f"{what}: differs by {error:.2g}, of at most {np.abs(theirs).max():.3g}")
    assert error < TOLERANCE * np.abs(theirs).max(), what


def check_text_features(tower, reference, template="a photo of a {}."):
    head = zero_shot_head(tower, NAMES, [template], Run(method="zero_shot", seed=0))
    with torch.no_grad():
        assert_near(head.extras["text_vectors"], reference.features(template), "text features")
    return head


def check_gradient(tower, reference, images, method, params, memory_mb=2000):
    loss = PromptLoss(
        Run(method=method, seed=1, params=params), PromptRecipe(epochs=1, fisher_scale="sum")
    )
    images, labels = functional.normalize(images), torch.arange(len(images)) % len(NAMES)
    context = initial_context(tower, None, 0, WORDS, seed=1).requires_grad_()
    encoder = PromptEncoder(tower, context_prompts(tower, NAMES, context, "end"), memory_mb)
    terms = loss.terms(images @ encoder(context).T, labels, context, step=0)
    (ours,) = torch.autograd.grad(terms["loss"], context)

    # The Fisher term is of the context alone, so the table is rebuilt around a copy of it.
    ids = torch.tensor(tower.tokenizer.encode(WORDS))
    table = reference.embedding.weight
    rows = table[ids].clone().requires_grad_()
    del reference.embedding.weight
    reference.embedding.weight = table.index_put((ids,), rows)
    texts = functional.normalize(reference.features(WORDS + " {}."))
    reference.embedding.weight = table
    expected = loss.terms(reference.scale * images @ texts.T, labels, rows, step=0)
    assert_near(terms["loss"], expected["loss"], f"{method}'s loss")
    assert_near(ours, torch.autograd.grad(expected["loss"], rows)[0], f"{method}'s gradient")
