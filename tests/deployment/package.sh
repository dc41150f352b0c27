#!/usr/bin/env bash
# Install into a clean venv outside the checkout, from a wheel and then from a git URL, and run the
# demo in an empty folder. The second run inherits the first's cache, to save time.
# Further arguments go to frozencal.
set -euo pipefail
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python -m build --outdir "$work/dist" "$checkout" > /dev/null
python -m venv "$work/venv"
for source in "$work"/dist/*.whl "git+file://$checkout"; do
  "$work/venv/bin/pip" uninstall --quiet --yes frozencal
  "$work/venv/bin/pip" install --quiet --constraint .ci/constraints.txt "$source"
  folder=$(mktemp -d -p "$work")
  if [[ -d $work/cache ]]; then
    mkdir "$folder/results"
    mv "$work/cache" "$folder/results/"
  fi
  SECONDS=0
  (cd "$folder" && env -u PYTHONPATH PATH=/usr/bin:/bin "$work/venv/bin/frozencal" --cores 2 "$@")
  test -s "$folder/results/demo/report.html"
  echo "The demo ran from $source in $SECONDS s"
  mv "$folder/results/cache" "$work/"
done
