import pytest

from frozencal.papers import sources
from frozencal.papers.measurements import where
from frozencal.papers.tables import paper_tables, write_paper_tables
from frozencal.report.terminal import closing_summary
from frozencal.storage.spreadsheets import read_csv
from tests.simulated import simulate_experiment
from tests.unit.papers.paper_runs import Run, calshift_as_published, probing_as_published


def shown(run, folder):
    return {table.name: table.frame for table in paper_tables(*run.write(folder))}


def written(run, folder, name):
    write_paper_tables(*run.write(folder))
    return read_csv(folder / f"{name}.csv")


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


def test_every_probing_setting_is_in_table_1_or_3_with_both_choices_and_its_floor(tmp_path):
    run = Run()
    run.probe("pets/resnet50", 3, 2, 1)
    run.probe("cifar10/resnet110", 3, 2, 1)
    run.probe("stl10/clip_b16", 6.286, 0.693, 16.125)
    run.skip("cifar100/dinov2_b14", "probing")
    tables = shown(run, tmp_path)
    on_test, on_validation, missing = tables["probing_table1"].to_dict("records")
    assert on_test["Best LP"] == "0.693 ± 0.020 (bcalerr 1L)"
    assert on_test["Noise floors"] == "0.30 / 0.30 / 0.30"
    assert (on_validation["Chosen on"], on_validation["TS"][:5]) == ("validation", "6.386")
    assert (missing["TS"], missing["Note"]) == ("not run", "needs a manual download")
    assert list(tables["probing_table3"].Setting.unique()) == ["cifar10/resnet110", "pets/resnet50"]


def test_table_2_counts_and_names_settings_by_both_rules(tmp_path):
    run = probing_as_published()
    counts = where(written(run, tmp_path, "probing_table2"), chosen_on="test")
    counts = counts.set_index(["comparison", "scope", "rule"])
    seeds = counts.loc["best_v_vs_bcalerr", "all", "seed t-test"]
    assert list(seeds[["settings", "wins", "losses", "ties"]]) == [15, 3, 3, 9]
    assert seeds.losses_in == "cifar100/clip_b16, stl10/clip_b16, tiny_imagenet/clip_b16"
    robust = counts.loc["best_v_vs_ts", "foundation", "robust"]
    assert (robust.wins_in, robust.losses, robust.ties) == ("tiny_imagenet/dinov2_b14", 3, 4)
    assert "cannot go below 0.0625" in (tmp_path / "probing_table2_settings.tex").read_text()


def test_differences_are_from_coop_at_the_same_shots_in_points_and_relative(tmp_path):
    run = Run()
    runs = [prompt("calshift", 84, 3), prompt("coop", 80), prompt("zero_shot", 60)]
    runs += [prompt("coop", 50, shots=1), prompt("calshift", 49, shots=1)]
    run.prompts("digits/mini", runs, miniature=True)
    tables = shown(run, tmp_path)
    table = tables["calshift_table1"]
    assert list(table["Δ Accuracy"]) == ["", "", "-1.00 (-2.0%)", "", "+4.00 (+5.0%)"]
    both = table.iloc[-1]
    assert both.Method == "CalShift (both) λ1=0.4 λ2=0.4"
    assert (both.Accuracy, both["Δ ECE"]) == ("84.00 ± 0.10", "-1.00 (-25.0%)")
    assert list(tables) == [f"calshift_table{number}" for number in (1, 2, 4, 5)]
    assert list(tables["calshift_table4"].Shots) == ["0", "16", "16"]
    assert all(set(table.Setting) == {"digits/mini (miniature)"} for table in tables.values())


def test_several_lambdas_fill_a_sweep_and_validation_picks_the_row_elsewhere(tmp_path):
    run = Run()
    runs = [prompt("coop", 80), prompt("coop_fim", 90, lambda1=1.0, selected=False)]
    runs += [prompt("coop_fim", 81, lambda1=0.2), prompt("coop_cmp", 80)]
    run.prompts("pets/clip_b16", runs + [row | {"eval_set": "blur-3"} for row in runs])
    tables = shown(run, tmp_path)
    assert list(tables["calshift_table6"].Method) == ["CoOp", "CoOp+FIM λ1=0.2", "CoOp+FIM λ1=1"]
    assert list(tables["calshift_table6"].Note) == ["", "chosen on validation", ""]
    assert "calshift_table7" not in tables
    assert list(tables["calshift_table2"].Accuracy.str[:2]) == ["80", "81", "80"]
    assert set(tables["calshift_table3"]["Tested on"]) == {"blur-3"}


def test_table_3_averages_each_studys_own_held_out_domain(tmp_path):
    run = Run()
    for domain, accuracy in {"art": 70, "sketch": 50}.items():
        runs = [prompt("coop", accuracy), prompt("coop", 9, eval_set="blur-3")]
        run.prompts("pacs/clip_b16", runs, protocol="leave_one_domain_out", held_out=domain)
    run.skip("vlcs/clip_b16", "prompting", "leave_one_domain_out")
    table = shown(run, tmp_path)["calshift_table3"]
    assert dict(zip(table["Tested on"], table.Accuracy, strict=True)) == {
        "held out: art": "70.00 ± 0.10",
        "held out: sketch": "50.00 ± 0.10",
        "mean of 2 held-out domains": "60.00 ± 0.10",
        "art blur-3": "9.00 ± 0.10",
        "sketch blur-3": "9.00 ± 0.10",
        "": "not run",
    }


