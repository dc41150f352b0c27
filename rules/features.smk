rule train_cnn:
    """Train a CNN on a dataset. It resumes from state kept beside its output."""
    input:
        manifest=planned("manifest"),
    output:
        "results/cache/checkpoints/{job}.safetensors",
    log:
        "results/cache/logs/checkpoints/{job}.log",
    benchmark:
        "results/cache/benchmarks/checkpoints/{job}.tsv"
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


rule store_weights:
    """Put a backbone's weights in one file. Local, since it may download them."""
    input:
        checkpoint=planned("checkpoint"),
    output:
        "results/cache/weights/{job}.safetensors",
    log:
        "results/cache/logs/weights/{job}.log",
    localrule: True
    conda:
        TORCH_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule encode_part:
    """Load a network once, and encode those images of its sets that no shard holds."""
    input:
        sets=planned("sets"),
        weights=planned("weights"),
        race=planned("race"),
    output:
        "results/cache/encoded_parts/{job}.json",
    log:
        "results/cache/logs/encoded_parts/{job}.log",
    benchmark:
        "results/cache/benchmarks/encoded_parts/{job}.tsv"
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


rule extract_features:
    """Gather the features of one set from the shards."""
    input:
        manifest=planned("manifest"),
        trained_on=planned("trained_on"),
        weights=planned("weights"),
        parts=planned("parts"),
    output:
        "results/cache/features/{job}.safetensors",
    log:
        "results/cache/logs/features/{job}.log",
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


rule import_features:
    """One set of a user's precomputed features."""
    input:
        manifest=planned("manifest"),
    output:
        "results/cache/imported_features/{job}.safetensors",
    log:
        "results/cache/logs/imported_features/{job}.log",
    group:
        short_jobs_of_setting
    conda:
        DATA_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
        gpu_shares=one_at_a_time_in_group,
    shell:
        RUN_STAGE
