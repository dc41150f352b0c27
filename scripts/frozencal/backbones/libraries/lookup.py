"""Find a library's module. Each takes seconds to import, so a job imports only its own."""

from types import ModuleType

from frozencal.backbones.downloads import require_known

LIBRARIES = ("timm", "open_clip", "transformers", "torchvision", "cifar")


def load_library(name: str) -> ModuleType:
    """Return a module with `fetch(spec, checkpoint) -> Weights` and `build(weights, size)`."""
    require_known("library", name, LIBRARIES)
    # Import statements, not importlib: cache keys follow them to the code that a job runs.
    if name == "timm":
        from frozencal.backbones.libraries import timm_models

        return timm_models
    if name == "open_clip":
        from frozencal.backbones.libraries import open_clip_models

        return open_clip_models
    if name == "transformers":
        from frozencal.backbones.libraries import transformers_models

        return transformers_models
    if name == "torchvision":
        from frozencal.backbones.libraries import torchvision_models

        return torchvision_models
    from frozencal.backbones.libraries import cifar_models

    return cifar_models
