"""`inspect --html` in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import cldnnc as compiler
from cldnnc.tools.figures import graph_figure
from cldnnrt import container
from tests.support.commands import cldnnc, dense_chain, saved
from tests.support.graphs import plan_of
from tests.support.layers import Net

HOSTILE = '</script></title><img src=x onerror="window.ran=1"> & {{7*7}}'

# Uses the page as a person would, and leaves what it saw in the document.
VISIT = """<script>
const all = (selector) => [...document.querySelectorAll(`main:not([hidden]) ${selector}`)];
const order = () => all("tbody tr:not([hidden])").map((row) => Number(row.dataset.group));
const seen = { ran: "ran" in window, images: document.images.length, order: order() };
seen.layers = all("tbody td:nth-child(2)").map((cell) => cell.textContent);
seen.shapes = ["svg.fused g", "svg.arena rect", "svg.roofline circle"].map((kind) => all(kind).length);
all("th").find((heading) => heading.textContent === "Time").click();
seen.byTime = order();
all("th").find((heading) => heading.textContent === "Time").click();
seen.reversed = order();
all("svg.fused [data-show='1'] rect")[0].dispatchEvent(new MouseEvent("click", { bubbles: true }));
all(".chosen [data-source]").at(-1).click();
seen.source = document.querySelector("dialog[open] pre").textContent;
Object.assign(all("input")[0], { value: "THIRD" }).dispatchEvent(new Event("input"));
seen.filtered = order();
Object.assign(document.getElementById("plan"), { selectedIndex: 1 }).dispatchEvent(new Event("change"));
seen.otherPlan = all("dd").map((item) => item.textContent)[0];
document.body.replaceChildren(JSON.stringify(seen));
</script>"""


def visit(page, profile_folder):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        (pytest.fail if os.environ.get("CLDNN_REQUIRE_BROWSER") == "1" else pytest.skip)("no Chromium")
    page.write_text(page.read_text().replace("</body>", f"{VISIT}</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={profile_folder}",
    ]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start as root otherwise
    shown = subprocess.run([browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, timeout=180)
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown.stdout.decode(), re.DOTALL)[1]))


def test_the_page_works_and_keeps_names_as_text(tmp_path):
    model = saved(
        tmp_path / "m.json", dense_chain(1, 1, 1, batch="batch", names=[HOSTILE, "second", "third"])
    )
    bundle, page = tmp_path / "m.pkg", tmp_path / "m.html"
    cldnnc("compile", model, "-o", bundle, "--dim", "batch=2,3")
    profile = cldnnc("bench", bundle, "--profile", "--json", "--runs", 1).json()
    for row, seconds in zip(profile["plans"][0]["profile"], (2e-5, 1e-3, 9e-6), strict=True):
        row["seconds"] = seconds
    cldnnc("inspect", bundle, "--html", page, "--profile", saved(tmp_path / "profile.json", profile))
    assert not re.search(r"<[^>]*\s(src|href)=", page.read_text())

    seen, plan = visit(page, tmp_path / "browser"), container.Container(bundle).contents.plans[0]
    assert (seen["ran"], seen["images"]) == (False, 0)
    assert seen["layers"][0] == f"{HOSTILE} + {HOSTILE}.relu"
    assert seen["shapes"] == [5, len(plan.blocks), 3]
    assert (seen["order"], seen["byTime"], seen["reversed"]) == ([0, 1, 2], [1, 0, 2], [2, 0, 1])
    kernel = (plan.stepwise or plan.launches)[plan.groups[1].end_launch - 1].kernel
    assert re.findall(r"__kernel.*\nvoid (\w+)", seen["source"]) == [kernel]
    assert seen["filtered"] == [2]
    assert "batch=3" in seen["otherPlan"]


def test_a_profile_must_be_of_this_bundle(tmp_path):
    compiler.compile(dense_chain(1), "generic").save(tmp_path / "m.pkg")
    command = ("inspect", tmp_path / "m.pkg", "--html", tmp_path / "m.html", "--profile")
    other = saved(tmp_path / "other.json", {"digest": "0", "device": "", "plans": []})
    assert "another bundle" in cldnnc(*command, other, status=1).err
    assert "is not a profile" in cldnnc(*command, tmp_path / "m.pkg", status=1).err
    assert not (tmp_path / "m.html").exists()


def test_edges_are_recovered_through_work_in_place():
    net = Net()
    x = net.image(1, 16, 6, 6)
    for name in ("a", "b"):
        with net.layer(name):
            x = net.conv(x, 16)
    with net.layer("c"):
        y = net.conv(x, 16)
    with net.layer("d"):
        y = net.add(net.conv(y, 16), x)
    with net.layer("e"):
        y = net.conv(y, 4)
    boxes = graph_figure(plan_of(net.done(y), "cpu-avx2")).boxes
    assert {box.layers[0]: sorted(source.layers[0] for source in box.sources) for box in boxes} == {
        "x": [], "a": ["x"], "b": ["a"], "c": ["b"], "d": ["b", "c"], "e": ["d"], "y0": ["e"],
    }  # fmt: skip
