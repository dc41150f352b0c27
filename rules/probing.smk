step = planned("probe_cell")


rule probe_cell:
    """One objective's whole grid, for one variant and seed."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    group:
        step.group
    conda:
        TORCH_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
        gpu=step.gpu,
        gpu_shares=1,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("select_probes")


rule select_probes:
    """Each objective's best configuration on validation."""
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


step = planned("fit_probes")


rule fit_probes:
    """Retrain the chosen configurations to their recorded epochs."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    conda:
        TORCH_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
        gpu=step.gpu,
        gpu_shares=1,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"
