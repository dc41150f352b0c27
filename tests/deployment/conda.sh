#!/usr/bin/env bash
# Create every conda env from conda-forge and run the demo in them. Needs `conda` on the path.
set -euo pipefail
checkout=$PWD
work=${1:-$(mktemp -d)}
mkdir -p "$work"

snakemake -s "$checkout/Snakefile" -d "$work" --cores all --sdm conda

# The jobs record what they imported, which shows that they ran in the envs and not on the host.
pinned=$(sed -n 's/.*pytorch-cpu=//p' envs/torch-cpu.yaml)
grep -q "\"torch\": \"$pinned" "$work/results/demo/experiment.json"
echo "The demo ran in its conda envs, in $work"
