"""What people use where a few points decide a class, or where points add up. Each takes numeric `Bags`."""

import copy

import lightgbm
import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def _logistic(**options):
    return make_pipeline(
        StandardScaler(), LogisticRegressionCV(Cs=6, cv=3, scoring="neg_log_loss", **options)
    )


class MaxPooling:
    """Each column's maximum and minimum, then logistic regression."""

    def _rows(self, bags):
        return np.hstack([f.reduceat(bags.points, bags.offsets[:-1]) for f in (np.maximum, np.minimum)])

    def fit(self, bags, y):
        self.model = _logistic(max_iter=300).fit(self._rows(bags), y)
        return self

    def predict_proba(self, bags):
        return self.model.predict_proba(self._rows(bags))


class ClusterShares:
    """The roots of the shares of 200 k-means clusters, then logistic regression with a lasso penalty."""

    def _rows(self, bags):
        parts = np.split(self.clusters.predict(bags.points), bags.offsets[1:-1])
        return np.sqrt([np.bincount(part, minlength=200) / len(part) for part in parts])

    def fit(self, bags, y):
        self.clusters = make_pipeline(StandardScaler(), MiniBatchKMeans(200, random_state=0)).fit(bags.points)
        self.model = _logistic(l1_ratios=[1], solver="liblinear").fit(self._rows(bags), y)
        return self

    def predict_proba(self, bags):
        return self.model.predict_proba(self._rows(bags))


class GatedAttention:
    """torchmil's ABMIL after a layer of 64 units: the mean of five folds' models, each stopped early."""

    def _tensors(self, bags):
        import torch

        return [torch.tensor(self.scaler.transform(bag), dtype=torch.float32)[None] for bag in bags]

    def _train(self, X, y, train, test):
        import torch
        from torchmil.models import ABMIL

        layer = torch.nn.Sequential(torch.nn.Linear(X[0].shape[2], 64), torch.nn.ReLU())
        model = ABMIL(X[0].shape[1:], att_dim=64, gated=True, feat_ext=layer)
        optimizer, best = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4), (np.inf, 0, None)
        for epoch in range(60):
            for k in np.random.default_rng(epoch).permutation(train):
                optimizer.zero_grad()
                model.criterion(model(X[k]), y[k : k + 1]).backward()
                optimizer.step()
            with torch.no_grad():
                loss = float(model.criterion(torch.cat([model(X[k]) for k in test]), y[test]))
            if loss < best[0] - 1e-3:
                best = loss, epoch, copy.deepcopy(model)
            elif epoch >= best[1] + 8:
                break
        return best[2]

    def fit(self, bags, y):
        import torch

        torch.manual_seed(0)
        self.scaler = StandardScaler().fit(bags.points)
        X, labels = self._tensors(bags), torch.tensor(y, dtype=torch.float32)
        folds = StratifiedKFold(5, shuffle=True, random_state=0).split(y, y)
        self.models = [self._train(X, labels, *fold) for fold in folds]
        return self

    def predict_proba(self, bags):
        p = np.array(
            [np.mean([model(x).sigmoid().item() for model in self.models]) for x in self._tensors(bags)]
        )
        return np.column_stack([1 - p, p])


class AggregateBoosting:
    """LightGBM on the points, with the squared error of each bag's sum as its loss."""

    def fit(self, bags, y):
        self.rate = y.sum() / bags.sizes.sum()

        def objective(scores, _):
            errors = np.add.reduceat(scores + self.rate, bags.offsets[:-1]) - y
            return (errors / bags.sizes).repeat(bags.sizes), np.ones(len(scores))

        params = {"objective": objective, "learning_rate": 0.5, "num_leaves": 8, "verbose": -1}
        self.model = lightgbm.train(params, lightgbm.Dataset(bags.points, np.zeros(len(bags.points))), 1000)
        return self

    def predict_points(self, bags):
        return np.split(self.model.predict(bags.points) + self.rate, bags.offsets[1:-1])

    def predict(self, bags):
        return np.array([points.sum() for points in self.predict_points(bags)])
