"""The set kernel and mean embeddings in PyTorch, KeOps and scikit-learn."""

import numpy as np
import torch
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics.pairwise import rbf_kernel

# Each takes a tile of squared distances (inner products for the last two) and works in place where it can.
TORCH_FORMULAS = {
    "gaussian": lambda t: t.exp_(),  # Its factor of -1/2 is folded into the product.
    "exponential": lambda t: t.clamp_(min=0).sqrt_().neg_().exp_(),
    "cauchy": lambda t: t.add_(1).reciprocal_(),
    "generalized_t": lambda t: t.clamp_(min=0).sqrt_().add_(1).reciprocal_(),
    "inverse_multiquadric": lambda t: t.add_(1).rsqrt_(),
    "rational_quadratic": lambda t: t.mul_(0.25).add_(1).pow_(-2),
    "matern32": lambda t: _matern(t.clamp_(min=0).mul_(3).sqrt_(), 0),
    "matern52": lambda t: _matern(t.clamp_(min=0).mul_(5).sqrt_(), 1 / 3),
    "polynomial": lambda t: t.add_(1).square_(),
}


def _matern(r, curve):
    factor = torch.addcmul(r, r, r, value=curve).add_(1) if curve else r + 1
    return r.neg_().exp_().mul_(factor)


def torch_set_kernel(bags, kernel, bandwidth, strip=1600, device="cpu"):
    """The upper triangle in tiles of about `strip` points a side. `bags` is a 3-D array or a list."""
    even = isinstance(bags, np.ndarray)
    sizes = torch.tensor([len(bag) for bag in bags])
    x = torch.from_numpy(bags.reshape(-1, bags.shape[2]) if even else np.concatenate(bags))
    x, owner = x.to(device) / bandwidth, torch.repeat_interleave(torch.arange(len(sizes)), sizes)
    if kernel == "linear":
        means = torch.zeros(len(sizes), x.shape[1], dtype=x.dtype).index_add_(0, owner, x) / sizes[:, None]
        return (means @ means.T).numpy()
    left = right = x
    if kernel != "polynomial":
        norms, ones = (x * x).sum(1, keepdim=True), x.new_ones(len(x), 1)
        left, right = torch.cat([x, norms, ones], 1), torch.cat([-2 * x, ones, norms], 1)
        right = right * (-0.5 if kernel == "gaussian" else 1)
    n = int(sizes[0])
    whole = even and n <= strip
    step = strip // n * n if whole else strip
    gram = x.new_zeros(len(sizes), len(sizes))
    for i in range(0, len(x), step):
        for j in range(i, len(x), step):
            tile = TORCH_FORMULAS[kernel](left[i : i + step] @ right[j : j + step].T)
            rows, columns = owner[i : i + step], owner[j : j + step]
            if whole:
                block = tile.view(-1, n, len(columns)).sum(1).view(len(rows) // n, -1, n).sum(2)
            else:
                block = _membership(rows, x) @ tile @ _membership(columns, x).T
            r, c = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
            gram[r, c] += block
            if j > i:
                gram[c, r] += block.T
    return gram.cpu().div_(sizes[:, None]).div_(sizes).numpy()


def _membership(owner, like):
    bags = torch.arange(owner[0], owner[-1] + 1, device=like.device)
    return (owner.to(like.device) == bags[:, None]).to(like.dtype)


def keops_set_kernel(bags, bandwidth, device="cpu"):
    from pykeops.torch import LazyTensor

    n_bags, n, d = bags.shape
    x = torch.from_numpy(bags).to(device) / bandwidth
    gram = x.new_zeros(n_bags, n_bags)
    for i in range(n_bags):
        distances = LazyTensor(x[i:].reshape(-1, 1, d)).sqdist(LazyTensor(x[i][None]))
        gram[i, i:] = gram[i:, i] = (-distances / 2).exp().sum(1).view(-1, n).mean(1) / n
    return gram.cpu().numpy()


def sklearn_set_kernel(bags, bandwidth):
    n_bags, n, d = bags.shape
    gram = np.zeros((n_bags, n_bags))
    for i in range(n_bags):
        values = rbf_kernel(bags[i], bags[i:].reshape(-1, d), gamma=0.5 / bandwidth**2)
        gram[i, i:] = gram[i:, i] = values.reshape(n, -1, n).mean(axis=(0, 2))
    return gram


def torch_embedding(bags, frequencies, step, device="cpu"):
    x, w = torch.from_numpy(bags), torch.from_numpy(frequencies).to(device)
    parts = []
    for i in range(0, len(x), step):
        phases = x[i : i + step].to(device) @ w
        parts.append(torch.cat([phases.cos().mean(1), phases.sin_().mean(1)], 1))
    return (torch.cat(parts) / w.shape[1] ** 0.5).cpu().numpy()


def keops_embedding(bags, frequencies, device):
    from pykeops.torch import LazyTensor

    x, w = torch.from_numpy(bags).to(device), torch.from_numpy(frequencies.T.copy()).to(device)
    phases = LazyTensor(w[None, :, None]) | LazyTensor(x[:, None])
    sums = phases.cos().concat(phases.sin()).sum(2)
    return (sums.transpose(1, 2).flatten(1) / bags.shape[1] / len(w) ** 0.5).cpu().numpy()


def sklearn_embedding(bags, bandwidth, n_components):
    sampler = RBFSampler(gamma=0.5 / bandwidth**2, n_components=n_components, random_state=0).fit(bags[0])
    chunks = (bags[i : i + 8] for i in range(0, len(bags), 8))
    return np.vstack(
        [sampler.transform(np.vstack(c)).reshape(len(c), -1, n_components).mean(1) for c in chunks]
    )
