import io

import flowio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bagwise
from bagwise.io.tables.formats.reader import read_sheet
from bagwise.io.tables.sheet import Dialect, FileError
from tests.io.tables.files import fcs

A, B = [1.0, 2.0, 4.0], [8.0, 16.0, 32.0]
DYES = np.array([[100.0, 0], [0, 50], [20, 30]])
SEEN = DYES @ [[1, 0.25], [0.5, 1]]
SPILLOVER = {"$SPILLOVER": "2,FL1,FL2,1,0.25,0.5,1"}


@pytest.fixture
def read(tmp_path):
    def sheet(content, **dialect):
        (tmp_path / "tube.fcs").write_bytes(content)
        return read_sheet(tmp_path / "tube.fcs", Dialect(**dialect))

    return sheet


@pytest.fixture
def tubes(tmp_path):
    def folder(*contents):
        (tmp_path / "tubes").mkdir(exist_ok=True)
        for number, content in enumerate(contents):
            (tmp_path / "tubes" / f"{number}.fcs").write_bytes(content)
        return tmp_path / "tubes"

    return folder


@pytest.mark.parametrize(
    "content",
    [
        fcs({"a": A, "b": B}, version="3.2"),
        fcs({"a": A, "b": B}, version="2.0", order=">"),
        fcs({"a": A, "b": B}, end=1),
        fcs({"a": A, "b": B}, end=-1),
        fcs({"a": A, "b": B}, {"$BEGINDATA": 2047}),
        fcs({"a": A, "b": B}, padding=bytes(16)),
        fcs({"a": A, "b": np.array(B, "u4")}, version="3.2"),
        fcs({"a": np.array(A, "u1"), "b": np.array(B, "f8")}, version="3.2"),
        fcs({"a:": A, "b: ": B}, {"$COM": "a/b"}),
        fcs({"a": A, "b": B}, more=True) + fcs({"raw a": B, "raw b": A}),
    ],
    ids=["3.2", "2.0", "end+1", "end-1", "start-1", "padded", "integers", "widths", "blanks", "two sets"],
)
def test_ordinary_files_give_their_events(read, content):
    assert read(content).cells.to_dict(as_series=False) == {"a": A, "b": B}


def test_scales_are_undone_as_flowio_does_it(read):
    stored = np.array([0, 500, 1023 + 4096], "u2")
    keywords = {"$P1E": "4,0", "$P2G": 2.5, "$P3G": 7, "$TIMESTEP": 0.01}
    content = fcs({"a": stored, "b": stored, "Time": stored}, keywords, order=">")
    assert_allclose(read(content).cells, flowio.FlowData(io.BytesIO(content)).as_array())


def test_of_several_samples_in_a_file_one_must_be_chosen(read):
    content = fcs({"a": A}, more=True) + fcs({"a": B})
    with pytest.raises(FileError, match=r"2 data sets.*--sheet"):
        read(content)
    assert read(content, sheet="2").cells["a"].to_list() == B


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (fcs({"a": A})[:-4], "too short for its 3 events"),
        (fcs({"a": A}, {"$TOT": 10**12}), "too short"),
        (fcs({"a": A}, {"$DATATYPE": "A"}), "no list of events"),
        (fcs({"a": A})[:70], r"lacks \$"),
        (fcs({"FL1": A, "FL2": B}, {"$SPILLOVER": "2,FL1,FL2,1,1,1,1"}), "spillover.*--compensation off"),
        (fcs({"FL1": A, "FL2": B}, {"$SPILLOVER": "2,FL1,FL2,1"}), "spillover.*--compensation off"),
    ],
    ids=range(6),
)
def test_a_broken_file_is_refused_with_the_cause(read, content, reason):
    with pytest.raises(FileError, match=f"tube.fcs.*{reason}"):
        read(content)


