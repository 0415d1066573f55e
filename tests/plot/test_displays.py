import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from bagwise import (
    BagClassifier,
    Bags,
    DistributionRidge,
    MeanVarianceRegressor,
    PropertyRegressor,
    Repeats,
    meta_samples,
    plot,
)
from bagwise.distribution.size_curve import BagSizeCurve

rng = np.random.default_rng(0)
# Were it read as a formula, this name would fail to draw.
PRICE = r"$\price^$"
FRAME = pd.DataFrame(
    {
        PRICE: rng.random(300),
        "kind": rng.choice([r"$\a$", "b"], 300, p=[0.3, 0.7]),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(100, size=300), "D"),
    }
)
Y = (3 * FRAME[PRICE] + 10 * (FRAME["kind"] == "b")).to_numpy() + 0.1 * rng.normal(size=300)


@pytest.fixture
def ax():
    """Axes that must draw without error once the test is done."""
    axes = Figure(figsize=(3, 2), dpi=30).subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png")


@pytest.fixture(scope="module")
def model():
    return MeanVarianceRegressor().fit(FRAME, Y)


def test_predictions_set_misses_apart_and_skip_rows_never_held_out(ax):
    labels, ends = Repeats([[1, 5], [2], [3]]), [[0, 2], [1, 3], [0, 0]]
    display = plot.PredictionDisplay.from_predictions(labels, [1, 2, np.nan], ends, ax=ax)
    assert_array_equal(display.scatter_.get_offsets(), [[1, 1], [2, 2]])
    assert_array_equal(display.misses_.get_offsets(), [[1, 5]])
    assert display.coverage == pytest.approx(2 / 3)
    assert (display.ax_, display.figure_) == (ax, ax.figure)


def test_a_subsample_is_drawn_and_all_rows_are_counted(model, ax):
    display = plot.PredictionDisplay.from_estimator(model, FRAME, Y, coverage=0.5, subsample=20, ax=ax)
    low, high = model.predict_interval(FRAME, 0.5).T
    assert len(display.intervals_.get_segments()) == 20
    assert display.coverage == np.mean((low <= Y) & (high >= Y))


def test_calibration_counts_each_level_and_takes_a_second_curve(model, ax):
    display = plot.CalibrationDisplay.from_estimator(model, FRAME, Y, coverages=[0.8, 0.3], name=PRICE, ax=ax)
    ends = [model.predict_interval(FRAME, level) for level in (0.3, 0.8)]
    expected = [np.mean((low <= Y) & (high >= Y)) for low, high in map(np.transpose, ends)]
    assert_allclose(display.line_.get_xydata(), np.column_stack([[0.3, 0.8], expected]))
    second = plot.CalibrationDisplay.from_predictions(Y, {0.3: ends[1]}, ax=ax)
    assert second.line_.get_color() != display.line_.get_color()


def test_bands_hold_other_columns_at_typical_values_and_move_the_labels_there(model, ax):
    display = plot.BandDisplay.from_estimator(model, FRAME, PRICE, Y, ax=ax)
    x, line = display.line_.get_data()
    assert_allclose(line, 10 + 3 * x, atol=0.15)
    x, dots = display.scatter_.get_offsets().T
    assert np.std(dots - 10 - 3 * x) < 0.15
    heights = display.bands_[0.9].get_paths()[0].vertices[:, 1]
    assert_allclose(
        [heights.min(), heights.max()], [display.intervals[0.9].min(), display.intervals[0.9].max()]
    )


def test_bands_name_categories(model, ax):
    display = plot.BandDisplay.from_estimator(model, FRAME, "kind", Y, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"$\a$", "b"]
    assert np.diff(display.prediction) == pytest.approx(10, abs=0.2)


def test_bands_run_over_dates(model, ax):
    days = plot.BandDisplay.from_estimator(model, FRAME, -1, Y, ax=ax).line_.get_xdata()
    assert (days[0], days[-1]) == (FRAME["day"].min(), FRAME["day"].max())


def test_a_property_gets_a_line_and_a_histogram_of_its_distances(ax):
    X = FRAME[[PRICE]]
    model = PropertyRegressor(sampler="matching").fit(X, Y)
    assert list(plot.BandDisplay.from_estimator(model, X, 0, ax=Figure().subplots()).bands_) == [0.9, 0.5]
    display = plot.MetaSampleDisplay.from_estimator(model, ax=ax)
    assert display.within_.datavalues.sum() + display.beyond_.datavalues.sum() == len(display.distances)
    model.diagnostics_ = replace(model.diagnostics_, bias=np.nan)
    assert "bias" not in plot.MetaSampleDisplay.from_estimator(model, ax=ax).ax_.get_title()
    with pytest.raises(ValueError, match="leave y out"):
        plot.BandDisplay.from_estimator(model, X, 0, Y, ax=ax)


