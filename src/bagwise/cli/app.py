"""The commands and their options. Nothing heavy is imported before a command runs, so help is instant."""

import atexit
import gc
import math
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from codecs import lookup
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from bagwise import __version__
from bagwise.cli.terminal import fail, reporting
from bagwise.io.locations import as_path

_EXAMPLES = {
    "evaluate": (
        "pixels.csv --bag county --labels yields.csv --target yield --report report.html",
        "runs.xlsx --target strength --group batch --json",
    ),
    "fit": (
        "pixels.csv --bag county --labels yields.csv --target yield -o yield.bagwise",
        "patients/ --labels outcomes.csv --target outcome -o outcome.bagwise",
        "slides/ --labels patients.csv --target months --event relapsed -o relapse.bagwise",
        "orders.csv --bag customer --labels churn.csv --target left --as-of 2024-03-31 -o churn.bagwise",
        "runs.xlsx --target strength -o strength.bagwise",
        "runs.csv --repeats 'z*' --property variance -o noise.bagwise",
    ),
    "predict": (
        "yield.bagwise new_pixels.csv -o predictions.csv",
        "strength.bagwise new_runs.xlsx --interval 0.95 --above 40 --keep batch",
        "claims.bagwise policies.csv --quantiles 0.5,0.99",
    ),
    "explain": ("yield.bagwise pixels.csv --keep lon,lat -o scores.csv", "strength.bagwise runs.xlsx"),
}
_SUMMARIES = {
    "evaluate": "Cross-validate a model beside simple baselines, and say whether it beats them.",
    "fit": "Fit a model to a table, or to bags of points, and save it.",
    "predict": "Predict for new rows or bags, with intervals.",
    "explain": "Show which points or columns drive a model's predictions.",
}
_COLUMNS: dict[str, Any] = {"metavar": "COLS", "action": "append", "default": []}
_COLUMN: dict[str, Any] = {"metavar": "COL", "nargs": 1, "default": []}
_STRAY_WORD = "Put commas between columns, and quotes around a pattern or a name with spaces. "
_FORMATS = "CSV, TSV, xlsx, Parquet or JSON Lines, by its ending"


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        fail(f"{message}. See '{self.prog} --help'.", 2)


def _checked(convert: Callable[[str], Any], accept: Callable[[Any], object], what: str) -> Any:
    def read(text: str) -> Any:
        try:
            if accept(value := convert(text)):
                return value
        except ValueError, LookupError:
            pass
        raise ArgumentTypeError(f"{text!r} is not {what}")

    return read


def _location(text: str) -> Path:
    try:
        return as_path(text)
    except (ImportError, ValueError) as error:
        raise ArgumentTypeError(str(error).rstrip(".")) from None


