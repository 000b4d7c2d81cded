"""Sparse input: TF-IDF vectors of the documentation of NumPy, SciPy, scikit-learn and pandas."""

import re

import numpy as np
import pandas
import scipy
import sklearn
from sklearn.feature_extraction.text import TfidfVectorizer

from .datasets import read_sources, sample_sentences
from .large_k import print_comparison


def collect_docstrings():
    sources = read_sources(np, scipy, sklearn, pandas)
    docstrings = {match for text in sources for match in re.findall('"""(.*?)"""', text, re.DOTALL)}
    return sorted(docstring for docstring in docstrings if len(docstring) > 200)


def compute_tf_idf(documents):
    vocabulary_options = {"stop_words": "english", "token_pattern": "[a-z]{3,}", "min_df": 2}
    return TfidfVectorizer(sublinear_tf=True, **vocabulary_options).fit_transform(documents)


def print_report(_options):
    cases = [
        ("docstrings", compute_tf_idf(collect_docstrings()), [8, 20, 100]),
        ("sentences", compute_tf_idf(sample_sentences(20_000)), [20, 200]),
    ]
    print_comparison("Inertia relative to KMeans", ["draft", "quick", "KMeans(n_init=10)"], cases)
