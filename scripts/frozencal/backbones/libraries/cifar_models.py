"""Backbones from the CIFAR networks, trained by the workflow or by the user."""

from pathlib import Path

from frozencal.backbones.checkpoint_files import read_checkpoint
from frozencal.backbones.checkpoints import (
    checked_state,
    pop_head,
    strip_prefix,
    to_tensors,
)
from frozencal.backbones.cifar_networks import PREPROCESSING, cifar_network
from frozencal.backbones.stored import Weights, WeightsSpec
from frozencal.backbones.tower import Tower, stage_taps
from frozencal.errors import InputError


def fetch(spec: WeightsSpec, checkpoint: Path | None) -> Weights:
    model = spec.model
    network = cifar_network(model)
    if checkpoint is None:
        raise InputError(f"{model} has no published weights. Give it `train` or `checkpoint`.")
    state = strip_prefix(read_checkpoint(checkpoint, spec.prefix), network, checkpoint)
    head = pop_head(state, "linear") or pop_head(state, "fc")
    arrays = checked_state(network, state, checkpoint, model)
    return Weights("cifar", model, {}, PREPROCESSING, arrays, head)


def build(weights: Weights, size: int) -> Tower:
    network = cifar_network(weights.model)
    network.load_state_dict(to_tensors(weights.state))
    return Tower(network, network, stage_taps([network.layer1, network.layer2, network.layer3]))