def test_meta_samples_at_no_distance_still_draw(ax):
    samples = meta_samples(np.zeros((30, 1)))
    assert plot.MetaSampleDisplay.from_samples(samples, ax=ax).within_.datavalues.sum() == len(samples.rows)


def test_explanations_colour_each_point_by_its_score(ax):
    points = np.random.default_rng(1).normal(size=(40, 30, 3))
    bags, y = Bags(points), points.mean(axis=1) @ [[0.0, 1], [3, 0], [1, 0]]
    model = DistributionRidge("linear").fit(bags, y)
    display = plot.ExplanationDisplay.from_estimator(model, bags[:3], output=0, ax=ax)
    assert display.features == ["x1", "x2"]
    assert display.colorbar_.ax.get_ylabel() == "Score for target 0"
    assert_allclose(display.scatter_.get_array(), display.scatter_.get_offsets() @ [3, 1], atol=0.05)
    for output in (None, 2, "yield"):
        with pytest.raises(ValueError, match="choose one with output="):
            plot.ExplanationDisplay.from_estimator(model, bags[:3], output=output, ax=ax)


@pytest.mark.parametrize(
    ("classes", "choices"),
    [
        (["aml", "normal"], [("aml", 0), (0, 0), ("normal", 1), (1, 1), (-1, 1), (None, 1)]),
        ([1, 2], [(1, 0), (2, 1)]),
        ([PRICE, "b", "c"], [(PRICE, 0), (2, 2)]),
    ],
)
def test_explanations_draw_and_name_the_class_that_was_asked_for(classes, choices, ax):
    codes = np.arange(24) % len(classes)
    bags = Bags(np.random.default_rng(0).normal(codes[:, None, None], 1, (24, 10, 2)))
    model = BagClassifier(effort="low").fit(bags, np.array(classes)[codes])
    for output, position in choices:
        display = plot.ExplanationDisplay.from_estimator(model, bags[:1], output=output, ax=ax)
        assert display.scatter_.get_array().mean() == pytest.approx(
            model.predict_proba(bags[:1])[0, position], abs=1e-5
        )
        assert display.colorbar_.ax.get_ylabel() == f"Score for class {classes[position]}"
    with pytest.raises(ValueError, match="Choose a class"):
        plot.ExplanationDisplay.from_estimator(model, bags[:1], output="other", ax=ax)


def test_one_column_is_drawn_against_the_scores(ax):
    display = plot.ExplanationDisplay.from_predictions(FRAME, Y, features="kind", weights=Y**2, ax=ax)
    assert_allclose(np.sort(display.scatter_.get_offsets()[:, 1]), np.sort(Y))
    assert display.colorbar_ is None


def test_size_curves_meet_at_all_of_the_data(ax):
    errors, bars = np.array([3.0, 2, 1]), np.array([0.2, 0.1, 0])
    curve = BagSizeCurve(
        np.array([2, 8, 32]), errors, bars, np.array([10, 20, 40]), errors, bars, "RMSE", 90.0
    )
    display = plot.BagSizeDisplay(curve).plot(ax)
    assert_array_equal(display.points_[0].get_xydata(), [[1 / 16, 3], [1 / 4, 2], [1, 1]])
    assert_array_equal(display.bags_[0].get_xdata(), [1 / 4, 1 / 2, 1])
    assert ax.get_ylim()[1] < 5


def test_without_axes_a_pyplot_figure_is_made():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = plot.PredictionDisplay.from_predictions([1, 2], [1, 3]).figure_
    assert figure is pyplot.gcf()
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, ax: plot.BandDisplay.from_estimator(model, FRAME, "size", ax=ax), "no column 'size'"),
        (lambda model, ax: plot.BandDisplay.from_estimator(model, Bags([[[1]]]), 0, ax=ax), "For bags"),
        (lambda _, ax: plot.PredictionDisplay.from_predictions([1, 2], [1], ax=ax), "2 entries for 1 row"),
        (lambda _, ax: plot.PredictionDisplay.from_predictions([[1, 2]], [[1, 2]], ax=ax), "one target"),
        (lambda _, ax: plot.PredictionDisplay.from_predictions([1], [1], [0, 2], ax=ax), r"shape \(1, 2\)"),
        (lambda _, ax: plot.CalibrationDisplay.from_predictions([1], {0.5: [0, 2]}, ax=ax), r"\(n, 2\)"),
    ],
)
def test_bad_input_names_the_cause(model, ax, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(model, ax)
