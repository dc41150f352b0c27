rule probe_cell:
    """Train one method's whole grid, for one variant and seed."""
    input:
        train=planned("train"),
        val=planned("val"),
        zero_shot=planned("zero_shot"),
    output:
        "results/cache/cells/{job}.parquet",
    log:
        "results/cache/logs/cells/{job}.log",
    benchmark:
        "results/cache/benchmarks/cells/{job}.tsv"
    group:
        short_cells
    conda:
        TORCH_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
        gpu=GPUS,
        gpu_shares=planned_shares,
    shell:
        RUN_STAGE


rule select_probes:
    """Choose each method's best configuration on validation."""
    input:
        cells=planned("cells"),
    output:
        "results/cache/selections/{job}.json",
    log:
        "results/cache/logs/selections/{job}.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule fit_probes:
    """Retrain the chosen configurations to their recorded epochs."""
    input:
        train=planned("train"),
        val=planned("val"),
        selection=planned("selection"),
        converged_cells=planned("converged_cells"),
    output:
        "results/cache/probes/{job}.safetensors",
    log:
        "results/cache/logs/probes/{job}.log",
    benchmark:
        "results/cache/benchmarks/probes/{job}.tsv"
    conda:
        TORCH_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
        gpu=GPUS,
        gpu_shares=planned_shares,
    shell:
        RUN_STAGE
