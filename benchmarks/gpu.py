"""A GPU beside KeOps, PyTorch and the CPU: python -m benchmarks.gpu [kernel] [embedding] [fit]

Every side starts from arrays in the host's memory, and ends with one. The fit needs 40 GB there.
Without a GPU it rehearses on CPU tensors, with bags a hundredth of the size.
"""

import sys
import time
from functools import partial

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from bagwise import BagClassifier, Bags, MeanEmbedding, set_kernel
from benchmarks.peers import kernels as peers
from benchmarks.timing import print_header, print_row, race

HAS_GPU = torch.cuda.is_available()
DEVICE, SHRINK = ("cuda", 1) if HAS_GPU else ("cpu:0", 100)
WIDTHS = 3, 16, 160, 768
# KeOps compiles anew for each width, and is not made for hundreds of columns.
MOST_FOR_KEOPS = 160 if HAS_GPU else 3


def normal(*shape, seed=0):
    return (
        torch.randn(shape, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(seed)).cpu().numpy()
    )


def ratios(seconds):
    times = ([t for name, t in seconds.items() if name.startswith(peer)] for peer in ("torch", "keops"))
    return [1000 * seconds["ours"], *(min(each) / seconds["ours"] if each else "" for each in times)]


def kernel():
    print_header("Gaussian set kernel", "ms", "× PyTorch", "× KeOps", "Largest error")
    ragged = np.random.default_rng(0).lognormal(5, 1, 500).astype(int) // SHRINK + 1
    for sizes in ([1000 // SHRINK] * 200, [100 // SHRINK] * 200, ragged):
        for d in WIDTHS:
            bags, width = np.split(normal(sum(sizes), d), np.cumsum(sizes)[:-1]), d**0.5
            bags = bags if np.ptp(sizes) else np.array(bags)
            rivals = {"ours": partial(set_kernel, bags, bandwidth=width, device=DEVICE)}
            for strip in (2000, 8000, 16_000):
                rivals[f"torch {strip}"] = partial(
                    peers.torch_set_kernel, bags, "gaussian", width, strip, DEVICE
                )
            if d <= MOST_FOR_KEOPS and not np.ptp(sizes):
                rivals["keops"] = partial(peers.keops_set_kernel, bags, width, DEVICE)
            seconds, grams = race(rivals, 3)
            exact = set_kernel(bags[:8], bandwidth=width, dtype=float)
            assert all(np.abs(gram - grams["ours"]).max() < 1e-4 for gram in grams.values())
            title = f"{len(sizes)} bags of {'uneven' if np.ptp(sizes) else sizes[0]} × {d}"
            print_row(title, *ratios(seconds), f"{np.abs(grams['ours'][:8, :8] - exact).max():.0e}")


def embedding():
    print_header("1,024 Fourier features", "ms", "× PyTorch", "× KeOps", "Largest error")
    for d in WIDTHS:
        bags = normal(1000, (5000 if d < 100 else 1000) // SHRINK, d)
        model = MeanEmbedding(bandwidth=d**0.5, scale=False, device=DEVICE).fit(bags[:20])
        frequencies = (2 * np.pi / d**0.5 * model.map_.frequencies).astype(np.float32)
        rivals = {"ours": partial(model.transform, bags)}
        rivals |= {
            f"torch {n}": partial(peers.torch_embedding, bags, frequencies, n, DEVICE) for n in (4, 64)
        }
        if d <= MOST_FOR_KEOPS:
            rivals["keops"] = partial(peers.keops_embedding, bags, frequencies, DEVICE)
        seconds, rows = race(rivals, 3)
        products = {name: each[:8] @ each[:8].T for name, each in rows.items()}
        exact = peers.torch_embedding(bags[:8].astype(float), frequencies.astype(float), 8)
        assert all(np.abs(each - products["ours"]).max() < 1e-4 for each in products.values())
        error = np.abs(products["ours"] - exact @ exact.T).max()
        print_row("{} bags of {} × {}".format(*bags.shape), *ratios(seconds), f"{error:.0e}")


def slides(n_bags, size, d, seed):
    """In every other bag, 0.3 to 3% of the tiles lie a little apart from one of twelve common kinds."""
    rng, kinds, y = np.random.default_rng(seed), normal(13, d, seed=99), np.arange(n_bags) % 2
    points, on_card = np.empty((n_bags, size, d), np.float32), torch.from_numpy(kinds).to(DEVICE)
    torch.manual_seed(seed)
    for i in range(n_bags):
        bag = on_card[rng.choice(12, size, p=rng.dirichlet(np.full(12, 2)))]
        bag[: y[i] * round(size * 10 ** rng.uniform(-2.5, -1.5))] = on_card[0] + 0.4 * on_card[12]
        torch.from_numpy(points[i]).copy_(bag + torch.randn_like(bag) + 0.2 * torch.randn_like(bag[0]))
    return Bags(points), y


def fit():
    print_header("BagClassifier, 1,000 bags of 5,000 × 768", "Fit, s", "Predicting 200, s", "AUC")
    train, (test, y) = slides(1000, 5000 // SHRINK, 768, 0), slides(200, 5000 // SHRINK, 768, 1)
    for device in (DEVICE, "cpu"):
        BagClassifier(device=device).fit(*slides(40, 100, 768, 2))
        start = time.perf_counter()
        model, fitted = BagClassifier(device=device).fit(*train), time.perf_counter()
        area = roc_auc_score(y, model.predict_proba(test)[:, 1])
        print_row(device, fitted - start, time.perf_counter() - fitted, f"{area:.3f}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name() if HAS_GPU else "No GPU: these times mean nothing.")
    for section in (kernel, embedding, fit):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            section()