def test_a_mean_over_datasets_leaves_out_a_method_that_one_of_them_lacks(tmp_path):
    run = Run()
    run.prompts("a/clip_b16", [prompt("coop", 80), prompt("coop_fim", 90)], protocol="base_to_new")
    run.prompts("b/clip_b16", [prompt("coop", 40)], protocol="base_to_new")
    mean = where(shown(run, tmp_path)["calshift_table2"], Setting="mean of 2 datasets/clip_b16")
    assert list(mean.Accuracy) == ["60.00 ± 0.10"]


def test_our_numbers_stand_beside_the_right_published_ones(tmp_path):
    rows = written(probing_as_published(), tmp_path, "reproduction")
    assert len(rows) == 36
    assert list(rows.ours) == pytest.approx(list(rows.published))

    rows = written(calshift_as_published(), tmp_path, "reproduction")
    trained = rows[(rows.table <= 3) & ~rows.quantity.str.contains("zero-shot| 0-shot")]
    assert len(trained) == 4 * (5 + 11 + 8)
    assert list(trained.ours) == pytest.approx(list(trained.published))
    assert list(trained.ours_sd) == pytest.approx([0.001] * len(trained))
    assert where(rows, table=6).ours.isna().all()


def test_the_reproduction_table_says_why_a_row_did_not_run(tmp_path):
    run = Run("probing")
    run.probe("stl10/clip_b16", 3, 2, 1, deviations=["only 3 seeds"])
    run.skip("cifar10/clip_b16", "probing")
    table = shown(run, tmp_path)["reproduction"]
    assert set(table.Ours) == {"not run"}
    notes = dict(zip(table.Setting, table.Note, strict=True))
    assert notes["stl10/clip_b16"] == "ran only with changes: only 3 seeds"
    assert notes["cifar10/clip_b16"] == "needs a manual download"


def test_reference_accuracies_agree_or_differ_by_their_tolerance(tmp_path):
    run = Run("calshift")
    run.prompts("dtd/clip_b16", [prompt("zero_shot", 53.24 + 1.5), prompt("coop", 79.44 + 1.5)])
    run.prompts("dtd/clip_rn50", [prompt("zero_shot", 43.6, classes="all")])
    rows = written(run, tmp_path, "references")
    assert list(rows.outcome[:2]) == ["differs", "agrees"]
    assert set(rows.outcome[2:]) == {"not run"}


def test_files_follow_the_tracks_and_papers(tmp_path):
    def names(run, folder):
        write_paper_tables(*run.write(folder))
        found = {path.stem for path in folder.glob("*.tex")}
        assert all((folder / f"{name}.csv").exists() for name in found)
        return found

    run = Run("calshift")
    run.prompts("dtd/clip_b16", [prompt("zero_shot", 50)])
    comparisons = {"claims", "reproduction", "references", "inconsistencies"}
    assert (
        names(run, tmp_path) == {f"calshift_table{number}" for number in range(1, 8)} | comparisons
    )
    assert "not run" in (tmp_path / "calshift_table7.tex").read_text()
    run = Run()
    run.probe("pets/resnet50", 3, 2, 1)
    assert names(run, tmp_path / "b") == {f"probing_table{end}" for end in (1, 2, "2_settings", 3)}


def test_cost_is_shown_without_a_verdict(tmp_path):
    run = Run("probing")
    job = {"rule": "probe_cell", "peak_mb": 500, "device": "cpu"}
    run.experiment["usage"] = [job | {"seconds": s} for s in (1, 4, 90)]
    run.experiment["usage"] += [job | {"rule": "features", "seconds": 1000}]
    published, ours = shown(run, tmp_path)["cost"]["Cost of a seed"]
    assert published.startswith("9 to 10 s")
    assert ours.startswith("4.0 s and 500 MB")


def test_the_real_analysis_tables_fill_every_table_of_their_tracks(tmp_path):
    experiment = simulate_experiment(tmp_path, prompts=True, rows=30, seeds=2, shift=False)
    experiment["paper"] = ["probing", "calshift"]
    tables = {table.name: table.frame for table in paper_tables(tmp_path / "tables", experiment)}
    assert {f"calshift_table{number}" for number in range(1, 8)} <= tables.keys()
    assert len(tables["probing_table1"]) == 2
    assert set(tables["claims"].Verdict) == {"not run"}  # its dataset is none of the papers'
    for frame in tables.values():
        assert all(isinstance(cell, str) and "nan" not in cell for cell in frame.to_numpy().flat)
    assert "Recommended: data0/clip_b16" in closing_summary(tmp_path / "tables", experiment)
