"""The commands that look into a bundle or check it."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cldnnrt
from cldnnc.cli import flags
from cldnnc.cli.overwriting import require_writable
from cldnnc.cli.terminal import done, reporting
from cldnnc.common.file_kinds import FileKind


def inspect(
    bundle: flags.BundleFile,
    as_json: flags.Json = False,
    kernels: Annotated[Path | None, Option(metavar="DIR", help="Write the kernels' sources.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained page.")] = None,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="For --html: what `bench --profile --json` printed.")
    ] = None,
) -> None:
    """Show what the compiler did. Needs no device."""
    from cldnnc.tools import describe, sources
    from cldnnrt import container

    if profile and not html:
        raise typer.BadParameter("it adds times to a page, so it needs --html FILE", param_hint="--profile")
    require_writable(html, FileKind.PAGE, [bundle, profile])
    opened = container.Container(bundle)
    if kernels:
        done(f"wrote {len(sources.write_kernels(opened.contents, kernels))} programs to {kernels}")
    if html:
        from cldnnc.tools.page import render_page

        flags.write_text(html, render_page(opened, bundle.name, profile))
        done(f"wrote {html}")
    if as_json:
        print(json.dumps(describe.describe(opened), indent=2))
    elif not (kernels or html):
        print(describe.as_text(describe.describe(opened)))


def verify(
    bundle: flags.BundleFile,
    against: Annotated[
        Path | None, Option(metavar="MODEL", help="Compare with this model, and name the first wrong layer.")
    ] = None,
    inputs: flags.InputFiles = None,
    device: flags.Device = None,
    const: flags.Constants = None,
    timeout: flags.ToolTimeout = None,
) -> None:
    """Run a bundle's self-test, or compare it with its model."""
    if inputs and not against:
        raise typer.BadParameter(
            "the self-test has its own inputs; add --against MODEL", param_hint="--input"
        )
    if const and not against:
        raise typer.BadParameter("it fixes an input of the model; add --against MODEL", param_hint="--const")
    if against is None:
        from cldnnrt import cli

        step = "building the kernels and testing"
        with reporting(step), cldnnrt.load(bundle, device, verify=False) as model:
            passed = cli.self_test(model)
    else:
        from cldnnc.tools.against import verify_against
        from cldnnc.tools.loading import read_inputs

        constants = flags.constants(const)
        with reporting("starting"):
            given = read_inputs(bundle, inputs)
            verdicts = list(verify_against(bundle, against, device, given, constants, timeout))
        passed = all(verdict.passed for verdict in verdicts)
        print(*verdicts, sep="\n", file=sys.stdout if passed else sys.stderr)
    if not passed:
        raise typer.Exit(1)


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="A bundle.")],
    new: Annotated[Path, Argument(metavar="NEW", help="Another.")],
    as_json: flags.Json = False,
    everything: Annotated[bool, Option("--all", help="Show every change, with the kernels' lines.")] = False,
    exit_code: Annotated[bool, Option("--exit-code", help="Exit with 1 if the bundles differ.")] = False,
) -> None:
    """Show what changed between two bundles."""
    from cldnnc.tools import diff as tool
    from cldnnrt import container

    changes = tool.diff(container.Container(old), container.Container(new), with_sources=everything)
    print(json.dumps(changes, indent=2) if as_json else tool.as_text(changes, shorten=not everything))
    if changes and exit_code:
        raise typer.Exit(1)
