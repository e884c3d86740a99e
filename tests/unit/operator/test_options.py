"""Loading of `[ids]` options, and their reference in docs/configuration.md."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.errors import InputError
from ryu_app import cli
from ryu_app.options import Options, format_config, load_options

CONFIGURATION_DOC = (Path(__file__).parents[3] / "docs/configuration.md").read_text()


def format_option_row(name):
    """Return the expected table row of the option `name`."""
    field, schema = Options.model_fields[name], Options.model_json_schema()["properties"][name]
    default = ", ".join(field.default) if isinstance(field.default, tuple) else field.default
    values = ", ".join(f"`{choice}`" for choice in schema.get("items", schema).get("enum", ()))
    if schema.get("type") in ("integer", "number"):
        lower_bound = schema["minimum"] if "minimum" in schema else f"over {schema['exclusiveMinimum']}"
        values = f"{lower_bound} to {schema.get('maximum') or schema['exclusiveMaximum'] - 1}"
    values = values or (
        "a list" if schema.get("type") == "array" else "a path" if "'path'" in str(schema) else "text"
    )
    default = "none" if default in (None, "") else f"`{default}`"
    return f"| `{name}` | {default} | {values} | {field.description} |"


def test_documented_options_match_options_model():
    assert set(re.findall(r"^\| `\w+` \|.*", CONFIGURATION_DOC, re.MULTILINE)) == set(
        map(format_option_row, Options.model_fields)
    )


def test_documented_example_config_loads(tmp_path):
    (tmp_path / "ids.conf").write_text(re.search(r"```ini\n(.*?)```", CONFIGURATION_DOC, re.DOTALL)[1])
    options = load_options([tmp_path / "ids.conf"])
    assert (options.mode, len(options.allow)) == ("alert", 3)


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ("pol_interval = 2", "did you mean poll_interval"),
        ("api_port = 70000", "api_port = 70000"),
        ("keep_days = nan", "keep_days = nan"),
        ("detectors = hybrid, forest", "detectors = forest"),
        ("state_dir = $HOME/ids", "not expanded"),
        ("notify_webhook = example.org/secret", "notify_webhook = ...: .*https://HOST"),
        ("notify_syslog = udp://127.0.0.1:port", "notify_syslog"),
        ("notify_command = logger 'a", "notify_command"),
        ("state_dir = ~nobody-at-all/ids", "no such home"),
    ],
)
def test_invalid_option_raises_error_that_names_it(tmp_path, line, expected_error):
    (tmp_path / "ids.conf").write_text(f"[ids]\n{line}\n")
    with pytest.raises(InputError, match=expected_error):
        load_options([tmp_path / "ids.conf"])


def load_text(directory, text):
    """Return the options of a configuration file with `text`."""
    (directory / "ids.conf").write_text(text, newline="")
    return load_options([directory / "ids.conf"])


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"[{section}]\nmode = alert\n"
            for section in ("DEFAULT", "default", "ryu-ids", "ryu_ids", "ryu_app.ids", " ids ", "idz", "x")
        ),
        "[ids]\nseed = 1\n[ryu-ids]\nmode = alert\n",
        "[DEFAULT]\nmode = alert\n[ids]\nseed = 1\n",
        "[ids] mode = alert\n",
        "mode = alert\n[ids]\n",
        "[ids]\nstate_dir = /tmp/state\n  mode = alert\n",
        "[ids]\nallow = 10.0.0.1\n\tmode: alert\n",
        "[ids]\n  mode = alert\n",
        "[other]\nverbose = true\n  mode = alert\n",
    ],
)
def test_misplaced_option_is_refused_by_name(tmp_path, text):
    with pytest.raises(InputError, match="mode"):
        load_text(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "[DEFAULT]\nmode = alert\n[ids]\nmode = alert\nallow = 10.0.0.1 10.0.0.2\n",
        "[ids]\nallow = 10.0.0.1\nmode = alert\nallow = 10.0.0.2\n",
        "[ids]\nallow = 10.0.0.1\n[other]\nmode = fast\nallow = all\n[IDS]\nMode: alert\nallow = 10.0.0.2",
        "[ids]\nmode = \"alert\"  # it's a trial\nallow = '10.0.0.1, 10.0.0.2' ; monitors\n",
        "\ufeff[ids]\r\nmode = alert\r\nallow =\r\n  10.0.0.1  # a\r\n  # 10.0.0.3\r\n  10.0.0.2\r\n",
        "[DEFAULT]\nmode = fast\n[ids]\nmode = alert\nallow = 10.0.0.1,10.0.0.2,\nmodel =\nstate_dir = ''\n",
    ],
)
def test_every_spelling_gives_the_same_options(tmp_path, text):
    assert load_text(tmp_path, text) == Options(mode="alert", allow="10.0.0.1 10.0.0.2")


def test_paths_are_read_as_oslo_config_reads_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    load_text(tmp_path, '[ids]\nstate_dir = "~/a #1"\nrecord_dir =\n')
    options = load_options(["~/ids.conf"])
    assert (options.state_dir, options.record_dir) == (tmp_path / "a #1", None)


@settings(derandomize=True)
@given(st.text("ab #;=:[]'", min_size=1).map(lambda text: f"/{text}x"))
def test_formatted_config_round_trips(tmp_path_factory, path):
    options = load_text(tmp_path_factory.mktemp("config"), format_config({"record_dir": path}))
    assert options.record_dir == Path(path)


def test_second_config_file_does_not_silently_replace_the_first(monkeypatch):
    monkeypatch.setattr("sys.argv", ["ryu-ids", "status", "--config-file", "a.conf", "--config-file=b.conf"])
    with pytest.raises(SystemExit, match="--config-file once"):
        cli.main()
