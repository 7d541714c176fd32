"""Tables 17 and 18 of DQF4CT: precision and AUC on UCI datasets, and the cause of large gains."""

from dataclasses import replace

from papers import markdown
from papers.data import StudyTable
from papers.trials import DEFAULT_TREATMENTS, RULES, TrialExecutor

# (title, table, model, "score of the dataset's authors → score in the paper")
PRECISION_CASES = [
    ("Anuran families", StudyTable("anuran_calls", target="Family"), "MLP", "99.0 → 97.6"),
    ("Anuran species", StudyTable("anuran_calls"), "MLP", "99.0 → 98.9"),
    ("Autism, adults", StudyTable("autism_adult"), "C4.5", "89.8 → 99.1"),
    ("Autism, children", StudyTable("autism_child"), "RF", "85.6 → 99.7"),
    ("Cardiotocography", StudyTable("cardiotocography"), "C4.5", "97.6 → 98.6"),
    ("Ozone, 1 hour", StudyTable("ozone_1hr"), "Bagged C4.5", "18.5 → 94.1"),
    ("Ozone, 8 hours", StudyTable("ozone_8hr"), "Bagged C4.5", "41.6 → 91.3"),
    ("Phishing detection", StudyTable("website_phishing"), "CART", "90.0 → 83.8"),
    ("Phishing websites", StudyTable("phishing_websites"), "MLP", "94.0 → 98.0"),
    ("Seismic hazard", StudyTable("seismic_bumps"), "CART", "87.0 → 93.7"),
    ("Vertebral diagnostic", StudyTable("vertebral_column_3c"), "MLP", "83.0 → 85.5"),
    ("Vertebral injury", StudyTable("vertebral_column_2c"), "SVM", "82.1 → 88.2"),
    ("Voice rehabilitation", StudyTable("lsvt_voice"), "SVM", "74.8 → 88.1"),
]
AUC_CASES = [
    ("Bank telemarketing", StudyTable("bank_marketing"), "MLP", "92.9 → 92.6"),
    ("Bankruptcy, year 1", StudyTable("polish_bankruptcy_1year"), "C4.5", "71.7 → 77.0"),
    ("Bankruptcy, year 5", StudyTable("polish_bankruptcy_5year"), "C4.5", "76.1 → 83.4"),
    ("Biodegradability", StudyTable("qsar_biodegradation"), "Boosted C4.5", "92.1 → 95.5"),
    ("Breast tissue", StudyTable("breast_tissue"), "LDA", "87.3 → 92.2"),
    ("Cervical cancer", StudyTable("cervical_cancer"), "C4.5", "53.3 → 93.2"),
    ("Credit card default", StudyTable("credit_card_default"), "kNN", "68.0 → 83.6"),
]
LARGE_GAIN_METRICS = {
    "ozone_1hr": ("Precision of the rare class", "Precision"),
    "ozone_8hr": ("Precision of the rare class", "Precision"),
    "cervical_cancer": ("AUC",),
}


def build_tables(executor: TrialExecutor):
    cases = PRECISION_CASES + AUC_CASES
    results = {
        study_table: executor.submit_comparison(study_table, model)
        for _, study_table, model, _ in cases
    }
    large_gain_cases = [
        (
            title,
            study_table,
            model,
            published_score,
            executor.submit_trials(study_table, replace(RULES, before_splitting=True), model),
        )
        for title, study_table, model, published_score in cases
        if study_table.name in LARGE_GAIN_METRICS
    ]

    def format_comparison(cases, metric):
        rows = [
            [
                title,
                model,
                published_score,
                *(
                    markdown.format_cell(get_scores, model, metric)
                    for get_scores in results[study_table]
                ),
            ]
            for title, study_table, model, published_score in cases
        ]
        return markdown.format_table(
            ["Table", "Model"], ["Published", *DEFAULT_TREATMENTS, "Raw with leaks"], rows
        )

    rows = [
        [title, metric, published_score]
        + [
            markdown.format_cell(get_scores, model, metric)
            for get_scores in (*results[study_table][:2], get_presplit_scores)
        ]
        for title, study_table, model, published_score, get_presplit_scores in large_gain_cases
        for metric in LARGE_GAIN_METRICS[study_table.name]
    ]
    headers = ["Published", "Raw", "`rules` on training rows", "`rules` before splitting"]
    return {
        "precision": format_comparison(PRECISION_CASES, "Precision"),
        "auc": format_comparison(AUC_CASES, "AUC"),
        "jumps": markdown.format_table(["Table", "Our metric"], headers, rows),
        "dqf4ct-origins": markdown.format_credits(executor.manifest, results),
    }
