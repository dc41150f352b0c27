report: "captions/workflow.rst"


rule describe_experiment:
    """Provenance, and the time and memory that each job took."""
    input:
        manifests=outputs_of("build_manifest"),
        weights=outputs_of("store_weights"),
    output:
        "results/{name}/experiment.json",
    log:
        "results/{name}/logs/describe_experiment.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule link_features:
    """Fixed names for your own rules: features/<study>/<set>.safetensors."""
    input:
        encoded=outputs_of("extract_features"),
        imported=outputs_of("import_features"),
    output:
        directory("results/{name}/features"),
    log:
        "results/{name}/logs/link_features.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule link_logits:
    """Fixed names for your own rules: logits/<study>.safetensors."""
    input:
        predictions=outputs_of("predict_study"),
    output:
        directory("results/{name}/logits"),
    log:
        "results/{name}/logs/link_logits.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule write_tables:
    """Every table, as CSV; the papers' also as LaTeX."""
    input:
        experiment="results/{name}/experiment.json",
        scores=outputs_of("score_study"),
        comparisons=outputs_of("compare_study"),
        selections=outputs_of("select_probes"),
    output:
        report(
            directory("results/{name}/tables"),
            patterns=["{table}.csv"],
            caption="captions/table.rst",
            category="Tables",
            labels={"table": "{table}"},
        ),
    log:
        "results/{name}/logs/write_tables.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule draw_figures:
    """Every figure, as PNG and PDF."""
    input:
        experiment="results/{name}/experiment.json",
        tables="results/{name}/tables",
    output:
        report(
            directory("results/{name}/figures"),
            patterns=["{figure}.png"],
            caption="captions/figure.rst",
            category="Figures",
            labels={"figure": "{figure}"},
        ),
    log:
        "results/{name}/logs/draw_figures.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule write_report:
    """One page that works offline."""
    input:
        experiment="results/{name}/experiment.json",
        tables="results/{name}/tables",
        figures="results/{name}/figures",
    output:
        report("results/{name}/report.html", caption="captions/report.rst", category="Report"),
    log:
        "results/{name}/logs/write_report.log",
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=memory,
        runtime=minutes,
    shell:
        RUN_STAGE


rule export_models:
    """The recommended classifier of each dataset."""
    input:
        tables="results/{name}/tables",
        models=outputs_of("build_model"),
        weights=outputs_of("store_weights"),
    output:
        directory("results/{name}/models"),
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
        models="results/{name}/models",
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
        gpu_shares=WHOLE_GPU,
    shell:
        RUN_STAGE


rule pack_archive:
    """What a reviewer needs to rebuild the tables and figures."""
    input:
        experiment="results/{name}/experiment.json",
        scores=outputs_of("score_study"),
        comparisons=outputs_of("compare_study"),
        selections=outputs_of("select_probes"),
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
