"""CoOp as it is usually written: every class through all 77 positions of open_clip's modules."""

import open_clip
import torch
from torch.nn import functional

from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights, read_weights, write_weights
from frozencal.heads import Run
from frozencal.prompting.coop import PromptLoss
from frozencal.prompting.methods import PromptRecipe
from frozencal.prompting.prompts import load_text_tower

TINY_VISION = {"image_size": 16, "patch_size": 8, "width": 64, "layers": 1}
TINY = {
    "embed_dim": 12,
    "quick_gelu": True,
    "vision_cfg": TINY_VISION,
    "text_cfg": {"width": 16, "heads": 2, "layers": 2},
}


def tower_in(path, device="cpu"):
    return load_text_tower(read_weights(path), torch.device(device))


def loss_of(method, params, objective=None, **recipe):
    """`params` may hold more than the method takes."""
    taken = {"coop": [], "coop_cmp": ["lambda2"]}.get(method, params)
    run = Run(method=method, seed=1, params={name: params[name] for name in taken})
    return PromptLoss(run, PromptRecipe(epochs=1, **recipe), objective)


def random_clip(config, path):
    """Build a frozen model with seeded random weights, and store it at `path`."""
    torch.manual_seed(0)
    arguments = dict(config)
    kind = open_clip.CustomTextCLIP if arguments.pop("custom_text", False) else open_clip.CLIP
    model = kind(**arguments).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases start at 0 and gains at 1, which would hide a mix-up
            parameter += 0.02 * torch.randn_like(parameter)
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    preprocessing = Preprocessing(16, 16, "bicubic", [0.5] * 3, [0.5] * 3)
    write_weights(path, Weights("open_clip", "random", config, preprocessing, state))
    return model


class PlainPrompts:
    def __init__(self, model, names, length, name_position="end"):
        self.model, self.length = model, length
        self.before_name = {"end": length, "middle": length // 2, "front": 0}[name_position]
        tokens = open_clip.tokenize([f"{'X ' * length}{name}." for name in names])
        self.name_lengths = (open_clip.tokenize(list(names)).argmax(1) - 1).tolist()
        tokens = tokens.to(model.logit_scale.device)
        self.embedded, self.ends = model.token_embedding(tokens), tokens.argmax(1)

    def features(self, context):
        """[classes, embedding], for a shared or a class-specific context."""
        contexts = context.expand(len(self.embedded), -1, -1)
        prompts = []
        for words, own, size in zip(self.embedded, contexts, self.name_lengths, strict=True):
            start, _, name, rest = words.split([1, self.length, size, 76 - self.length - size])
            before, after = own[: self.before_name], own[self.before_name :]
            prompts.append(torch.cat([start, before, name, after, rest]))
        model = self.model
        states = torch.stack(prompts) + model.positional_embedding
        states = model.ln_final(model.transformer(states, attn_mask=model.attn_mask))
        return states[torch.arange(len(states)), self.ends] @ model.text_projection

    def logits(self, images, context):
        images, texts = functional.normalize(images), functional.normalize(self.features(context))
        return self.model.logit_scale.exp() * images @ texts.T
