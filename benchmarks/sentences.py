"""Embed sentences from the docstrings of Python's standard library: python -m benchmarks.sentences FILE.npz

A sentence is on a topic if it has one of its keywords. Others from that topic's modules are marked "unclear".
This needs `transformers`, and downloads all-MiniLM-L6-v2.
"""

import ast
import re
import sys
import sysconfig
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Each topic's keywords, and its modules.
TOPICS = {
    "email": (r"\b(e?mail|mime|smtp|rfc ?\d*822)\b", "mail|smtp|imap|poplib|nntp|mime|quopri|cgi|http"),
    "turtle": (r"\bturtle", "turtle"),
    "sockets": (r"\bsockets?\b", "socket|asyn|ssl|connection"),
}


def docstring_sentences():
    root, found = Path(sysconfig.get_path("stdlib")), {}
    for path in sorted(root.rglob("*.py")):
        if {"site-packages", "test", "tests", "idle_test", "lib2to3"}.isdisjoint(
            path.relative_to(root).parts
        ):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    texts = re.split(r"(?<=\.) ", " ".join((ast.get_docstring(node) or "").split()))
                    found |= dict.fromkeys(texts, str(path.relative_to(root)))
    return {text: found[text] for text in sorted(found) if 40 <= len(text) <= 160}


def topic_of(text, module):
    named = (topic for topic, (words, _) in TOPICS.items() if re.search(words, text, re.I))
    return next(named, "unclear" if any(re.search(near, module) for _, near in TOPICS.values()) else "")


def embed(texts):
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    order, vectors = np.argsort([len(text) for text in texts]), np.empty((len(texts), 384), np.float32)
    for batch in np.array_split(order, len(texts) // 64):
        tokens = tokenizer([texts[k] for k in batch], padding=True, return_tensors="pt")
        with torch.no_grad():
            sums = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1)
        vectors[batch] = torch.nn.functional.normalize(sums).numpy()
    return vectors


if __name__ == "__main__":
    texts = docstring_sentences()
    np.savez(sys.argv[1], vectors=embed(list(texts)), topics=[topic_of(*pair) for pair in texts.items()])
