import pytest

from frozencal.analysis.studies import JobUsage
from frozencal.papers import measurements as sources
from frozencal.papers.claims import claims_table, tally, zero_shot_check
from frozencal.papers.measurements import OTHER_VIEWS, where
from frozencal.papers.shown import to_latex
from frozencal.papers.tables import cost_table
from tests.unit.papers.paper_runs import Run, calshift_as_published, probing_as_published


def shown(run):
    frames = {name: table.shown.frame for name, table in run.tables().items()}
    return {name: frame for name, frame in frames.items() if not frame.empty}


def written(run, name):
    return run.tables()[name].values.reset_index(drop=True)


def prompt(method, accuracy, ece=4.0, **rest):
    return {"method": method, "accuracy": accuracy, "ece": ece, **rest}


def test_the_published_numbers_agree_with_the_papers_own_summaries():
    probing = where(sources.probing_scores(), table=1).groupby("role").published
    assert (probing.get_group("best_lp").to_numpy() < probing.get_group("ts")).sum() == 6
    means = 100 * sources.calshift_scores().groupby(["table", "metric", "method"]).published.mean()
    assert means[1, "accuracy", "coop"] == pytest.approx(79.8, abs=0.05)
    assert means[1, "ece", "coop_cmp"] == pytest.approx(2.62, abs=0.005)
    assert means[2, "accuracy", "coop_fim"] == pytest.approx(73.06, abs=0.005)  # printed as 73.5
    references = where(sources.reference_accuracies(), eval_set="test")
    means = 100 * references.groupby(["classes", "shots"]).published.mean()
    expected = [65.1, 67.56, 70.65, 74.02, 76.98, 79.89, 69.34, 82.69]
    assert list(means) == pytest.approx(expected, abs=0.05)


def test_every_probing_setting_is_in_table_1_or_3_with_both_choices_and_its_floor():
    run = Run()
    run.probe("pets/resnet50", 3, 2, 1)
    run.probe("cifar10/resnet110", 3, 2, 1)
    run.probe("stl10/clip_b16", 6.286, 0.693, 16.125)
    run.skip("cifar100/dinov2_b14", "probing")
    tables = shown(run)
    on_test, on_validation, missing = tables["probing_table1"].to_dict("records")
    assert on_test["Best LP"] == "0.693 ± 0.020 (bcalerr 1L)"
    assert on_test["Noise floors"] == "0.30 / 0.30 / 0.30"
    assert (on_validation["Chosen on"], on_validation["TS"][:5]) == ("validation", "6.386")
    assert (missing["TS"], missing["Note"]) == ("not run", "needs a manual download")
    assert list(tables["probing_table3"].Setting.unique()) == ["cifar10/resnet110", "pets/resnet50"]


def test_table_2_counts_and_names_settings_by_both_rules():
    run = probing_as_published()
    tables = run.tables()
    counts = where(tables["probing_table2"].values, chosen_on="test")
    counts = counts.set_index(["comparison", "scope", "rule"])
    seeds = counts.loc["best_v_vs_bcalerr", "all", "seed t-test"]
    assert list(seeds[["settings", "wins", "losses", "ties"]]) == [15, 3, 3, 9]
    assert seeds.losses_in == "cifar100/clip_b16, stl10/clip_b16, tiny_imagenet/clip_b16"
    robust = counts.loc["best_v_vs_ts", "foundation", "robust"]
    assert (robust.wins_in, robust.losses, robust.ties) == ("tiny_imagenet/dinov2_b14", 3, 4)
    assert "cannot go below 0.0625" in tables["probing_table2_settings"].shown.caption


def test_differences_are_from_coop_at_the_same_shots_in_points_and_relative():
    run = Run()
    runs = [prompt("calshift", 84, 3), prompt("coop", 80), prompt("zero_shot", 60)]
    runs += [prompt("coop", 50, shots=1), prompt("calshift", 49, shots=1)]
    run.prompts("digits/mini", runs, miniature=True)
    tables = shown(run)
    table = tables["calshift_table1"]
    assert list(table["Δ Accuracy"]) == ["", "", "-1.00 (-2.0%)", "", "+4.00 (+5.0%)"]
    both = table.iloc[-1]
    assert both.Method == "CalShift (both) λ1=0.4 λ2=0.4"
    assert (both.Accuracy, both["Δ ECE"]) == ("84.00 ± 0.10", "-1.00 (-25.0%)")
    assert list(tables) == [f"calshift_table{number}" for number in (1, 2, 4, 5)]
    assert list(tables["calshift_table4"].Shots) == ["0", "16", "16"]
    assert all(set(table.Setting) == {"digits/mini (miniature)"} for table in tables.values())


