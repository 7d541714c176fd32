"""Facts on both sides of each rule's thresholds."""

from itertools import product

from pulcro.advice import Attribute, Facts
from pulcro.core.columns import Task

CLASSIFICATION, REGRESSION = Task.CLASSIFICATION, Task.REGRESSION
CLUSTERING, ASSOCIATION = {"task": Task.CLUSTERING}, {"task": Task.ASSOCIATION}
AUTO = {"evidence_required": True}
BASE_FACTS = Facts(task=CLASSIFICATION, rows=5000, columns=10, classes=2, smallest_class=2500)
WIDE = {"columns": 60}


def make_missing_facts(percent):
    return {"attributes": [Attribute("age", True, percent)]}


def make_preference_facts(learner_chosen, resources):
    return WIDE | {"learner_chosen": learner_chosen, "resources": resources}


# (rule name, facts that trigger it, changes to those facts that each block it)
BOUNDARY_CASES = [
    ("find-missing-values", {"missing_percent": 0.001}, [{"missing_percent": 0}]),
    ("find-incomplete-columns", make_missing_facts(0.001), [make_missing_facts(0)]),
    ("find-wrong-labels", {"contradictory_rows": 1}, [{"contradictory_rows": 0}, {"task": None}]),
    ("find-imbalance", {"imbalance_ratio": 2.001}, [{"imbalance_ratio": 2}, {"task": REGRESSION}]),
    ("find-duplicates", {"duplicate_rows": 1}, [{"duplicate_rows": 0}]),
    ("find-many-columns", {"columns": 51}, [{"columns": 50}]),
    ("find-wide-table", {"columns": 20, "rows": 99}, [{"rows": 100}, {"columns": 19, "rows": 9}]),
    ("repair-first", {"task": None, "rows": 0}, []),
    ("delete-sparse-columns", make_missing_facts(50.001), [make_missing_facts(50)]),
    ("delete-sparse-rows", {"sparse_rows_percent": 0.001}, [{"sparse_rows_percent": 0}]),
    ("delete-sparse-rows", {"sparse_rows_percent": 10}, [{"sparse_rows_percent": 10.001}]),
    ("fill-few-gaps", {"missing_percent": 0}, []),
    ("fill-few-gaps", {"missing_percent": 5}, [{"missing_percent": 5.001}]),
    ("predict-many-gaps", {"missing_percent": 5.001}, [{"missing_percent": 5}]),
    ("predict-few-gaps", {"missing_percent": 0.001}, [{"missing_percent": 0}]),
    ("predict-few-gaps", {"missing_percent": 5}, [{"missing_percent": 5.001}]),
    ("carry-forward-ordered-rows", {"ordered": True}, [{"ordered": False}]),
    ("seek-density-outliers", {"rows": 30, "columns": 1}, [{"rows": 29}, {"columns": 0}]),
    ("resolve-contradictions", {"contradictory_rows": 1}, [{"contradictory_rows": 0}]),
    ("oversample-moderate-imbalance", {"imbalance_ratio": 2.001}, [{"imbalance_ratio": 2}]),
    ("oversample-moderate-imbalance", {"imbalance_ratio": 9.999}, [{"imbalance_ratio": 10}]),
    ("undersample-severe-imbalance", {"imbalance_ratio": 10}, [{"imbalance_ratio": 9.999}]),
    (
        "oversample-small-minority",
        {"imbalance_ratio": 10, "smallest_class": 999},
        [{"imbalance_ratio": 9.999}, {"smallest_class": 1000}],
    ),
    ("remove-duplicates", {"duplicate_rows": 1}, [{"duplicate_rows": 0}]),
    *(
        (
            rule,
            make_preference_facts(*preferences),
            [{"columns": 50}, {"task": None}, *other_preferences],
        )
        for rule, preferences in [
            ("wrap-with-high-resources", (True, "high")),
            ("embed-with-limited-resources", (True, "limited")),
            ("filter-with-low-resources", (False, "low")),
        ]
        for other_preferences in [
            [
                make_preference_facts(*x)
                for x in product([True, False], ["low", "limited", "high"])
                if x != preferences
            ]
        ]
    ),
    (
        "filter-large-regression",
        make_preference_facts(True, "low") | {"task": REGRESSION},
        [{"task": CLASSIFICATION}, {"resources": "limited"}, {"columns": 50}],
    ),
    ("filter-by-default", WIDE | {"task": REGRESSION}, [{"task": None}, {"columns": 50}]),
    ("project-without-target", WIDE | {"task": None}, [{"task": REGRESSION}, {"columns": 50}]),
    ("use-methods-of-approach", {}, []),
    ("select-by-knowledge", {"related_columns": 1}, [{"related_columns": 0}, {"task": None}]),
    ("apply-probable-repairs", CLUSTERING, [{"task": None}]),
    ("apply-probable-repairs", ASSOCIATION, [{"task": CLASSIFICATION}]),
    ("encode-items", ASSOCIATION, [CLUSTERING]),
    *(
        (rule, CLUSTERING | trigger, [ASSOCIATION, *blockers])
        for rule, trigger, blockers in [
            ("delete-sparse-coordinates", make_missing_facts(50.001), [make_missing_facts(50)]),
            ("predict-missing-coordinates", {}, []),
            ("clip-thin-tails", {}, []),
            ("count-elapsed-days", {"date_columns": 1}, [{"date_columns": 0}]),
            ("drop-repeated-measures", {"columns": 2}, [{"columns": 1}]),
            ("try-dropping-noise", {"columns": 3}, [{"columns": 2}]),
            ("try-compressing-tails", {}, []),
            ("scale-mixed-types", {}, []),
        ]
    ),
    *(
        (rule, {"evidence_required": True} | trigger, [{"evidence_required": False}, *blockers])
        for rule, trigger, blockers in [
            ("fill-by-measured-error", {"task": None}, []),
            ("try-clipping", {}, [{"task": None}]),
            ("try-mending-labels", {}, [{"task": REGRESSION}]),
            ("try-mending-targets", {"task": REGRESSION}, [{"task": CLASSIFICATION}]),
            ("try-neighbour-vote", {"resources": "high"}, [{"resources": "limited"}]),
            ("try-undersampling", {"imbalance_ratio": 2.001}, [{"imbalance_ratio": 2}]),
            ("try-fewer-columns", {"columns": 4}, [{"columns": 3}, {"task": None}]),
            (
                "remove-duplicates-without-target",
                {"task": None, "duplicate_rows": 1},
                [{"task": CLASSIFICATION}, {"duplicate_rows": 0}],
            ),
        ]
    ),
    ("reason-before-guessing", {"attributes": [Attribute("town", False)]}, [make_missing_facts(0)]),
    *(
        (rule, AUTO | trigger, [{"evidence_required": False}, {"task": None}, *blockers])
        for rule, trigger, blockers in [
            ("try-subspace-outliers", WIDE, [{"columns": 50}]),
            ("try-date-features", {"date_columns": 1}, [{"date_columns": 0}]),
            ("try-text-features", {"string_columns": 1}, [{"string_columns": 0}]),
            ("try-isolation", {"rows": 10_000}, [{"rows": 9999}]),
            ("try-cleaning-with-oversampling", {"imbalance_ratio": 3}, [{"classes": 3}]),
            ("try-near-duplicates", {"duplicate_rows": 1}, [{"duplicate_rows": 0}]),
            ("try-sets-of-columns", WIDE, [{"columns": 50}]),
        ]
    ),
    *(
        (rule, AUTO | {"resources": "high"} | trigger, [{"resources": "limited"}, blockers])
        for rule, trigger, blockers in [
            ("widen-imputation", {"missing_percent": 1}, {"missing_percent": 0}),
            ("widen-outliers", {}, {"task": None}),
            ("widen-labels", {}, {"task": REGRESSION}),
            ("widen-balancing", {"imbalance_ratio": 3}, {"imbalance_ratio": 2}),
            ("widen-duplicates", {}, {"evidence_required": False}),
            ("widen-dimensionality", {"columns": 4}, {"columns": 3}),
            ("try-fewer-rows", {}, {"task": REGRESSION}),
            ("try-intervals", {}, {"task": None}),
            ("try-new-columns", {}, {"task": None}),
        ]
    ),
]