def _file_or_stdout(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def _add_data(parser: ArgumentParser) -> Any:
    parser.add_argument(
        "data", metavar="DATA", type=_location, help="a table, or a folder of them; or an s3:// URL"
    )
    add = parser.add_argument_group("bags").add_argument
    add("--bag", **_COLUMNS, help="the bag's id; each row of DATA is then a point of a bag")
    add(
        "--labels",
        metavar="FILE",
        type=_location,
        help="a table with a row per bag, joined by id or file name",
    )
    add("--labels-sheet", metavar="NAME", help="the sheet with that table, in DATA or in --labels")
    add("--as-of", metavar="DATE", help="for events: the moment of the prediction, or a column of those")
    add("--device", metavar="NAME", default="cpu", help="cpu (the default), or a GPU: cuda, cuda:1, ...")
    add("--weight", **_COLUMN, help="weights of the points in a bag, or of rows")
    return add


def _add_exposure(add: Callable[..., Any]) -> None:
    add("--exposure", **_COLUMN, help="for counts and totals: how long, or over how much, each label accrues")


def _levels(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def _add_reading(parser: ArgumentParser, *, scheduler: bool = True) -> None:
    add = parser.add_argument_group("reading files (rarely needed)").add_argument
    add(
        "--sheet",
        metavar="NAME",
        help="the sheet, where a workbook has several tables; an FCS file's data set",
    )
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where 1,234 could be either")
    add("--dates", choices=("day-first", "month-first"), help="the order, where 01/02/2024 could be either")
    encoding = _checked(str, lookup, "a known encoding")
    add("--encoding", metavar="NAME", type=encoding, help="such as cp1251, for text in an older encoding")
    add(
        "--channels",
        choices=("marker", "detector"),
        default="marker",
        help="what names an FCS file's channels",
    )
    add(
        "--compensation",
        choices=("auto", "off"),
        default="auto",
        help="off ignores an FCS file's spillover matrix",
    )
    if scheduler:
        add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, to read Parquet bags on its workers")


def _add_interval(parser: ArgumentParser) -> None:
    share = _checked(float, lambda value: 0 < value < 1, "between 0 and 1, as 0.9 is")
    text = "the share of labels that lower and upper should enclose (default: 0.9)"
    parser.add_argument("--interval", metavar="P", type=share, help=text)


def _add_training(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what to predict (give one of the first three)").add_argument
    add("--target", **_COLUMNS, help="the label")
    add("--repeats", **_COLUMNS, help="several labels of each row, as in 'z*'")
    add("--counts", **_COLUMNS, help="how often each class was seen in each row, as in 'n_*'")
    add("--property", metavar="NAME", help="variance, std, agreement, skewness, ... instead of the label")
    add("--event", **_COLUMN, help="for survival: 1 if the event happened at the --target time, 0 if not")
    _add_exposure(add)
    add = _add_data(parser)
    add("--within", **_COLUMN, help="the id of inner bags, such as a patient's samples")
    add("--classify", action="store_true", help="take numeric labels for classes")
    reductions = ("mean", "median", "min", "max", "sum")
    add("--aggregate", choices=reductions, help="how to reduce a target that varies within a bag")
    add("--sampled", action="store_true", help="a bag's points are a sample, such as of a survey")
    add("--exact", action="store_true", help="a bag's points are all there is, such as a compound's elements")
    add = parser.add_argument_group("features (default: every other column that is no id)").add_argument
    add("--features", **_COLUMNS, help="use only these")
    add("--drop", **_COLUMNS, help="use all but these")
    add("--covariates", **_COLUMNS, help="also use these columns of the labels file")
    add("--categorical", **_COLUMNS, help="read these as categories, though they hold numbers")
    add = parser.add_argument_group("validation").add_argument
    add("--group", **_COLUMNS, help="hold out whole groups, such as patients or regions")
    add("--time", **_COLUMN, help="always validate on later times than were fitted")
    add("--replicate", **_COLUMNS, help="rows with the same value are repeats of one setting")
    seed = _checked(int, lambda value: 0 <= value < 2**31 - 100, "a whole number from 0 to two billion")
    add("--seed", metavar="N", type=seed, default=0, help="the seed of all random choices (default: 0)")
    _add_reading(parser)


def _add_fit(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", type=Path, required=True, help="the model file")
    _add_training(parser)


def _add_evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", type=Path, help=f"write the held-out predictions: {_FORMATS}")
    add("--report", metavar="FILE.html", type=Path, help="write a page with figures and a verdict")
    add("--json", action="store_true", help="print the results as JSON")
    folds = _checked(int, lambda value: value >= 2, "a whole number of 2 or more")
    add(
        "--folds", metavar="N", type=folds, help="the number of folds (default: 5; fewer fits for large data)"
    )
    _add_interval(parser)
    _add_training(parser)


def _add_use(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a file from 'bagwise fit' or bagwise.save")
    add("-o", "--output", metavar="FILE", type=_file_or_stdout, help=f"{_FORMATS} (default: CSV on stdout)")
    add("--keep", **_COLUMNS, help="copy these columns to the output")
    _add_data(parser)


def _add_predict(parser: ArgumentParser) -> None:
    _add_use(parser)
    _add_interval(parser)
    number = _checked(float, math.isfinite, "a number")
    parser.add_argument("--above", metavar="X", type=number, help="add the probability of a label above X")
    levels = _checked(
        _levels, lambda values: all(0 < q < 1 for q in values), "a list of levels such as 0.1,0.5,0.9"
    )
    parser.add_argument(
        "--quantiles", metavar="LEVELS", type=levels, help="add these quantiles, as in 0.1,0.5,0.9"
    )
    times = _checked(_levels, lambda values: all(t >= 0 for t in values), "a list of times such as 12,60")
    parser.add_argument(
        "--times", metavar="TIMES", type=times, help="add the chance of survival to these times"
    )
    _add_exposure(parser.add_argument)
    _add_reading(parser)


def _add_explain(parser: ArgumentParser) -> None:
    _add_use(parser)
    text = "a score for each point (the default for bags), a share for each column, or the populations"
    parser.add_argument("--by", choices=("point", "column", "population"), help=text)
    parser.add_argument("--target", **_COLUMNS, help="labels that test the populations, on bags that are new")
    parser.add_argument("--event", **_COLUMN, help="with --target, for survival")
    text = "draw the populations, or a heat map of the points: PDF, PNG or SVG"
    parser.add_argument("--figure", metavar="FILE", type=Path, help=text)
    text = "add each point's own prediction: within the label's range, or its part of a total"
    parser.add_argument("--predictions", action="store_true", help=text)
    _add_reading(parser, scheduler=False)


def _examples(lines: list[str]) -> str:
    return "examples:\n" + "\n".join(f"  bagwise {line}" for line in lines)


def make_parser() -> ArgumentParser:
    parser = _Parser(
        prog="bagwise",
        description="Predict a label from a bag of points, or a label and its noise from a row.",
        epilog=_examples([f"{name} {lines[0]}" for name, lines in _EXAMPLES.items()]),
    )
    parser.add_argument("--version", action="version", version=f"bagwise {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    options = {"evaluate": _add_evaluate, "fit": _add_fit, "predict": _add_predict, "explain": _add_explain}
    for name, add_options in options.items():
        command = commands.add_parser(
            name,
            usage=f"bagwise {name} {'MODEL ' * (name in ('predict', 'explain'))}DATA [options]",
            prog=f"bagwise {name}",
            help=_SUMMARIES[name],
            description=f"{_SUMMARIES[name]}\nCOLS is a name, names with commas between, or a pattern.",
            epilog=_examples([f"{name} {line}" for line in _EXAMPLES[name]]),
        )
        add_options(command)
    return parser


def _import_command(name: str) -> Any:
    """Importing makes many objects that stay to the end, which the garbage collector need not search."""
    gc.disable()
    atexit.register(gc.freeze)
    try:
        import_module("sklearn.base")
        return import_module(f"bagwise.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A failure ends in `SystemExit`, after one message on stderr."""
    parser = make_parser()
    known, unknown = parser.parse_known_args(arguments)
    options = vars(known)
    if unknown:
        hint = "" if unknown[0].startswith("-") else _STRAY_WORD
        command = " ".join(filter(None, ("bagwise", options["command"])))
        fail(f"unrecognized arguments: {' '.join(unknown)}. {hint}See '{command} --help'.", 2)
    if (command := options.pop("command")) is None:
        parser.print_help()
        return
    with reporting(options["data"]):
        is_program = arguments is None
        module = _import_command(command) if is_program else import_module(f"bagwise.cli.{command}")
        module.run(**options)
