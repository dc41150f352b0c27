report: "captions/workflow.rst"


rule describe_experiment:
    """Provenance, and the time and memory that each job took."""
    input:
        outline=planned("outline", of="describe_experiment"),
        manifests=planned("manifests", of="describe_experiment"),
        weights=planned("weights", of="describe_experiment"),
        recorded=planned("recorded", of="describe_experiment"),
        finished=finished_jobs,
        plan=latest_plan(of="describe_experiment"),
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
        files=planned("files", of="link_features"),
        plan=latest_plan(of="link_features"),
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
        files=planned("files", of="link_logits"),
        plan=latest_plan(of="link_logits"),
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
        files=planned("files", of="write_tables"),
        plan=latest_plan(of="write_tables"),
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
        files=planned("files", of="draw_figures"),
        tables="results/{name}/tables",
        plan=latest_plan(of="draw_figures"),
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
        files=planned("files", of="write_report"),
        tables="results/{name}/tables",
        figures="results/{name}/figures",
        plan=latest_plan(of="write_report"),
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
    shell:
        RUN_STAGE
