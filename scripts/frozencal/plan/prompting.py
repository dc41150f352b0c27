"""The prompting track: the studies of one protocol on one setting."""

from collections.abc import Iterator
from itertools import product

from frozencal.config.schema import Prompting, ResolvedProtocol, needs_no_shots
from frozencal.errors import InputError
from frozencal.files import Record
from frozencal.heads import Run
from frozencal.plan.features import FeaturePlanner, Setting
from frozencal.plan.jobs import Job
from frozencal.plan.prompt_cells import PromptCells
from frozencal.plan.studies import PlannedStudy, describe, plan_study, scored_sets
from frozencal.registry import Declaration


def plan_prompting(
    planner: FeaturePlanner,
    setting: Setting,
    protocol: ResolvedProtocol,
    methods: dict[str, Declaration],
) -> list[PlannedStudy]:
    dataset, shift = setting.dataset, planner.config.shift
    held_out = [""]
    if protocol.name == "leave_one_domain_out":
        held_out = dataset.domains
        if len(held_out) < 2 or dataset.train_domains:
            raise InputError(
                f"prompting.protocols: leave_one_domain_out needs {dataset.name} to have two or "
                "more domains and no train_domains. For DOMAIN/CLASS folders, set domain_folders."
            )
    has_shift = shift.test_on.get(dataset.name) or shift.corruptions or dataset.train_domains
    if protocol.name == "shift" and not has_shift:
        raise InputError(
            f"prompting.protocols: shift has nothing to test {dataset.name} on. "
            "Set shift.test_on or shift.corruptions."
        )
    chosen = [methods[name] for name in protocol.methods]
    scopes = (PromptCells(planner, setting, protocol.classes, domain) for domain in held_out)
    return [_plan_one_study(cells, protocol, chosen) for cells in scopes]


def plan_zero_shot(planner: FeaturePlanner, setting: Setting, named: Job) -> Job | None:
    """The zero-shot head of a setting that may have a text tower, for probes to blend in.

    `named` is any features job of the dataset: only its class names are read. The heads file is
    empty if the weights turn out to hold no text tower that can be run.
    """
    if setting.backbone is None or not setting.backbone.may_have_text_tower:
        return None
    return PromptCells(planner, setting).zero_shot(named, optional=True)


def _plan_one_study(
    cells: PromptCells, protocol: ResolvedProtocol, methods: list[Declaration]
) -> PlannedStudy:
    planner, setting, config = cells.planner, cells.setting, cells.planner.config
    seeds = config.prompting.seeds
    trained = [method for method in methods if not needs_no_shots(method)]
    shot_counts = [shots for shots in protocol.shots if shots and trained]
    heads = [
        cells.trained(method, Run(method=method.name, params=params, shots=shots, seed=seed))
        for method, shots, seed in product(trained, shot_counts, seeds)
        for params in _grid(method, protocol, config.prompting)
    ]
    if len(trained) < len(methods):
        heads.append(cells.zero_shot())
        shot_counts.insert(0, 0)

    sets: list[Record] = [
        {
            "eval_set": "val",
            "subset": protocol.classes,
            "features": cells.validation(shots, seed),
            "runs": {"shots": shots, "seed": seed},
        }
        for shots, seed in product(shot_counts, seeds)
    ]
    # Other datasets are costly, so a protocol of their own keeps them from the rest.
    others = protocol.name == "shift" or "shift" not in config.prompting.protocols
    scored = scored_sets(planner, setting, held_out=cells.held_out, other_datasets=others)
    for name, features in scored.items():
        entry: Record = {"eval_set": name, "features": features}
        sets.append(entry | {"subset": protocol.classes})
        if protocol.classes == "base":  # a calibrator of new classes compares with zero-shot
            sets.append(entry | {"subset": "new", "zero_shot": cells.zero_shot()})
    study = describe(
        config,
        setting,
        "prompting",
        scored,
        [each.method for each in methods],
        protocol=protocol.name,
        held_out=cells.held_out,
        trained_on=protocol.classes,
    )
    # What a model's images are compared with, to flag unfamiliar ones.
    training = [
        {"features": cells.plain_shots(shots, seed), "runs": {"shots": shots, "seed": seed}}
        for shots, seed in product(filter(None, shot_counts), seeds)
        if study.model_name
    ]
    return plan_study(
        planner, setting, study, config.prompting, heads, sets, len(heads), training=training
    )


def _grid(
    method: Declaration, protocol: ResolvedProtocol, prompting: Prompting
) -> Iterator[Record]:
    if method.kind == "prompt_method":
        grid = {name: getattr(protocol, name) for name in method.parameters}
    else:
        grid = {name: prompting.grids[method.name][name] for name in method.parameters}
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
