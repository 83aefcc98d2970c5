"""Benchmark inputs that stand for text: generated TF-IDF, and real sentence embeddings."""

import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy
import sklearn
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer

SENTENCE_MODEL = "Xenova/all-MiniLM-L6-v2"


@cache
def documents(n_samples=50_000, n_terms=30_000, n_words=90, n_topics=60):
    """TF-IDF of about 80 terms a row. Words follow Zipf's law, in a common or a topic's order."""
    rng = np.random.default_rng(0)
    chances = 1 / (np.arange(n_terms) + 3.0)
    ranks = rng.choice(n_terms, (n_samples, n_words), p=chances / chances.sum())
    orders = np.array([rng.permutation(n_terms) for _ in range(n_topics + 1)], np.int32)
    topics = rng.integers(1, n_topics + 1, size=(n_samples, 1)) * (rng.random(ranks.shape) < 0.15)
    ends = np.arange(n_samples + 1, dtype=np.int32) * n_words
    entries = np.ones(ranks.size), orders[topics, ranks].ravel(), ends
    counts = csr_array(entries, (n_samples, n_terms))
    counts.sum_duplicates()
    return csr_array(TfidfTransformer().fit_transform(counts))


def _sentences(n_samples):
    """Sentences from the documentation in the source of SciPy and scikit-learn."""
    found = set()
    for package in scipy, sklearn:
        for path in Path(package.__file__).parent.rglob("*.py"):
            text = " ".join(path.read_text(encoding="utf-8").split())
            found.update(re.findall(r"[A-Z][a-z]*(?: [\w,'-]+){5,25}\.", text))
    return np.random.default_rng(0).permutation(sorted(found))[:n_samples].tolist()


@cache
def sentence_embeddings(n_samples=12_000):
    """384 columns from a small sentence model, which is downloaded on first use."""
    path = Path(tempfile.gettempdir()) / f"untaught-sentences-{n_samples}.npy"
    if not path.exists():
        names = "huggingface_hub", "tokenizers", "onnxruntime"
        hub, tokenizers, onnxruntime = map(pytest.importorskip, names)
        vocabulary = hub.hf_hub_download(SENTENCE_MODEL, "tokenizer.json")
        weights = hub.hf_hub_download(SENTENCE_MODEL, "onnx/model_quantized.onnx")
        tokenizer = tokenizers.Tokenizer.from_file(vocabulary).compile()
        model, rows = onnxruntime.InferenceSession(weights), []
        for sentence in _sentences(n_samples):
            ids = np.trim_zeros(np.array(tokenizer.encode(sentence).ids, np.int64))[None]
            masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            rows.append(model.run(None, {"input_ids": ids, **masks})[0][0].mean(axis=0))
        np.save(path, rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return np.load(path, allow_pickle=False)