@pytest.mark.parametrize(
    "keywords",
    [
        SPILLOVER,
        {"SPILL": "2,FL2,FL1,1,0.5,0.25,1", "APPLY COMPENSATION": "TRUE"},
        {"$SPILLOVER": "2,1,2,1,0.25,0.5,1"},
    ],
)
def test_compensation_recovers_the_dyes_and_says_so(read, keywords):
    content = fcs({"FL1:CD3": SEEN[:, 0], "FL2:CD4": SEEN[:, 1]}, keywords)
    sheet = read(content)
    assert_allclose(sheet.cells["CD3", "CD4"], DYES, atol=1e-9)
    assert "compensated 2 channels" in sheet.notes[0]
    assert_array_equal(read(content, compensation="off").cells["CD3 (raw)", "CD4 (raw)"], SEEN)


@pytest.mark.parametrize(
    ("name", "keywords"), [("Comp-{}", {}), ("FJComp-{}", {}), ("<{}>", {}), ("{}", {"COMPENSATED": "TRUE"})]
)
def test_nothing_is_compensated_twice(read, name, keywords):
    first, second = map(name.format, ("FL1", "FL2"))
    keywords = keywords | {"$SPILLOVER": f"2,{first},{second},1,0.25,0.5,1"}
    sheet = read(fcs({f"{first}:CD3": DYES[:, 0], second: DYES[:, 1]}, keywords))
    assert_array_equal(sheet.cells["CD3", "FL2"], DYES)
    assert "already compensated" in sheet.notes[0]


def test_files_are_matched_by_marker_and_time_is_left_out(tubes):
    first = fcs({"FL1:CD3": A, "FL2:CD4": B, "Time": A, "Event #": A, "Event_length": B})
    swapped = fcs({"FL1:CD4": B, "FL2:CD3": A, "Time:Time (s)": B, "Event_length": B})
    bags, _ = bagwise.read_bags(tubes(first, swapped))
    assert [column.name for column in bags.columns] == ["CD3", "CD4", "Event_length"]
    assert_array_equal(bags[0], bags[1])


def test_detectors_and_time_can_be_asked_for(tubes):
    folder = tubes(*[fcs({"FL1:CD3": A, "FL2:CD4": B, "FL3:x": A, "FL4:x": B, "Time": A})] * 2)

    def names(**options):
        return [column.name for column in bagwise.read_bags(folder, **options)[0].columns]

    assert names() == names(features="*") == names(features="FL*") == ["CD3", "CD4", "FL3", "FL4"]
    assert names(features="FL2,Time") == ["CD4", "Time"]
    assert names(drop="fl1") == ["CD4", "FL3", "FL4"]
    assert names(channels="detector") == ["FL1", "FL2", "FL3", "FL4"]


@pytest.mark.parametrize("second", ["FL1-H", "FL1-H:{}"], ids=["once", "repeated"])
def test_other_markers_are_not_pooled_unless_that_is_asked_for(tubes, second):
    folder = tubes(*(fcs({f"FL1-A:{marker}": A, second.format(marker): B}) for marker in ("CD3", "CD8")))
    with pytest.raises(FileError, match=r"1\.fcs.*CD3.*channels='detector'"):
        bagwise.read_bags(folder)
    assert len(bagwise.read_bags(folder, channels="detector")[0]) == 2


@pytest.mark.parametrize("options", [{}, {"compensation": "off"}, {"channels": "detector"}], ids=str)
def test_a_saved_model_reads_files_as_it_was_taught(tubes, tmp_path, options):
    events = np.random.default_rng(0).lognormal(size=(6, 2, 20)).astype("f4")
    folder = tubes(*(fcs({"FL1:CD3": a, "FL2:CD4": b}, SPILLOVER) for a, b in events))
    bags, _ = bagwise.read_bags(folder, **options)
    bagwise.save(bagwise.DistributionRidge().fit(bags, np.arange(6)), tmp_path / "model")
    assert_array_equal(bagwise.read_bags(folder, model=tmp_path / "model")[0].points, bags.points)


@pytest.mark.parametrize("target", ["CD4", "Time"])
def test_a_label_may_have_the_name_of_a_channel(tubes, target):
    folder = tubes(*[fcs({"FL1:CD3": A, "FL2:CD4": B, "Time": A})] * 2)
    (folder / "labels.csv").write_text(f"tube,{target}\n0,350\n1,900\n")
    bags, y = bagwise.read_bags(folder, target=target)
    assert ([column.name for column in bags.columns], y.tolist()) == (["CD3", "CD4"], [350, 900])
