rule artifact:
    """Pack the experiment for a reviewer."""
    input:
        lambda wildcards: RUN.targets(),
        f"results/{RUN.name}/artifact.zip",


rule plan:
    """Print the downloads, disk, jobs and time that the experiment will take."""
    input:
        lambda wildcards: RUN.add_parts(SNAKEMAKE.targets),
    log:
        f"results/{RUN.name}/logs/plan.log",
    localrule: True
    conda:
        TORCH_ENV
    threads: 1024  # all there are
    resources:
        mem_mb=2000,
        runtime=5,
    shell:
        python_command("show_plan.py", "{log:q} {threads}")


rule clean:
    """Remove the cached files that no experiment's plan lists."""
    log:
        f"results/{RUN.name}/logs/clean.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    resources:
        mem_mb=2000,
        runtime=60,
    shell:
        python_command("clean_cache.py", "{log:q}")


# Each table of a preset, and each setting, is a target of its own.
# With the `plan` target, print this part's cost and do not run it.
for part in RUN.plans.parts:

    rule:
        name:
            part
        input:
            lambda wildcards, part=part: [] if "plan" in SNAKEMAKE.targets else RUN.targets(part),
