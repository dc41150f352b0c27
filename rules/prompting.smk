rule train_miniature:
    """Train the demo's stand-in for pretrained CLIP."""
    input:
        manifest=planned("manifest"),
        tower_weights=planned("tower_weights"),
    output:
        directory("results/cache/miniatures/{job}"),
    log:
        "results/cache/logs/miniatures/{job}.log",
    benchmark:
        "results/cache/benchmarks/miniatures/{job}.tsv"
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


rule prompt_cell:
    """Train one prompt on cached views."""
    input:
        train=planned("train"),
        weights=planned("weights"),
    output:
        "results/cache/prompts/{job}.safetensors",
    log:
        "results/cache/logs/prompts/{job}.log",
    benchmark:
        "results/cache/benchmarks/prompts/{job}.tsv"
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


rule few_shot_cell:
    """Fit a head to the shots and the class names' text vectors."""
    input:
        train=planned("train"),
        val=planned("val"),
        zero_shot=planned("zero_shot"),
    output:
        "results/cache/few_shot_heads/{job}.safetensors",
    log:
        "results/cache/logs/few_shot_heads/{job}.log",
    group:
        short_jobs_of_setting
    conda:
        TORCH_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
        gpu_shares=one_at_a_time_in_group,
    shell:
        RUN_STAGE
