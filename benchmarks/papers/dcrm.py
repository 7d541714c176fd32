"""Tables 7 and 8 of DC-RM: mean absolute errors on UCI datasets."""

from papers import markdown
from papers.data import StudyTable
from papers.trials import DEFAULT_TREATMENTS, TrialExecutor

ROOM_TEMPERATURE_COLUMN = "4:Temperature_Habitacion_Sensor"
# (title, table, {model: "score of the dataset's authors → score in the paper"})
COMMENT_CASES = [
    (
        "Facebook comments",
        StudyTable("facebook_comments_test"),
        {  # on the first of the dataset's five variants
            "MLP": "38.24 → 34.55",
            "RBF": "31.38 → 31.09",
            "REP tree": "27.00 → 29.28",
            "M5P": "30.15 → 35.53",
        },
    )
]
OTHER_CASES = [
    ("Appliance energy", StudyTable("appliances_energy"), {"RF": "11.97 → 12.03"}),
    ("Bikes, daily", StudyTable("bike_sharing_daily"), {"Linear": "0.031 → 0.00005"}),
    ("Bikes, hourly", StudyTable("bike_sharing_hourly"), {"Linear": "0.017 → 0.00001"}),
    (
        "Compressor decay",
        StudyTable("naval_propulsion", excluded_columns=("turbine_decay",)),
        {"SVR": "0.17 → 0.005"},
    ),
    (
        "Turbine decay",
        StudyTable("naval_propulsion", target="turbine_decay"),
        {"SVR": "0.001 → 0.003"},
    ),
    ("Dining room I", StudyTable("sml2010_1"), {"MLP": "0.89 → 0.43"}),
    ("Dining room II", StudyTable("sml2010_2"), {"MLP": "0.78 → 0.32"}),
    ("Room I", StudyTable("sml2010_1", target=ROOM_TEMPERATURE_COLUMN), {"MLP": "1.13 → 0.47"}),
    ("Room II", StudyTable("sml2010_2", target=ROOM_TEMPERATURE_COLUMN), {"MLP": "0.88 → 0.34"}),
    ("Facebook posts", StudyTable("facebook_metrics"), {"SVR": "26.9 → 25.26"}),
]


def build_tables(executor: TrialExecutor):
    cases = COMMENT_CASES + OTHER_CASES
    results = {
        study_table: executor.submit_comparison(study_table, *published_scores)
        for _, study_table, published_scores in cases
    }
    rows = [
        [
            title,
            model,
            published_score,
            *(
                markdown.format_cell(get_scores, model, "MAE")
                for get_scores in results[study_table]
            ),
        ]
        for title, study_table, published_scores in cases
        for model, published_score in published_scores.items()
    ]
    return {
        "mae": markdown.format_table(
            ["Table", "Model"], ["Published", *DEFAULT_TREATMENTS, "Raw with leaks"], rows
        ),
        "dcrm-origins": markdown.format_credits(executor.manifest, results),
    }
