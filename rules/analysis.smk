# On a cluster, the steps of one study run in one allocation: the group "study_analysis".


rule predict_study:
    """Every head's logits on every set. No earlier rule reads test features."""
    input:
        heads=planned("heads"),
        sets=planned("sets"),
    output:
        "results/cache/predictions/{job}.safetensors",
    log:
        "results/cache/logs/predictions/{job}.log",
    group:
        "study_analysis"
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule score_study:
    """Fit the calibrators, and score every run and example."""
    input:
        predictions=planned("predictions"),
    output:
        "results/cache/scores/{job}.safetensors",
    log:
        "results/cache/logs/scores/{job}.log",
    benchmark:
        "results/cache/benchmarks/scores/{job}.tsv"
    group:
        "study_analysis"
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule compare_study:
    """Paired tests and bootstrap intervals."""
    input:
        results=planned("results"),
    output:
        "results/cache/significance/{job}.parquet",
    log:
        "results/cache/logs/significance/{job}.log",
    benchmark:
        "results/cache/benchmarks/significance/{job}.tsv"
    group:
        "study_analysis"
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule build_model:
    """Make a study's best run into a classifier that can abstain."""
    input:
        heads=planned("heads"),
        predictions=planned("predictions"),
        train=planned("train"),
        val=planned("val"),
        results=planned("results"),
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


rule unpack_archive:
    """One file of an archive. It stands in for the rules that made the file."""
    output:
        "results/cache/unpacked/{job}.bin",
    log:
        "results/cache/logs/unpacked/{job}.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    params:
        member=argument("member"),
    shell:
        RUN_STAGE
