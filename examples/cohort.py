"""Two cohorts, from cells to a figure: python examples/cohort.py DATA_DIR

docs/benchmarks.md describes the folder. The data is from PILOT (Joodaki et al.) and Qindex.data.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import bagwise
from bagwise import plot

folder = Path(sys.argv[1], "bags")
figure = Figure(figsize=(12, 7.5), layout="constrained")
top, bottom = figure.subplots(2, 3)

# Which glomeruli of a kidney biopsy tell a patient's age? A third are kept back, to test that.
name = "kidney_glomeruli_age"
bags, y = bagwise.read_bags(folder / f"{name}.points.parquet", "bag", "label", folder / f"{name}.labels.csv")
new = np.arange(len(y)) % 3 == 0
model = bagwise.BagRegressor().fit(bags[~new], y[~new])
print(found := model.populations(bags[new], y[new]))
print(f"{np.sum(model.familiarity(bags[new]) <= 0.05)} of {new.sum()} new biopsies are flagged at 5%")
if len(found):
    plot.PopulationDisplay(found).plot(top)

# Does a tumour's Ki67 foretell its recurrence?
cells = pl.read_parquet(folder / "ki67_recurrence.points.parquet")
patients = pl.read_csv(folder / "ki67_recurrence.labels.csv")
bags, y = bagwise.labeled_bags(cells, "bag", ["months", "label"], ["Marker", "grade", "age"], labels=patients)
new = np.arange(len(y)) % 3 == 0
model = bagwise.BagSurvival().fit(bags[~new], y[~new])
print(f"{model.score(bags[new], y[new]):.2f} is the C-index on new patients")

months, order = np.linspace(0, 120, 200), np.argsort(model.predict(bags[new]))
for share, curve in zip(
    (10, 50, 90), model.predict_survival(bags[new][order[[20, 103, 186]]], months), strict=True
):
    bottom[0].plot(months, curve, label=f"Risk at percentile {share}")
bottom[0].set(xlabel="Months", ylabel="Chance of no recurrence")
bottom[0].legend()
for ax, position in zip(bottom[1:], np.flatnonzero(new & (bags.sizes > 1000)), strict=False):
    places = cells[bags[[position]].rows]["inner_x", "inner_y"]
    plot.HeatMapDisplay.from_estimator(model, bags, position, coordinates=places, ax=ax)
figure.savefig("cohort.png", dpi=80)
