"""Cluster the docstrings of SciPy's functions by the cosine similarity of their TF-IDF vectors."""

import inspect
from collections import Counter

import numpy as np
from scipy import linalg, ndimage, optimize, signal, special, stats
from sklearn.feature_extraction.text import TfidfVectorizer

from dyntunnel_kmeans import TunnelingKMeans

module_names, documents = zip(
    *(
        (module.__name__, inspect.getdoc(getattr(module, name)))
        for module in (linalg, ndimage, optimize, signal, special, stats)
        for name in module.__all__
        if callable(getattr(module, name)) and inspect.getdoc(getattr(module, name))
    ),
    strict=True,
)
vectorizer = TfidfVectorizer(stop_words="english", token_pattern="[a-z]{4,}", max_df=0.2, min_df=3)
X = vectorizer.fit_transform(documents)  # The fit never converts this sparse matrix to dense.
model = TunnelingKMeans(10, metric="cosine", random_state=0).fit(X)

terms = vectorizer.get_feature_names_out()
for label, center in enumerate(model.cluster_centers_):
    module_counts = Counter(module_names[index] for index in np.flatnonzero(model.labels_ == label))
    top_module = module_counts.most_common(1)[0][0]
    top_terms = ", ".join(terms[center.argsort()[::-1][:6]])
    print(f"{module_counts.total():4} documents, most from {top_module:15} {top_terms}")
