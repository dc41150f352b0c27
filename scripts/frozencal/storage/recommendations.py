"""tables/recommendations.json."""

from pathlib import Path

from frozencal.records.recommendations import Recommendations
from frozencal.storage.files import PathLike, read_json, write_json
from frozencal.storage.records import from_plain, to_plain

_FILE = "recommendations.json"


def write_recommendations(tables: PathLike, recommendations: Recommendations) -> None:
    write_json(Path(tables, _FILE), "recommendations", to_plain(recommendations))


def read_recommendations(tables: PathLike) -> Recommendations:
    path = Path(tables, _FILE)
    return from_plain(Recommendations, read_json(path, "recommendations"), path)
