step = planned("download_dataset")


rule download_dataset:
    """Local, since compute nodes are often offline."""
    input:
        step.inputs,
    output:
        directory(step.output),
    log:
        step.log,
    localrule: True
    conda:
        DATA_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("build_manifest")


rule build_manifest:
    """Read, check and split a dataset."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    conda:
        DATA_ENV
    threads: step.threads
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("take_training_rows")


rule take_training_rows:
    """All that a same-domain CNN gets to see."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    conda:
        DATA_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"