def test_several_lambdas_fill_a_sweep_and_validation_picks_the_row_elsewhere():
    run = Run()
    runs = [prompt("coop", 80), prompt("coop_fim", 90, lambda1=1.0, selected=False)]
    runs += [prompt("coop_fim", 81, lambda1=0.2), prompt("coop_cmp", 80)]
    run.prompts("pets/clip_b16", runs + [row | {"eval_set": "blur-3"} for row in runs])
    tables = shown(run)
    assert list(tables["calshift_table6"].Method) == ["CoOp", "CoOp+FIM λ1=0.2", "CoOp+FIM λ1=1"]
    assert list(tables["calshift_table6"].Note) == ["", "chosen on validation", ""]
    assert "calshift_table7" not in tables
    assert list(tables["calshift_table2"].Accuracy.str[:2]) == ["80", "81", "80"]
    assert set(tables["calshift_table3"]["Tested on"]) == {"blur-3"}


def test_table_3_averages_each_studys_own_held_out_domain():
    run = Run()
    for domain, accuracy in {"art": 70, "sketch": 50}.items():
        runs = [prompt("coop", accuracy), prompt("coop", 9, eval_set="blur-3")]
        run.prompts("pacs/clip_b16", runs, protocol="leave_one_domain_out", held_out=domain)
    run.skip("vlcs/clip_b16", "prompting", "leave_one_domain_out")
    table = shown(run)["calshift_table3"]
    assert dict(zip(table["Tested on"], table.Accuracy, strict=True)) == {
        "held out: art": "70.00 ± 0.10",
        "held out: sketch": "50.00 ± 0.10",
        "mean of 2 held-out domains": "60.00 ± 0.10",
        "art blur-3": "9.00 ± 0.10",
        "sketch blur-3": "9.00 ± 0.10",
        "": "not run",
    }


def test_a_mean_over_datasets_leaves_out_a_method_that_one_of_them_lacks():
    run = Run()
    run.prompts("a/clip_b16", [prompt("coop", 80), prompt("coop_fim", 90)], protocol="base_to_new")
    run.prompts("b/clip_b16", [prompt("coop", 40)], protocol="base_to_new")
    mean = where(shown(run)["calshift_table2"], Setting="mean of 2 datasets/clip_b16")
    assert list(mean.Accuracy) == ["60.00 ± 0.10"]


def test_our_numbers_stand_beside_the_right_published_ones():
    rows = written(probing_as_published(), "reproduction")
    assert len(rows) == 36
    assert list(rows.ours) == pytest.approx(list(rows.published))

    rows = written(calshift_as_published(), "reproduction")
    trained = rows[(rows.table <= 3) & ~rows.quantity.str.contains("zero-shot| 0-shot")]
    assert len(trained) == 4 * (5 + 11 + 8)
    assert list(trained.ours) == pytest.approx(list(trained.published))
    assert list(trained.ours_sd) == pytest.approx([0.001] * len(trained))
    assert where(rows, table=6).ours.isna().all()


def test_the_reproduction_table_says_why_a_row_did_not_run():
    run = Run("probing")
    run.probe("stl10/clip_b16", 3, 2, 1, deviations=["only 3 seeds"])
    run.skip("cifar10/clip_b16", "probing")
    table = shown(run)["reproduction"]
    assert set(table.Ours) == {"not run"}
    notes = dict(zip(table.Setting, table.Note, strict=True))
    assert notes["stl10/clip_b16"] == "ran only with changes: only 3 seeds"
    assert notes["cifar10/clip_b16"] == "needs a manual download"


def test_reference_accuracies_agree_or_differ_by_their_tolerance():
    run = Run("calshift")
    run.prompts("dtd/clip_b16", [prompt("zero_shot", 53.24 + 1.5), prompt("coop", 79.44 + 1.5)])
    run.prompts("dtd/clip_rn50", [prompt("zero_shot", 43.6, classes="all")])
    rows = written(run, "references")
    assert list(rows.outcome[:2]) == ["differs", "agrees"]
    assert set(rows.outcome[2:]) == {"not run"}


