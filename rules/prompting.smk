step = planned("train_miniature")


rule train_miniature:
    """The demo's stand-in for pretrained CLIP."""
    input:
        step.inputs,
    output:
        directory(step.output),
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


step = planned("prompt_cell")


rule prompt_cell:
    """One prompt, trained on cached views."""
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
