# On a cluster, the steps of one study run in one allocation: the group "study_analysis".
# Where backbones race, the model waits for every rival's scores, so it cannot share theirs.
SCORING_GROUP = "study_scores" if RUN.plans.has_a_race else "study_analysis"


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
        SCORING_GROUP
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
        SCORING_GROUP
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
        SCORING_GROUP
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE
