"""Small simulated experiments with the names and shapes that break reports."""

from tests import simulated

AWKWARD = "<b>50%_a&b$"
ANALYSIS = simulated.SETTINGS | {"resamples": 50, "calibrators": ["ts"]}


def simulate(folder, *, classes, methods=(), prompts=(), seeds=(1, 2), shifted=(), rows=120):
    """Probe `methods`, and prompt a miniature under each protocol, on a dataset named AWKWARD."""
    simulation = simulated.Simulation(list(classes), rows, rows, list(seeds))
    experiment = simulated.simulate_experiment(folder, settings=0)
    studies = experiment["studies"]
    if methods:
        studies.append(simulated.make_study(folder, AWKWARD, "$r_$18"))
        simulation.probes(studies[-1], methods, shifted)
    for protocol in prompts:
        studies.append(simulated.make_study(folder, AWKWARD, "tiny", protocol, miniature=True))
        simulation.prompts(studies[-1], (1, 4) if protocol == "few_shot" else (4,))
    for study in studies:
        simulated.analyse(study, ANALYSIS)
    simulated.write_tables(studies, folder / "tables", settings=ANALYSIS)
    return experiment
