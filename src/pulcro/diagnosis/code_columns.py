"""Detection of the features whose kind depends on their role: codes and product names."""

from pulcro.core.columns import CATEGORIES, NUMBERS, ColumnKind
from pulcro.core.table import Table, is_integer_valued
from pulcro.diagnosis.column_names import ID_WORDS, ORGANIZATION_WORDS, split_words
from pulcro.diagnosis.identifiers import are_years, sample_row_indices
from pulcro.diagnosis.informative_keys import are_product_names, is_informative_key


def find_code_columns(table: Table) -> list[str]:
    """Return features named like `store_id` or `store`, and year-months with missing values.

    They stay numeric until this check, so that row counters and time order can be detected.
    """
    names = []
    for name in table.get_feature_names(NUMBERS):
        values = table[name]
        words = split_words(name)
        # With zeros, `store` may be a count, such as of the purchases made in one.
        is_organization = " ".join(words) in ORGANIZATION_WORDS and (values > 0).all()
        is_id = is_organization or not ID_WORDS.isdisjoint(words[-1:])
        if is_id and _is_mostly_unique(table, name):
            # A catalog number predicts by its order, which a category does not have.
            is_id = not is_informative_key(table, name, values, sample_row_indices(len(table)))
        if (is_id or values.has_nulls()) and values.count() and is_integer_valued(values):
            is_month = are_years(values // 100) and (values % 100).is_between(1, 12).all()
            names += [name] * (is_id or is_month)
    return names


def revise_kinds(table: Table) -> dict[str, ColumnKind]:
    """Return the kind of each feature that is a code, or a product name that rarely repeats.

    As text, such names are neither merged as spelling variants nor used in distances.
    """
    rows = sample_row_indices(len(table))
    return dict.fromkeys(find_code_columns(table), ColumnKind.CATEGORY) | {
        name: ColumnKind.TEXT
        for name in table.get_feature_names(CATEGORIES)
        if _is_mostly_unique(table, name) and are_product_names(table, name, rows)
    }


def _is_mostly_unique(table: Table, name: str) -> bool:
    values = table[name].drop_nulls()
    # The first rows rule out most columns without a pass over all rows.
    return all(part.n_unique() >= 0.7 * len(part) for part in (values.head(200), values))
