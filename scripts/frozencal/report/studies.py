"""An experiment's tables, split by study: what the figures and the page both start from."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from frozencal.storage.files import PathLike, Record, read_json
from frozencal.storage.spreadsheets import read_csv

STUDY_TABLES = (
    *("summary", "best", "significance", "reliability", "budget", "sweep"),
    *("recall", "confusion", "abstention", "warnings"),
)


def protocol_in_words(name: str) -> str:
    return name.replace("few_shot", "few-shot").replace("_", " ") or "linear probes"


@dataclass(frozen=True)
class Study:
    """One set of comparable runs. `study["summary"]` is its rows of summary.csv, and so on."""

    record: Record
    tables: dict[str, pd.DataFrame]
    recommendation: Record | None

    def __getitem__(self, table: str) -> pd.DataFrame:
        return self.tables[table]

    @property
    def probing(self) -> bool:
        return self.record["track"] == "probing"

    @property
    def protocol(self) -> str:
        return protocol_in_words(self.record["protocol"])

    @property
    def setting(self) -> str:
        """Dataset and backbone, with every qualifier that must stay beside the study's numbers."""
        held_out = self.record["held_out"]
        return (
            f"{self.record['dataset']} / {self.record['backbone']}"
            + (f", {held_out} held out" if held_out else "")
            + (" (miniature)" if self.record["miniature"] else "")
        )

    @property
    def label(self) -> str:
        return f"{self.setting}: {'' if self.probing else 'prompts, '}{self.protocol}"

    def on_test(self, table: str) -> pd.DataFrame:
        rows = self[table]
        return rows[rows["eval_set"] == "test"]

    def finalists(self) -> pd.DataFrame:
        """Test rows of the summary, for prompts only the selected ones with the most shots."""
        rows = self.on_test("summary")
        if self.probing:
            return rows
        rows = rows[rows["selected"].astype(bool)]
        return rows[rows["shots"].isin([0, rows["shots"].max()])]

    def headliners(self) -> list[str]:
        """The few candidates to draw in detail. Test scores play no part in choosing them."""
        rows = self.finalists()
        if self.probing:
            best = self["best"]
            chosen = best[(best["chosen_on"] == "validation") & (best["role"] != "bcalerr")]
            plain = rows[rows["method"] == "ce"].sort_values("val_ece", kind="stable").head(1)
            names = [*plain["candidate"], *chosen["candidate"]]
        else:
            names = list(rows[rows["calibrator"] == ""]["candidate"])
        if self.recommendation:
            names.append(self.recommendation["candidate"])
        return [name for name in dict.fromkeys(names) if name]


def load_studies(tables_folder: PathLike, experiment: Record) -> list[Study]:
    folder = Path(tables_folder)
    tables = {name: read_csv(folder / f"{name}.csv") for name in STUDY_TABLES}
    stored = read_json(folder / "recommendations.json", "recommendations")["recommendations"]
    recommendations = {entry["study"]: entry for entry in stored}
    return [
        Study(
            record,
            {name: rows[rows["study"] == record["id"]] for name, rows in tables.items()},
            recommendations.get(record["id"]),
        )
        for record in experiment["studies"]
    ]
