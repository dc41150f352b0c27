"""Of a dataset's studies, the one whose model is recommended. Test scores play no part."""

from collections.abc import Sequence
from dataclasses import replace

from frozencal.analysis.first_release import first_release_finalist
from frozencal.analysis.losses import on_shared_examples
from frozencal.records.recommendations import Finalist
from frozencal.records.scored import ScoredStudy
from frozencal.records.studies import AnalysisSettings


def recommend(rivals: Sequence[ScoredStudy], settings: AnalysisSettings) -> Finalist | None:
    """The one with the lowest NLL on the images that all held out. None if all are at chance."""
    if any(each.results.exports for each in rivals):
        return first_release_finalist(rivals, settings)
    finalists = [each.finalist for each in rivals if each.finalist and each.finalist.beats_chance]
    if len(finalists) < 2:
        return finalists[0] if finalists else None

    losses, _ = on_shared_examples([each.held_out for each in finalists])
    if losses.size:
        nll, rows = losses.mean(axis=1).tolist(), f"the same {losses.shape[1]:,} held-out images"
    else:  # fewer seeds than folds can leave two studies without a common image
        nll = [float(each.held_out.losses.mean()) for each in finalists]
        rows = "each one's own held-out images"
    first, second = sorted(range(len(nll)), key=nll.__getitem__)[:2]
    best, runner_up = finalists[first].recommendation, finalists[second].recommendation
    reason = (
        f"On {rows}, the best model of {best.study} has the lowest NLL ({nll[first]:.3f}; "
        f"{runner_up.study} is next with {nll[second]:.3f}). {best.reason}"
    )
    return replace(finalists[first], recommendation=replace(best, reason=reason))
