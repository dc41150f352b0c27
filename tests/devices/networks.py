"""Published architectures with seeded random weights, made without a download or open_clip."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import tokenizers
import torch
import transformers
from torch.nn import functional

from frozencal.backbones.checkpoints import to_arrays
from frozencal.backbones.views import Preprocessing
from frozencal.backbones.weights import Weights
from frozencal.heads import Run
from frozencal.prompting.coop import ContextTrainer, PromptLoss
from frozencal.prompting.methods import PromptRecipe
from frozencal.prompting.prompts import (
    PromptEncoder,
    context_prompts,
    initial_context,
    load_text_tower,
)

PREPROCESSING = Preprocessing(224, 256, "bicubic", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
CONTEXT, TOKENS, BATCH = 16, 77, 32
PROMPT_PARAMS = {"coop": {}, "calshift": {"lambda1": 0.4, "lambda2": 0.4}}


@dataclass
class Backbone:
    weights: Weights
    features: Callable  # the library's own forward pass on the CPU, from normalised pixels


def resnet50():
    import timm

    torch.manual_seed(0)
    architecture = {"model_name": "resnet50", "num_classes": 0}
    network = _shaken(timm.create_model(**architecture))
    state = to_arrays(network.state_dict())
    return Backbone(Weights("timm", "resnet50", architecture, PREPROCESSING, state), network)


def dinov2_b():
    torch.manual_seed(0)
    network = _shaken(transformers.Dinov2Model(transformers.Dinov2Config(image_size=518)))
    state = to_arrays(network.state_dict())
    weights = Weights("transformers", "dinov2", network.config.to_dict(), PREPROCESSING, state)
    return Backbone(weights, lambda pixels: network(pixels).pooler_output)


BACKBONES = {"ResNet-50": resnet50, "DINOv2-B": dinov2_b}


class Prompts:
    """CLIP ViT-B/16's text tower, as ours and as transformers' own, on one batch of images."""

    def __init__(self, classes, device, **options):
        torch.manual_seed(0)
        self.names = [f"w{label}" + " w0" * (label % 4) for label in range(classes)]
        tokenizer = _word_tokenizer(["x", ".", *(f"w{label}" for label in range(classes))])
        text = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1}
        vision = {"hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1}
        config = transformers.CLIPConfig(text_config=text, vision_config=vision, **options)
        self.model = _shaken(transformers.CLIPModel(config))
        with TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        state = to_arrays(self.model.state_dict())
        stored = Weights(
            "transformers", "clip", config.to_dict(), PREPROCESSING, state, None, files
        )
        self.tower = load_text_tower(stored, device)
        self.model.to(device)

        texts = [f"{'x ' * CONTEXT}{name}." for name in self.names]
        padded = tokenizer(texts, padding="max_length", max_length=TOKENS, return_tensors="pt")
        self.ids = padded.input_ids.to(device)
        self.images = functional.normalize(torch.randn(BATCH, 512)).to(device)
        self.labels = torch.randint(classes, (BATCH,)).to(device)
        self.context = initial_context(self.tower, None, CONTEXT, None, seed=1)

    def trainer(self, method, memory_mb=6000):
        run = Run(method=method, seed=1, params=PROMPT_PARAMS[method])
        # Undivided, the Fisher term is large enough for a fault in it to show in the gradient.
        loss = PromptLoss(run, PromptRecipe(epochs=1, fisher_scale="sum"))
        prompts = context_prompts(self.tower, self.names, self.context, "end")
        encoder = PromptEncoder(self.tower, prompts, memory_mb, loss.order)
        return ContextTrainer(encoder, loss, self.context)

    def usual_logits(self, context):
        """All 77 tokens of every class through the library's modules."""

        def with_context(module, ids, words):
            shared = context.expand(len(words), -1, -1)
            return torch.cat([words[:, :1], shared, words[:, 1 + CONTEXT :]], dim=1)

        with self.model.text_model.embeddings.token_embedding.register_forward_hook(with_context):
            texts = self.model.text_projection(self.model.text_model(self.ids).pooler_output)
        return self.model.logit_scale.exp() * self.images @ functional.normalize(texts).T


def _word_tokenizer(words):
    vocabulary = {word: id_ for id_, word in enumerate(["<s>", "</s>", "<pad>", *words])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")


def _shaken(network):
    """Biases start at 0 and gains at 0 or 1, which would hide a fault."""
    network.eval().requires_grad_(False)
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter += 0.02 * torch.randn_like(parameter)
    return network
