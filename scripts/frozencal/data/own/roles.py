"""What the arrays and columns of a feature file mean, by their names."""

from collections.abc import Sequence

from frozencal.data.names import bare, split_named
from frozencal.data.own.stored_arrays import StoredArray

LOGITS = "logits logit logprobs logprobabilities"
PROBABILITIES = "probabilities probability probs prob proba probas softmax yprob yproba"
UNNAMED_OUTPUTS = "predictions prediction preds pred outputs output scores score yscore ypred x p"

# For each role, names by falling preference. The best rank that a file has is used.
VALUES = ("x features", "feature feats feat embeddings embedding embeds emb vectors vector")
PER_ROW = {
    "y": (
        "y labels label",
        "ytrue groundtruth truelabel truelabels targets target labelids class classname category "
        "diagnosis dx",
    ),
    "id": ("id ids", "path paths filepath imagepath filename filenames file files image imageid"),
    "group": ("group groups", "groupid patient patientid subject subjectid participant lesionid"),
    "domain": ("domain domains",),
    "split": ("split splits",),
}
# The names that give an array its role whatever it holds. An array of `paths` is no id.
SURE = {"y": PER_ROW["y"], "mid": ("mid",)} | {r: PER_ROW[r][:1] for r in ("id", "group", "domain")}
SHARED = {"classes": "classes classnames", "head_weight": "headweight", "head_bias": "headbias"}


def split_of(name: str, words: str) -> str | None:
    """The split in `train_x` or `X_valid`, "" for plain `x`, and None if no word fits."""
    name = bare(name)
    for word in words.split():
        for rest in {name.removeprefix(word), name.removesuffix(word)} - {name}:
            if not rest or split_named(rest):
                return split_named(rest)
    return None


def best_named(arrays: list[StoredArray], ranks: Sequence[str]) -> list[tuple[str, StoredArray]]:
    """The arrays of the best rank that any has, each with its split."""
    for words in ranks:
        named = [(split_of(array.name, words), array) for array in arrays]
        if found := [(split, array) for split, array in named if split is not None]:
            return found
    return []
