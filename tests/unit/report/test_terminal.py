from frozencal.report.terminal import closing_summary
from tests.unit.papers.paper_runs import Run, calshift_as_published, probing_as_published

EXPORTED = {"accuracy": 0.91, "balanced_accuracy": 0.6, "ece": 0.021}


def summary(run, folder):
    lines = closing_summary(*run.write(folder)).splitlines()
    assert len(lines) <= 25
    assert max(map(len, lines)) <= 100
    return lines


def test_it_shows_the_baseline_the_best_row_and_the_recommendation(tmp_path):
    run = Run()
    study = run.probe("pets/resnet50", ts=2.0, bcalerr=1.9, v=5.0)
    run.recommendations.append({"study": study, "candidate": "ce_ts 1L", "test": EXPORTED})
    lines = summary(run, tmp_path)
    assert lines[2].split() == ["pets/resnet50", "ce_ts", "1L", "90.00", "2.00", "0.30"]
    assert lines[3].split() == ["pets/resnet50", "bcalerr", "1L", "90.00", "1.90", "0.30"]
    assert lines[5:] == [
        "Nothing beats CE+TS by more than noise.",
        "Recommended: pets/resnet50, ce_ts 1L",
        "  as exported: accuracy 91.00, balanced 60.00, ECE 2.10",
    ]


def test_it_names_a_real_winner_but_not_a_real_loser(tmp_path):
    run = Run()
    run.probe("pets/resnet50", ts=2.0, bcalerr=0.5, v=5.0)
    run.probe("cars/resnet50", ts=1.0, bcalerr=9.0, v=9.0)
    assert summary(run, tmp_path)[-2:] == [
        "CE+TS is beaten beyond noise in 1 of 2 studies (1 after Holm's correction), by most in:",
        "  pets/resnet50: bcalerr 1L, 1.50 points of ECE",
    ]


def test_a_miniature_is_labelled_on_every_line_however_long_its_name(tmp_path):
    run = Run()
    accuracies = {"zero_shot": 50, "coop": 70, "calshift": 75}
    runs = [{"method": name, "accuracy": value, "ece": 5} for name, value in accuracies.items()]
    study = run.prompts("digits\n" * 20 + "/mini", runs, miniature=True)
    run.recommendations.append(
        {"study": study, "candidate": run.rows["summary"][1]["candidate"], "test": EXPORTED}
    )
    lines = [line for line in summary(run, tmp_path) if "digits" in line]
    assert len(lines) == 5
    assert all("(miniature)" in line for line in lines)


def test_paper_sized_runs_fit_and_count_their_verdicts(tmp_path):
    lines = summary(probing_as_published(), tmp_path)
    assert sum("/" in line for line in lines[:17]) == 15
    assert lines[-1] == "Claims: 7 reproduced"
    run = calshift_as_published()
    run.skip("imagenet/clip_rn50", "prompting", "shift")
    lines = summary(run, tmp_path)
    assert any("more in the report" in line for line in lines)
    assert lines[-1] == "Not run (1): imagenet/clip_rn50"


def test_the_zero_shot_check_gives_both_figures_and_whether_they_agree(tmp_path):
    def check(**study):
        run = Run("calshift")
        for dataset, accuracy in {"eurosat": 48.2, "oxford_pets": 85.0}.items():
            scores = {"method": "zero_shot", "classes": "all", "accuracy": accuracy, "ece": 5}
            run.prompts(f"{dataset}/clip_b16", [scores], trained_on="all", **study)
        return [line for line in summary(run, tmp_path) if line.startswith("Zero-shot")]

    assert check() == [
        "Zero-shot oxford_pets, all classes: ours 85.00, published 89.10, differs (tolerance 1.0)",
        "Zero-shot eurosat, all classes: ours 48.20, published 47.50, agrees (tolerance 1.0)",
    ]
    assert check(deviations=["a subset"]) == [
        "Zero-shot check: not run (ran only with changes: a subset)"
    ]


def test_a_users_own_objective_leads_where_none_of_the_papers_ran(tmp_path):
    run = Run()
    run.probe("pets/resnet50", ts=2.0, bcalerr=5.0, v=5.0, other=("mine", 1.0))
    run.rows["best"] = [row for row in run.rows["best"] if row["role"] == "ts"]
    for row in run.rows["summary"]:
        row |= {"selected": True, "calibrator": "ts" if row["method"] == "ce_ts" else ""}
    assert [line.split()[1] for line in summary(run, tmp_path)[2:4]] == ["ce_ts", "mine"]
