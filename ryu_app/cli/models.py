"""`ryu-ids models`: the versions of a running controller's detectors."""

from typing import Annotated

import typer

from detectors.errors import InputError
from ryu_app.cli.client import StateDir, connect_to_controller
from ryu_app.cli.common import ConfigFile, Json, format_time, print_json, print_table

app = typer.Typer()


@app.command("models")
def manage_models(
    action: Annotated[str, typer.Argument(metavar="[list|rollback|undo]", show_default=False)] = "list",
    version: Annotated[
        int | None,
        typer.Argument(
            min=0,
            help="For rollback, the version to go back to (0 is the model as trained); for undo, the update.",
        ),
    ] = None,
    detector: Annotated[str | None, typer.Option(help="Only this detector.")] = None,
    state_dir: StateDir = None,
    config_file: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """List the detectors' kept versions, roll back to one, or undo an update."""
    if action == "rollback":
        client = connect_to_controller(state_dir, config_file)
        response = client.post_json("/api/models/rollback", version=version, detector=detector)
    elif action == "undo" and version is not None:
        response = connect_to_controller(state_dir, config_file).post_json(
            "/api/models/undo", version=version
        )
    elif action == "list" and version is None:
        response = connect_to_controller(state_dir, config_file).get_json("/api/models")
    else:
        raise InputError(
            "use `ryu-ids models`, `ryu-ids models rollback [VERSION]` or `ryu-ids models undo VERSION`"
        )
    versions = [row for row in response["models"] if detector in (None, row["detector"])]
    if not versions and detector:
        raise InputError(f"no running detector is named {detector!r}")
    if as_json:
        print_json({"models": versions})
        return
    rows = (
        (
            row["version"],
            row["detector"],
            "yes" if row["current"] else "",
            format_time(row["at"]),
            row["reason"],
        )
        for row in versions
    )
    print(f"Model: {versions[0]['model']}")
    print_table("Models", ["version", "detector", "in service", "made", "why"], rows)
