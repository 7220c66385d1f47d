"""The names and defaults in a model file match format_snapshot.json.

A round trip passes even if a key changes for both the writer and the reader. This snapshot does not. It contains only
strings of the file format, so renaming a class or a field does not affect it. Existing entries must never change.
"""

import dataclasses
import json
import os
import re
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import ibl_cli
from ibl_cli.model.persistence.json_codec import encode_json
from ibl_cli.records import SCHEMAS_BY_TAG, TAGS_BY_MODULE, stored

SNAPSHOT = json.loads(Path(__file__).with_name("format_snapshot.json").read_text())
PACKAGE_DIRECTORY = Path(ibl_cli.__file__).parent
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "format_2"


def import_non_kernel_modules():
    """Register every record. Kernel modules define none, and importing numba is slow."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        if not re.search(r"^(import|from) numba\b", path.read_text(encoding="utf-8"), re.MULTILINE):
            module_parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
            import_module(".".join(module_parts).removesuffix(".__init__"))


def describe_record(registration):
    """Return the required keys, and the default of each optional key as JSON text, which distinguishes 0 from false."""
    required_keys = []
    defaults = {}
    for field in dataclasses.fields(registration.record_class):
        key = registration.keys_by_field[field.name]
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if default is dataclasses.MISSING:
            required_keys.append(key)
        else:
            defaults[key] = json.dumps(encode_json(default, None))
    return {"required": sorted(required_keys), "defaults": defaults}


def describe_package_records():
    """Describe each record by tag, except for those that tests register."""
    import_non_kernel_modules()
    return {
        tag: describe_record(registration)
        for tag, registration in SCHEMAS_BY_TAG.items()
        if registration.record_class.__module__.startswith("ibl_cli.")
    }


def describe_saved_archives(output_path):
    """Save each fixture with the current code, and collect the names in the resulting archives."""
    names = {"config_keys": set(), "members": set(), "instance_columns": set()}
    for fixture_path in FIXTURE_DIRECTORY.glob("*/model.ibl"):
        ibl_cli.load(fixture_path).save(output_path, force=True)
        with zipfile.ZipFile(output_path) as archive, archive.open("instances.parquet") as instances:
            names["config_keys"].update(json.loads(archive.read("config.json")))
            names["members"].update(re.sub(r"\d+", "N", name) for name in archive.namelist())
            names["instance_columns"].update(re.sub(r"^x\..*", "x.NAME", name) for name in pd.read_parquet(instances))
    return {section: sorted(values) for section, values in names.items()}


@pytest.fixture(scope="module")
def package_records():
    return describe_package_records()


@pytest.mark.slow
def test_record_tags_match_the_snapshot(package_records):
    assert package_records.keys() == SNAPSHOT["records"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("tag", SNAPSHOT["records"])
def test_record_keys_and_defaults_match_the_snapshot(package_records, tag):
    assert package_records[tag] == SNAPSHOT["records"][tag]


@pytest.mark.slow
def test_each_tag_is_listed_with_its_module(package_records):
    listed_modules = {tag: f"ibl_cli.{module_name}" for module_name, tags in TAGS_BY_MODULE.items() for tag in tags}
    assert listed_modules == {tag: SCHEMAS_BY_TAG[tag].record_class.__module__ for tag in package_records}


@pytest.mark.slow
def test_fixtures_open_when_all_imports_are_lazy():
    script = "import sys, ibl_cli\nfor path in sys.argv[1:]: ibl_cli.load(path)"
    command = [sys.executable, "-c", script, *FIXTURE_DIRECTORY.glob("*/model.ibl")]
    subprocess.run(command, env=os.environ | {"PYTHON_LAZY_IMPORTS": "all"}, check=True)


@pytest.mark.slow
def test_archive_names_match_the_snapshot(tmp_path):
    assert describe_saved_archives(tmp_path / "saved.ibl") == SNAPSHOT["archive"]


@pytest.mark.parametrize(("keys", "mismatched_name"), [("start", "stop"), ("start stop step", "step")])
def test_stored_rejects_keys_that_do_not_match_the_fields(keys, mismatched_name):
    record_class = dataclasses.make_dataclass("Interval", ["start", "stop"])
    with pytest.raises(TypeError, match=rf"tag 'Interval'.*\['{mismatched_name}'\]"):
        stored("Interval", keys)(record_class)
