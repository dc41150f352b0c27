from typing import Any

snakemake: Any  # Snakemake puts it in every script
