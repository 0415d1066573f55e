"""Help, options, and what a failure leaves behind."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import pytest

import bagwise
from bagwise.cli import fit, main, terminal
from bagwise.cli.app import make_parser

COMMANDS = ["evaluate", "fit", "predict", "explain"]
ROOT = Path(__file__).parents[2]


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bagwise", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    assert not re.search(r"\| +(numpy|polars|sklearn|rich)$", result.stderr, re.M)


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_every_example_in_the_help_is_a_valid_command(bagwise_run, command):
    examples = bagwise_run(*command, "--help").out.split("examples:\n")[1].splitlines()
    assert {make_parser().parse_args(shlex.split(line)[1:]).command for line in examples} == set(
        command or COMMANDS
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_the_manual(bagwise_run, command):
    options = set(re.findall(r"--[a-z]+", bagwise_run(command, "--help").out))
    assert options <= set(re.findall(r"--[a-z]+", (ROOT / "docs/command-line.md").read_text("utf-8")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Name the label"),
        ("--target strenght", r"runs.csv has no column 'strenght'.*Did you mean 'strength'"),
        ("--target strength --repeats heat", "Name the label"),
        ("--target strength --group mix --time made", "--group and --time"),
        ("--target strength --classify", "--classify is for bags"),
        ("--target strength --property varience", "no property 'varience'.*variance"),
        ("--target strength --seed x", "--seed: 'x' is not a whole number"),
        ("--target strength --features strength,heat", "'strength' cannot be a feature"),
        ("--target strength --drop heat,mix,made", "runs.csv has no column to predict from"),
        ("--target strength --weight strength", "cannot be both"),
        ("--target strength --time mix", r"runs.csv, line \d+, column 'mix'"),
        ("--target strength,heat", "takes 1 target column.*--repeats"),
        ("--repeats heat", "--repeats needs several columns"),
        ("--counts heat,strength --property agreement", r"line 2, column 'heat'.*is not a count"),
        (
            "--target strength --bag mix",
            r"runs.csv, line \d+: column 'strength' varies within bag.*--aggregate",
        ),
        ("--target strength --bag mix --aggregate mean", "has 3 bags with a label"),
        ("--target strength --encoding klingon", "not a known encoding"),
        ("--target strength --unheard-of", "unrecognized"),
    ],
)
def test_bad_options_get_one_message_and_leave_the_earlier_model(runs, refusal, tmp_path, options, message):
    (tmp_path / "model").write_text("earlier")
    assert re.search(message, refusal("fit", runs.data, *options.split(), "-o", tmp_path / "model"))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_missing_files_and_folders_are_named(runs, refusal, tmp_path):
    assert "none.csv: No such file" in refusal("predict", runs.model, tmp_path / "none.csv")
    assert "none: No such file" in refusal("predict", tmp_path / "none", runs.data)
    assert "runs.csv is not a bagwise model" in refusal("predict", runs.data, runs.model)
    assert "no folder" in refusal("predict", runs.model, runs.data, "-o", tmp_path / "a" / "b.csv")
    assert "does not write .docx" in refusal("predict", runs.model, runs.data, "-o", tmp_path / "b.docx")


@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["itself", "symbolic", "hard"])
def test_no_command_overwrites_its_input(plots, refusal, tmp_path, link):
    points, labels, model = (
        Path(shutil.copy(file, tmp_path)) for file in (plots.points, plots.labels, plots.model)
    )
    options = ("--bag", "plot", "--labels", labels, "--target", "yield")
    attempts = [(("fit", points, *options, "-o"), file) for file in (points, labels)]
    attempts += [(("evaluate", points, *options, flag), labels) for flag in ("-o", "--report")]
    attempts += [
        ((command, model, points, "-o"), file) for command in COMMANDS[2:] for file in (model, points)
    ]
    for number, (arguments, file) in enumerate(attempts):
        output, before = file if link is None else tmp_path / f"{number}.csv", file.read_bytes()
        if link is not None:
            link(file, output)
        assert "is an input" in refusal(*arguments, output)
        assert file.read_bytes() == before


def test_an_output_may_not_join_the_folder_that_is_read(plots, refusal, tmp_path):
    shutil.copy(plots.points, tmp_path)
    assert "would be read as one of the tables" in refusal(
        "predict", plots.model, tmp_path, "-o", tmp_path / "out.csv"
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_run_that_is_stopped_while_writing_leaves_the_earlier_model(
    runs, refusal, tmp_path, monkeypatch, stop
):
    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(fit, "fitted_on_all", lambda *_: (bagwise.load(runs.model), []))
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(stop))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        assert "interrupted" in refusal("fit", runs.data, *runs.options, "-o", tmp_path / "model")
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.slow
def test_a_closed_pipe_and_a_plain_terminal_do_not_cost_the_model(runs, tmp_path):
    runs.table[:30].rename({"heat": "温度"}).write_csv(tmp_path / "t.csv")
    command = [sys.executable, "-m", "bagwise", "fit", "t.csv", *runs.options, "-o", "model"]
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        command, cwd=tmp_path, stdout=writer, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    os.close(writer)
    assert result.returncode == 0
    assert "温度" in bagwise.load(tmp_path / "model").feature_names_in_


@pytest.mark.parametrize("is_full", [False, True], ids=["head", "full disk"])
def test_a_reader_that_leaves_is_no_error_and_a_full_disk_is_not_the_inputs(
    runs, monkeypatch, capsys, is_full
):
    if is_full and not Path("/dev/full").exists():
        pytest.skip("No device that is always full.")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, open("/dev/full" if is_full else os.devnull, "w") as full:
        monkeypatch.setattr(sys, "stdout", full if is_full else pipe)
        with pytest.raises(SystemExit) if is_full else nullcontext():
            main(["predict", str(runs.model), str(runs.data)])
    assert capsys.readouterr().err == "error: stdout: No space left on device\n" * is_full


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal_and_never_on_stdout(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    terminal.progress("Reading [bold]a\x07.csv")
    terminal.say("done")
    out, err = capsys.readouterr()
    assert out == "done\n"
    assert ("Reading [bold]a\\x07.csv" in err) if is_terminal else not err


def test_a_model_does_not_replace_a_table(refusal, runs, tmp_path):
    (table := tmp_path / "results.csv").write_text("a,b\n1,2\n")

    assert "fit writes a model" in refusal("fit", runs.data, *runs.options, "-o", table)
    assert table.read_text() == "a,b\n1,2\n"


def test_slips_in_the_arguments_get_their_remedy(refusal, runs):
    assert "model first" in refusal("predict", runs.data, runs.model)
    assert "commas between" in refusal("evaluate", runs.data, *runs.options, "--drop", "heat", "made")


def test_classes_of_rows_are_said_to_be_out_of_scope(refusal, plots):
    assert "not single rows" in refusal("evaluate", plots.points, "--target", "soil")


def test_a_missing_gpu_is_refused_before_any_reading(refusal):
    cause = "is a GPU" if find_spec("torch") else "needs PyTorch"
    assert f"The device cuda:99 {cause}" in refusal(
        "fit", "absent.csv", "--target", "y", "--device", "cuda:99", "-o", "m"
    )
