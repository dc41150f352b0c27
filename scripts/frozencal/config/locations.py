"""Where the workflow's own files are, in a checkout or an installed package."""

from frozencal.methods.syntax import PACKAGE

SCRIPTS = PACKAGE.parent
STAGES = PACKAGE / "stages"
CONFIGS = SCRIPTS.parent / "config"
