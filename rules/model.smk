rule build_model:
    """Make a study's best run into a classifier that can abstain."""
    input:
        heads=planned("heads"),
        predictions=planned("predictions"),
        train=planned("train"),
        val=planned("val"),
        results=planned("results"),
        damaged=planned("damaged"),
    output:
        directory("results/cache/models/{job}"),
    log:
        "results/cache/logs/models/{job}.log",
    group:
        "study_analysis"
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule test_model:
    """Try the finished model on the test sets."""
    input:
        model=planned("model"),
        predictions=planned("predictions"),
        results=planned("results"),
        sets=planned("sets"),
        manifest=planned("manifest"),
        audit=planned("audit"),
    output:
        "results/cache/finalists/{job}.safetensors",
    log:
        "results/cache/logs/finalists/{job}.log",
    group:
        "study_analysis"
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule audit_data:
    """Look for doubtful labels, near copies and unfamiliar images."""
    input:
        model=planned("model"),
        train=planned("train"),
        val=planned("val"),
        test=planned("test"),
    output:
        "results/cache/audits/{job}.parquet",
    log:
        "results/cache/logs/audits/{job}.log",
    benchmark:
        "results/cache/benchmarks/audits/{job}.tsv"
    group:
        "study_analysis"
    conda:
        ANALYSIS_ENV
    threads: planned_threads
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule make_thumbnails:
    """Small copies of the images that the report shows."""
    input:
        audit=planned("audit"),
        manifest=planned("manifest"),
    output:
        "results/cache/thumbnails/{job}.safetensors",
    log:
        "results/cache/logs/thumbnails/{job}.log",
    group:
        "study_analysis"
    conda:
        DATA_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule export_models:
    """The recommended classifier of each dataset."""
    input:
        tables="results/{name}/tables",
        studies=planned("studies", of="export_models"),
        plan=latest_plan(of="export_models"),
    output:
        "results/{name}/models/.exported",
    log:
        "results/{name}/logs/export_models.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule label_images:
    """Predictions for the `predict` folder."""
    input:
        models="results/{name}/models/.exported",
        plan=latest_plan(of="label_images"),
    output:
        "results/{name}/predictions.csv",
    log:
        "results/{name}/logs/label_images.log",
    benchmark:
        "results/{name}/logs/label_images.tsv"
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


rule pack_archive:
    """What a reviewer needs to rebuild the tables and figures."""
    input:
        experiment="results/{name}/experiment.json",
        files=planned("files", of="pack_archive"),
        logits=planned("logits", of="pack_archive"),
        plan=latest_plan(of="pack_archive"),
    output:
        "results/{name}/artifact.zip",
    log:
        "results/{name}/logs/pack_archive.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE
