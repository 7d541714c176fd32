"""Table 16 of DQF4CT: four models trained on one week of office sensor data."""

from papers import markdown
from papers.data import StudyTable
from papers.trials import DEFAULT_TREATMENTS, Treatment, TrialExecutor

OCCUPANCY_TABLE = StudyTable("occupancy_train", test_tables=("occupancy_test1", "occupancy_test2"))
PAPER_PLAN = [
    {"method": "outliers.lof", "k": 10, "scale": False, "distinct": False},
    "labels.contradictions",
    # adds 4,000 rows, as in the paper
    {"method": "balance.smote", "ratio": 5600 / 5671},
    "duplicates.exact",
]
PUBLISHED_SCORES = {  # original → cleaned, for each test set
    "RF": ("95.05 → 94.90", "97.16 → 99.25"),
    "GBM": ("93.06 → 94.78", "95.14 → 96.68"),
    "CART": ("95.57 → 97.75", "96.47 → 98.70"),
    "LDA": ("97.90 → 97.90", "98.76 → 98.68"),
}


def build_tables(executor: TrialExecutor):
    treatments = DEFAULT_TREATMENTS | {"The paper's chain": Treatment({"plan": PAPER_PLAN})}
    score_getters = [
        executor.submit_trials(OCCUPANCY_TABLE, treatment, *PUBLISHED_SCORES)
        for treatment in treatments.values()
    ]
    accuracies = {
        model: [get_scores(model, "Accuracy") for get_scores in score_getters]
        for model in PUBLISHED_SCORES
    }
    rows = [
        [
            model,
            str(test_index + 1),
            published_score,
            *(f"{values[test_index]:.2f}" for values in accuracies[model]),
        ]
        for model, published_scores in PUBLISHED_SCORES.items()
        for test_index, published_score in enumerate(published_scores)
    ]
    return {
        "occupancy": markdown.format_table(["Model", "Test"], ["Published", *treatments], rows),
        "occupancy-origins": markdown.format_credits(executor.manifest, [OCCUPANCY_TABLE]),
    }
