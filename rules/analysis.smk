step = planned("predict_study")


rule predict_study:
    """The first rule to read test features."""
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


step = planned("score_study")


rule score_study:
    """Calibrators, scores and per-example results."""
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


step = planned("compare_study")


rule compare_study:
    """Paired tests and bootstrap intervals."""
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


step = planned("unpack_archive")


rule unpack_archive:
    """Stands in for all earlier rules when rebuilding from an archive."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    localrule: True
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"
