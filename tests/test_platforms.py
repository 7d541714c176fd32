"""Behavior on platforms that lack faiss or OpenMP."""

import sys
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import make_mixed_frame
from scipy.spatial import KDTree

import pulcro
from pulcro.evaluation import external_models
from pulcro.neighbors import search
from pulcro.runtime.notices import collect_notices


def test_search_over_time_budget_is_exact_without_faiss(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_SECONDS", 0)
    monkeypatch.setattr(search, "estimate_exact_seconds", lambda *_: 1e6)
    numbers = np.random.default_rng(0).normal(size=(1500, 4))
    with collect_notices() as notices:
        indices, _ = search.find_neighbors(search.Points(numbers, np.empty((1500, 0), int)), 5)
    assert_array_equal(indices, KDTree(numbers).query(numbers, 6)[1][:, 1:])
    assert len(notices) == 1 and "pip install faiss-cpu" in notices[0]


def test_missing_openmp_error_names_the_packages(monkeypatch):
    def import_without_openmp(name):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")
        return import_module(name)

    monkeypatch.setattr(external_models, "import_module", import_without_openmp)
    with pytest.raises(pulcro.PulcroError, match=r"brew install libomp.*apt install libgomp1"):
        pulcro.clean(make_mixed_frame(200), "y", plan=[])
