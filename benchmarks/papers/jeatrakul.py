"""CMTNN with SMOTE, and OAA-DB, on the nine datasets of Jeatrakul's thesis."""

from papers import markdown
from papers.data import StudyTable
from papers.trials import DEFAULT_TREATMENTS, RAW, Treatment, TrialExecutor

BINARY_TABLES = ["bupa", "german_credit", "haberman", "ionosphere", "pima", "spect"]
MULTICLASS_TABLES = ["balance_scale", "glass", "yeast"]


def make_hybrid_treatment(order, combine):
    step = {"method": "balance.cmtnn_smote", "order": order, "combine": combine}
    return Treatment({"plan": [step]})


TREATMENTS = DEFAULT_TREATMENTS | {
    "SMOTE": Treatment({"plan": ["balance.smote"]}),
    "Union, SMOTE": make_hybrid_treatment("clean_first", "union"),
    "Intersection, SMOTE": make_hybrid_treatment("clean_first", "intersection"),
    "SMOTE, union": make_hybrid_treatment("smote_first", "union"),
    "SMOTE, intersection": make_hybrid_treatment("smote_first", "intersection"),
}


def build_tables(executor: TrialExecutor):
    names = BINARY_TABLES + MULTICLASS_TABLES
    results = {
        name: [
            executor.submit_trials(StudyTable(name), treatment, "MLP")
            for treatment in TREATMENTS.values()
        ]
        for name in names
    }
    oaadb_results = {
        name: executor.submit_trials(StudyTable(name), RAW, "OAA-DB") for name in MULTICLASS_TABLES
    }

    def format_comparison(metric):
        rows = [
            [
                f"`{name}`",
                *(markdown.format_cell(get_scores, "MLP", metric) for get_scores in results[name]),
                markdown.format_cell(oaadb_results.get(name), "OAA-DB", metric),
            ]
            for name in names
        ]
        return markdown.format_table(["Table"], [*TREATMENTS, "OAA-DB"], rows)

    return {
        "cmtnn-g-mean": format_comparison("G-mean"),
        "cmtnn-auc": format_comparison("AUC"),
        "jeatrakul-origins": markdown.format_credits(executor.manifest, map(StudyTable, names)),
    }
