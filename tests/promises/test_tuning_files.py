"""A version-1 tuning file opens whole, and its choices reach the bundle. Needs no device.

Never edit the files in tuning_v1/: they stand for those that users hold. If a change to the IR fails this
test, make `choice_key` give the old keys. If a variant is withdrawn on purpose, list its key in WITHDRAWN.
"""

import json
from pathlib import Path

import pytest

import cldnnc
from cldnnc.api.tuning_file import read_tuning
from cldnnc.tuning.measure import tuning_tasks
from cldnnrt.container import Container
from tests.support.lowering import prepare

TOPOLOGY, TUNING = (Path(__file__).parent / "tuning_v1" / name for name in ("topology.json", "tuning.json"))
DOCUMENT = json.loads(TUNING.read_text())
WITHDRAWN = set()


def test_the_file_opens_whole(tmp_path):
    read_tuning(TUNING).save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    assert again["device"] == DOCUMENT["device"]
    for key, choice in DOCUMENT["choices"].items():
        assert choice.items() <= again["choices"][key].items()


@pytest.mark.parametrize("settings", ["generic native", "cpu-avx2 native", "nvidia-sm90 f16"])
def test_its_choices_are_applied(settings):
    choices = {key: choice for key, choice in DOCUMENT["choices"].items() if key.startswith(settings)}
    nodes = {layer.key: layer.node for layer in tuning_tasks(prepare(TOPOLOGY, *settings.split()))}
    assert choices.keys() <= nodes.keys()

    tuned = cldnnc.compile(TOPOLOGY, *settings.split(), tuning=TUNING).to_bytes()
    assert tuned != cldnnc.compile(TOPOLOGY, *settings.split()).to_bytes()
    (plan,) = Container(tuned).contents.plans
    for key in choices.keys() - WITHDRAWN:
        (group,) = (group for group in plan.groups if group.layers == nodes[key].own_layers)
        launches = (plan.stepwise or plan.launches)[group.first_launch : group.end_launch]
        variants = [(launch.template, launch.parameters) for launch in launches]
        assert (choices[key]["template"], choices[key]["parameters"]) in variants, key
