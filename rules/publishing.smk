report: "captions/workflow.rst"


step = planned("describe_experiment")


rule describe_experiment:
    """Provenance, measured time and memory."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("write_tables")


rule write_tables:
    """Every table, as CSV; the papers' also as LaTeX."""
    input:
        step.inputs,
    output:
        report(
            directory(step.output),
            patterns=["{table}.csv"],
            caption="captions/table.rst",
            category="Tables",
            labels={"table": "{table}"},
        ),
    log:
        step.log,
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("draw_figures")


rule draw_figures:
    """Every figure, as PNG and PDF."""
    input:
        step.inputs,
    output:
        report(
            directory(step.output),
            patterns=["{figure}.png"],
            caption="captions/figure.rst",
            category="Figures",
            labels={"figure": "{figure}"},
        ),
    log:
        step.log,
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("write_report")


rule write_report:
    """One page that works offline."""
    input:
        step.inputs,
    output:
        report(step.output, caption="captions/report.rst", category="Report"),
    log:
        step.log,
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("export_models")


rule export_models:
    """The recommended classifier of each dataset."""
    input:
        step.inputs,
    output:
        directory(step.output),
    log:
        step.log,
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("label_images")


rule label_images:
    """Predictions for the `predict` folder."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    conda:
        TORCH_ENV
    threads: step.threads
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
        gpu=step.gpu,
        gpu_shares=GPU_SHARES,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("pack_archive")


rule pack_archive:
    """What a reviewer needs to rebuild the tables and figures."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"
