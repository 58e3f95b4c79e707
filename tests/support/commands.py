"""Runs `cldnnc` in this process, and the small models that its tests share."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from cldnnc.cli import main

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "samples" / "digits"


@dataclass
class Finished:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def cldnnc(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    environment = patch.dict(os.environ)  # in which `tune --device` names the device for `auto`
    with environment, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    finished = Finished(ending.value.code or 0, out.getvalue(), err.getvalue())
    assert finished.status == status, finished
    assert "a fault in cldnnc itself" not in finished.err
    return finished


def data(name, values):
    values = np.asarray(values, np.float32)
    return {
        "id": name,
        "type": "data",
        "data_type": "f32",
        "shape": list(values.shape),
        "values": values.ravel().tolist(),
    }


def layer(name, kind, *inputs, **parameters):
    return {"id": name, "type": kind, "inputs": list(inputs), **parameters}


def input_layout(name, *shape, data_type="f32"):
    return {"id": name, "type": "input_layout", "data_type": data_type, "shape": list(shape)}


def topology(*primitives, **more):
    return {"version": 1, "primitives": list(primitives), **more}


def dense_chain(*scales, batch=2, features=8, names=("first", "second", "third")):
    """From "x": a fully connected layer and a ReLU for each of `scales`."""
    rng, primitives, source = np.random.default_rng(0), [input_layout("x", batch, features)], "x"
    for name, scale in zip(names, scales, strict=False):
        primitives += [
            data(f"{name}.w", (rng.random((features, features)) - 0.3) * scale),
            layer(name, "fully_connected", source, f"{name}.w"),
            layer(source := f"{name}.relu", "activation", name, function="relu"),
        ]
    return topology(*primitives)


def saved(path, document):
    path.write_text(json.dumps(document))
    return path
