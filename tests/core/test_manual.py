"""The manual names every hook, setting, command and view, and its examples work."""

import re
from pathlib import Path

import pytest
import typer

from ocupipe import Plugin
from ocupipe.cli import build_app
from ocupipe.config import Bounds, Config, Folder, Limits, OutputEntry, Receiver, load_config
from ocupipe.config.grading import GradingSettings
from ocupipe.config.naming import Sidecar
from ocupipe.plugin import hookspecs
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.registry import Registry
from ocupipe.testing import check_pipeline, check_plugin
from support.clinic import json_lines, ocupipe
from support.images import encoded, retina

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
INNER_MEMBERS = {"measure", "measure_recording", "all_measurers", "structure"}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def absent(names, text):
    return [name for name in names if not re.search(rf"`[^`\n]*(?<![\w-]){re.escape(name)}(?![\w-])[^`\n]*`", text)]


def family_of(column):
    """The manual gives one name for all the flashes, and one for all the kinds of vessel, zones and formulas."""
    if column.startswith("flash_"):
        return re.sub(r"\d+", "1", column, count=1)
    if "_count_zone_" in column:
        return "artery_count_zone_b"
    if column.startswith(("artery_", "vein_", "vessel_", "crae", "crve", "mean_width")) or re.search(
        "_zone_|_hub", column
    ):
        return re.sub(r"^(artery|vein|vessel)_|_zone_[bc]|_hubbard|_px$", "", column)
    return column


def test_every_setting_is_documented():
    names = [name for model in (Config, Folder, Limits, Bounds) for name in model.model_fields]
    names += [rule.key for rule in Registry().quantity_catalogue.rules]
    assert absent(names, page("configuration")) == []
    for model, name in ((Sidecar, "files"), (GradingSettings, "configuration")):
        assert absent(model.model_fields, page(name)) == []
    assert absent([*Receiver.model_fields, *OutputEntry.model_fields], page("integration")) == []


def test_every_command_and_option_is_documented_in_its_place():
    rows = {match[1]: match[0] for match in re.finditer(r"^\| `ocupipe (\w+).*", page("commands"), re.MULTILINE)}
    commands = typer.main.get_command(build_app()).commands
    assert rows.keys() == commands.keys()
    shared = page("commands").partition("## Shared options")[2].partition("\n## ")[0]
    for name, command in commands.items():
        options = [option for parameter in command.params for option in parameter.opts if option.startswith("--")]
        assert absent(options, rows[name] + shared) == [], name


def test_every_built_in_plugin_and_parameter_is_documented():
    plugins = [plugin for plugin in Registry() if plugin.__module__.startswith("ocupipe_plugins")]
    text = "".join(map(page, ("pipelines", "integration", "vessels", "infrared", "outputs", "onnx")))
    assert absent([name for p in plugins for name in (p.name, *p.model_fields)], text) == []


def test_every_hook_has_an_example_and_every_kind_its_contract():
    examples = "".join(blocks(page("plugins"), "python"))
    hooks = [name for name in vars(hookspecs) if name.startswith("ocupipe_")]
    assert [hook for hook in hooks if f"def {hook}(" not in examples] == []
    kinds = Registry().kinds
    members = [name for kind in kinds.values() for name in vars(kind.protocol) if not name.startswith("_")]
    members = [name for name in members if not hasattr(Plugin, name) and name not in INNER_MEMBERS]
    assert absent([*kinds, *members], page("plugins")) == []


def test_the_plugin_guides_examples_work(tmp_path):
    (tmp_path / "my-plugins").mkdir()
    sources = {
        block.split()[1]: block for block in blocks(page("plugins"), "python") if block.startswith("# my-plugins/")
    }
    for name, source in sources.items():
        (tmp_path / name).write_text(source, "utf-8")
    (tmp_path / "config.yaml").write_text(blocks(page("plugins"), "yaml")[0], "utf-8")
    (tmp_path / "eye.png").write_bytes(encoded(retina(), "PNG"))
    registry = PipelineCatalogue(load_config(tmp_path / "config.yaml")).registry
    assert registry.problems == []
    check_plugin(registry.find("smoothing", "median-3")())
    check_plugin(registry.find("gate", "glare")())
    check_plugin(registry.find("measurer", "disc-area")())
    check_pipeline("redness", tmp_path / "config.yaml")
    for name, measurement in (("my-cup", "vcdr"), ("redness", "disc_redness")):
        (record,) = json_lines(ocupipe("run", "eye.png", "--pipeline", name, "--json", cwd=tmp_path))
        assert 0 < record["measurements"][measurement] < 1


def test_the_guides_command_is_added(screening, capsys):
    (source,) = (block for block in blocks(page("plugins"), "python") if "def ocupipe_commands" in block)
    app, namespace = build_app(), {}
    exec(source, namespace)
    namespace["ocupipe_commands"](app)
    app(["patients", "--config", str(screening.root / "config.yaml")], standalone_mode=False)
    assert "0819" in capsys.readouterr().out


def test_every_view_table_and_result_column_is_documented_and_the_examples_run(records, screening, monkeypatch):
    named = records.query("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%'")
    columns = [row["name"] for row in records.query("PRAGMA table_info(results)")]
    assert absent([row["name"] for row in named], page("database") + page("reports") + page("patients")) == []
    text = page("database") + page("pipelines") + page("infrared") + page("vessels")
    undocumented = absent([each for each in columns if not re.match(r"rim_\d|.*_mm(_estimate)?$", each)], text)
    assert absent(set(map(family_of, undocumented)), text) == []
    for sql in blocks(page("database"), "sql"):
        assert list(records.query(sql)), sql
    monkeypatch.chdir(screening.root)
    exec("\n".join(blocks(page("python"), "python")), {})


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere_and_config_examples_are_valid(file, tmp_path):
    text = file.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = file.parent / target if target else file
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for example in blocks(text, "yaml") if file.stem != "plugins" else ():
        (tmp_path / "config.yaml").write_text(example, "utf-8")
        assert PipelineCatalogue(load_config(tmp_path / "config.yaml")).problems == []


def test_the_index_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((\S+\.md)\)", page("index"), re.MULTILINE)
    assert sorted(Path(target).name for target in ["index.md", *listed]) == sorted(file.name for file in PAGES)
