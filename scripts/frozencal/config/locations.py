"""Where the workflow's own files are, in a checkout or an installed package."""

from frozencal.storage.keys import PACKAGE

SCRIPTS = PACKAGE.parent
CONFIGS = SCRIPTS.parent / "config"