def test_a_run_with_fewer_views_stands_beside_the_published_scores_and_says_so():
    def ran(table, *deviations):
        run = Run("calshift")
        scores = [prompt("zero_shot", 96), prompt("coop", 97)]
        run.prompts("caltech101/clip_b16", scores, protocol="base_to_new", deviations=deviations)
        rows = written(run, table).fillna({"note": ""})
        assert f"ran only with changes: {OTHER_VIEWS}" not in set(rows.note)
        rows = rows.dropna(subset="ours")
        return set(zip(rows.ours.round(2), rows.note, strict=True))

    assert ran("references", OTHER_VIEWS) == {(0.96, ""), (0.97, OTHER_VIEWS)}
    assert (0.97, OTHER_VIEWS) in ran("reproduction", OTHER_VIEWS)
    for table in ("references", "reproduction"):
        assert not ran(table, OTHER_VIEWS, "a subset")


def test_tables_follow_the_tracks_and_papers():
    run = Run("calshift")
    run.prompts("dtd/clip_b16", [prompt("zero_shot", 50)])
    comparisons = {"claims", "reproduction", "references", "inconsistencies"}
    tables = run.tables()
    assert set(tables) == {f"calshift_table{number}" for number in range(1, 8)} | comparisons
    assert "not run" in to_latex(tables["calshift_table7"].shown)
    run = Run()
    run.probe("pets/resnet50", 3, 2, 1)
    assert set(run.tables()) == {f"probing_table{end}" for end in (1, 2, "2_settings", 3)}


def test_cost_is_shown_without_a_verdict():
    jobs = [("probe_cell", 1), ("probe_cell", 4), ("probe_cell", 90), ("features", 1000)]
    usage = [JobUsage(rule=r, job="", seconds=s, peak_mb=500, device="cpu") for r, s in jobs]
    published, ours = cost_table(usage).frame["Cost of a seed"]
    assert published.startswith("9 to 10 s")
    assert ours.startswith("4.0 s and 500 MB")


def test_a_test_that_could_not_be_run_is_no_tie():
    run = Run()
    for dataset in ("same_seeds", "few_images", "tied"):
        run.probe(f"{dataset}/clip_b16", 2, 2, 2)
    for row in run.rows["significance"]:
        if row["study"].startswith("same_seeds"):
            row |= {"p_t": None, "note": "no seed variance"}
        if row["study"].startswith("few_images"):
            row |= {"too_few_examples": True}
    counts = where(written(run, "probing_table2"), comparison="best_v_vs_ts", chosen_on="test")
    assert list(counts.ties) == [2, 2]
    assert list(counts.untested_in) == ["same_seeds/clip_b16", "few_images/clip_b16"]
    assert "not testable" in set(shown(run)["probing_table2_settings"]["Seed t-test"])


def test_the_tally_counts_every_claim():
    run = calshift_as_published(without=[("vlcs", "d0")])
    claims = claims_table(run.measured(), run.paper)
    counts = claims.values.verdict.value_counts()
    assert tally(claims) == (
        f"Of 8 published claims: {counts['reproduced']} reproduced, "
        f"{counts['inconclusive']} inconclusive."
    )


def test_the_zero_shot_check_gives_both_figures_and_whether_they_agree():
    def check(**study):
        run = Run("calshift")
        for dataset, accuracy in {"eurosat": 48.2, "oxford_pets": 85.0}.items():
            scores = {"method": "zero_shot", "classes": "all", "accuracy": accuracy, "ece": 5}
            run.prompts(f"{dataset}/clip_b16", [scores], trained_on="all", **study)
        return zero_shot_check(run.measured())

    assert check() == [
        "Zero-shot oxford_pets, all classes: ours 85.00, published 89.10, differs (tolerance 1.0)",
        "Zero-shot eurosat, all classes: ours 48.20, published 47.50, agrees (tolerance 1.0)",
    ]
    assert check(deviations=["a subset"]) == [
        "Zero-shot check: not run (ran only with changes: a subset)"
    ]
