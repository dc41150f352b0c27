step = planned("train_cnn")


rule train_cnn:
    """Resumes from state kept outside its output."""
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


step = planned("store_weights")


rule store_weights:
    """Local, since it may download."""
    input:
        step.inputs,
    output:
        step.output,
    log:
        step.log,
    localrule: True
    conda:
        TORCH_ENV
    resources:
        mem_mb=step.mem_mb,
        runtime=step.runtime,
    params:
        arguments=step.arguments,
    script:
        "../scripts/run_stage.py"


step = planned("extract_features")


rule extract_features:
    """Encodes only the images that no shard holds yet."""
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


step = planned("import_features")


rule import_features:
    """One set of a user's precomputed features."""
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
