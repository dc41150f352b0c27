# A loser's jobs still run, and each writes only a mark: see scripts/frozencal/workflow/lost.py.


rule race_backbones:
    """Encode a sample with each of a dataset's backbones, and name those that clearly lose."""
    input:
        manifest=planned("manifest"),
        entrants=planned("entrants"),
    output:
        "results/cache/races/{job}.json",
    log:
        "results/cache/logs/races/{job}.log",
    benchmark:
        "results/cache/benchmarks/races/{job}.tsv"
    conda:
        TORCH_ENV
    threads: planned_threads
    resources:
        mem_mb=memory,
        runtime=minutes,
        gpu=GPUS,
        gpu_shares=planned_shares,
    shell:
        RUN_STAGE


rule pick_winner:
    """Of the backbones that were trained, the one that rehearses and makes the model."""
    input:
        rivals=planned("rivals"),
    output:
        "results/cache/winners/{job}.json",
    log:
        "results/cache/logs/winners/{job}.log",
    conda:
        TORCH_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE
