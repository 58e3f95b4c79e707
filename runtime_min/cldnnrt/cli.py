"""`python -m cldnnrt`. The compiler's `run` and `verify` commands call the same functions."""

import argparse
import os
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from . import arrays, interrupts
from .errors import Error, InputError
from .model import Model, load

File = str | os.PathLike[str]


def run(model: Model, inputs: Sequence[str], output: File | None, state_file: File | None = None) -> None:
    """Runs the model on files, which may hold state too. Without `output`, it prints the results."""
    given = arrays.read(inputs, list(model.inputs))
    _require_replaceable(output, model, inputs)
    if state_file is not None:
        if not model.state:
            raise InputError("the model has no state to save; compile it with --state")
        if Path(state_file).suffix.lower() == ".npy" or (
            output and Path(output).resolve() == Path(state_file).resolve()
        ):
            raise InputError("the state needs an .npz file of its own")
        # The state that a run starts from may be replaced.
        others = [x for x in inputs if not arrays.read([x], list(model.inputs)).keys() <= model.state.keys()]
        _require_replaceable(state_file, model, others)
    model.set_state({name: given.pop(name) for name in model.state if name in given})
    results = model.run(given)
    if state_file is not None:
        arrays.write(state_file, model.get_state())
    if output is None:
        print(arrays.summary(results))
    else:
        arrays.write(output, results)


def _require_replaceable(output: File | None, model: Model, inputs: Sequence[str]) -> None:
    if output is not None and (old := Path(output)).is_file() and old.stat().st_size:
        if old.resolve() == model._open().container.path:
            raise InputError("the output file is the bundle itself; name another")
        if any(old.samefile(arrays.split(item)[1]) for item in inputs):
            raise InputError("the output file is one of the inputs; name another")
        if old.suffix.lower() not in (".npz", ".npy") and not zipfile.is_zipfile(old):
            raise InputError(f"{str(old)!r} holds something other than arrays; name another, or delete it")


def self_test(model: Model) -> bool:
    """Prints a line for each plan, to stderr if any failed, and returns whether all passed."""
    report = model.self_test()
    print(f"Self-test on {model.device}\n{report}", file=sys.stdout if report else sys.stderr)
    return report.passed


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m cldnnrt", description="Run a bundle made by cldnnc.")
    add = parser.add_argument
    add("bundle")
    add("-i", "--input", action="append", default=[], metavar="FILE", help="in.npz, or NAME=x.npy for each")
    add("-o", "--output", metavar="FILE", help="a .npz file for the results, which are otherwise printed")
    add("--save-state", metavar="FILE", help="a .npz file for the state after the run, which -i takes back")
    add("-d", "--device", help="part of a name, an index, cpu or gpu (default: $CLDNN_DEVICE, or the best)")
    add("--digest", metavar="SHA256", help="refuse a bundle with another digest")
    add("--timeout", type=float, metavar="SECONDS", help="fail if the run takes longer")
    add("--threads", type=int, metavar="N", help="the most threads on a CPU (default: one for each core)")
    add("--seed", type=int, default=0, metavar="N", help="for the model's random operators (default: 0)")
    add("--self-test", action="store_true", help="run the bundle's goldens on the device")
    add("--no-verify", action="store_true", help="skip the self-test that a plan runs when it is first built")
    add("--prepare", action="store_true", help="build every kernel and fill the cache")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    verify = False if options.no_verify or options.self_test else None  # --self-test gives its own report
    try:
        given = {key: getattr(options, key) for key in ("digest", "timeout", "threads", "seed")}
        with load(options.bundle, options.device, verify=verify, **given) as model:
            if options.prepare:
                model.prepare()
                print(f"Prepared {model.target} for {model.device}", file=sys.stderr)
            if options.self_test and not self_test(model):
                return 1
            if (
                options.input
                or options.output
                or options.save_state
                or not (options.prepare or options.self_test)
            ):
                run(model, options.input, options.output, options.save_state)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return interrupts.STATUS
    return 0
