"""A classifier from the class names alone."""

from collections.abc import Sequence
from typing import Any

import torch

from frozencal.prompting.encoder import PromptEncoder, text_head
from frozencal.prompting.prompts import written_prompts
from frozencal.prompting.text.tower import TextTower
from frozencal.records.heads import Head, Run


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
