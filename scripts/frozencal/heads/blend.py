"""A head that mixes the others."""

from frozencal.heads.linear import lda, logistic
from frozencal.heads.registry import head
from frozencal.heads.search import Search, Solution, with_params


@head(title="Blend", role="converged", mixes=True)
def blend(search: Search) -> Solution:
    """A weighted average of LDA, logistic regression and any zero-shot logits."""
    members = [
        (solver.name, line.best.evidence)
        for solver in (lda, logistic)
        for line in search.lines(solver)
    ]
    if search.zero_shot is not None:
        scaled = search.mix([search.evidence_of(search.zero_shot)])[1]
        members.append(("zero_shot", scaled.evidence))
    names, evidence = zip(*members, strict=True)
    amounts, solution = search.mix(evidence)
    shares = dict.fromkeys(sorted(names), 0.0)
    for name, amount in zip(names, amounts.tolist(), strict=True):
        shares[name] += amount / (float(amounts.sum()) or 1)
    return with_params(solution, {name: round(share, 3) for name, share in shares.items()})
