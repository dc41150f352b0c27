rule artifact:
    """Pack the experiment for a reviewer."""
    input:
        lambda wildcards: RUN.targets(),
        f"results/{RUN.config.name}/artifact.zip",


rule plan:
    """Print the downloads, disk, jobs and time that the experiment will take."""
    input:
        lambda wildcards: RUN.plan_files(requested_targets()),
    log:
        f"results/{RUN.config.name}/logs/plan.log",
    localrule: True
    conda:
        TORCH_ENV
    threads: 1024  # all there are
    resources:
        mem_mb=2000,
        runtime=5,
    script:
        "../scripts/show_plan.py"


rule clean:
    """Remove the cached files that no experiment's plan lists."""
    input:
        lambda wildcards: RUN.require_alone(),
    log:
        f"results/{RUN.config.name}/logs/clean.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=2000,
        runtime=60,
    script:
        "../scripts/clean_cache.py"


# Each table of a preset, and each setting, is a target of its own. Beside `plan`, it is only priced.
for part in RUN.parts:

    rule:
        name:
            part
        input:
            lambda wildcards, part=part: [] if "plan" in requested_targets() else RUN.targets(part),
