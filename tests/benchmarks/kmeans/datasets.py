"""The benchmarks' data: public data sets, Gaussian mixtures, image patches and text."""

import re
from pathlib import Path

import numpy as np
import scipy
import sklearn
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from ..tables import CACHE_DIRECTORY

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"


def load_dataset(directory, name):
    return np.load(directory / f"{name}.npz")["X"]


def make_mixture(row_count, column_count, component_count, spread, dtype=np.float64, seed=1):
    """Sample overlapping Gaussian components with unequal weights and standard deviations."""
    rng = np.random.default_rng(seed)
    centers = (spread * rng.standard_normal((component_count, column_count))).astype(dtype)
    deviations = rng.uniform(0.6, 1.4, component_count).astype(dtype)
    labels = rng.choice(component_count, row_count, p=rng.dirichlet(np.full(component_count, 3)))
    X = rng.standard_normal((row_count, column_count), dtype)
    X *= deviations[labels, None]
    X += centers[labels]
    return X


def extract_patches(count, shape, color=False):
    """Return flattened patches of scikit-learn's two sample photographs."""
    images = [image if color else image.mean(axis=2) for image in load_sample_images().images]
    patches = [
        extract_patches_2d(image, shape, max_patches=count // 2, random_state=0) for image in images
    ]
    return np.concatenate(patches).reshape(count, -1).astype(np.float32) / 255


def read_sources(*packages):
    """Yield the text of each Python file in `packages`."""
    for package in packages:
        for path in Path(package.__file__).parent.rglob("*.py"):
            yield path.read_text("utf-8", "ignore")


def sample_sentences(count):
    """Return lines of prose from the comments and docstrings of NumPy, SciPy and scikit-learn."""
    pattern = re.compile(r"^[ #]*([A-Za-z][a-z]+(?:,? [A-Za-z'-]+){5,}[.,:]?)$", re.MULTILINE)
    lines = {line for text in read_sources(np, scipy, sklearn) for line in pattern.findall(text)}
    return np.random.default_rng(0).choice(sorted(lines), count, replace=False).tolist()


def load_embeddings(count):
    """Return unit-length sentence embeddings, which are computed once and cached on disk."""
    path = CACHE_DIRECTORY / f"embeddings-{count}.npy"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        np.save(path, np.concatenate(list(_embed_batches(sample_sentences(count)))))
    return np.load(path)


def _embed_batches(sentences, batch_size=100):
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json")).compile()
    model = InferenceSession(hf_hub_download(EMBEDDING_MODEL, "onnx/model.onnx"))
    for start in range(0, len(sentences), batch_size):
        encodings = tokenizer.encode_batch(sentences[start : start + batch_size], padding=Padding())
        tokens = np.array([(encoding.ids, encoding.attention_mask) for encoding in encodings])
        ids, mask = tokens.swapaxes(0, 1)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        pooled = np.einsum("st,stc->sc", mask, model.run(None, inputs)[0])
        yield (pooled / np.linalg.norm(pooled, axis=1, keepdims=True)).astype(np.float32)
