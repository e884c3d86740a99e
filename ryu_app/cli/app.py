"""The tree of commands."""

import typer

from ryu_app.cli import (
    analyze,
    compare,
    controller_commands,
    evaluate_hybrid,
    evaluate_iforest,
    evaluate_netsight,
    hosts,
    lab,
    models,
)

app = typer.Typer(
    help="Adaptive intrusion detection and prevention for the Ryu SDN controller.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (analyze, lab, compare, controller_commands, hosts, models):
    app.add_typer(module.app)

evaluate = typer.Typer(help="Run a paper's experiment on a data set's own columns.", no_args_is_help=True)
for module in (evaluate_hybrid, evaluate_iforest, evaluate_netsight):
    evaluate.add_typer(module.app)
app.add_typer(evaluate, name="evaluate")
