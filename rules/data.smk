rule download_dataset:
    """Fetch and unpack a dataset. Local, since compute nodes are often offline."""
    output:
        directory("results/cache/datasets/{job}"),
    log:
        "results/cache/logs/datasets/{job}.log",
    localrule: True
    conda:
        DATA_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule build_manifest:
    """Read, check and split a dataset."""
    input:
        root=planned("root"),
    output:
        "results/cache/manifests/{job}.parquet",
    log:
        "results/cache/logs/manifests/{job}.log",
    conda:
        DATA_ENV
    threads: planned_threads
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule take_training_rows:
    """The training rows alone, which are all that a same-domain CNN gets to see."""
    input:
        manifest=planned("manifest"),
    output:
        "results/cache/training_rows/{job}.parquet",
    log:
        "results/cache/logs/training_rows/{job}.log",
    conda:
        DATA_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule summarise_rows:
    """What the search for relatives compares of a dataset that has shifted sets."""
    input:
        manifest=planned("manifest"),
    output:
        "results/cache/summaries/{job}.safetensors",
    log:
        "results/cache/logs/summaries/{job}.log",
    conda:
        DATA_ENV
    threads: planned_threads
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule drop_learnt_rows:
    """A shifted dataset's test rows, without versions of those that are trained on."""
    input:
        manifest=planned("manifest"),
        trained_on=planned("trained_on"),
        summaries=planned("summaries"),
    output:
        "results/cache/unlearnt_rows/{job}.parquet",
    log:
        "results/cache/logs/unlearnt_rows/{job}.log",
    conda:
        DATA_ENV
    threads: planned_threads
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE
