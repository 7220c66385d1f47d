"""The registry of the dataclasses that a model file may contain, under tags and keys independent of their names."""

import dataclasses
from collections.abc import Callable
from importlib import import_module
from typing import Any

# The tags that each module of the package registers when it is imported.
TAGS_BY_MODULE = {
    "data.columns": ("Dtype", "Column"),
    "data.options": ("Dialect", "ReadOptions"),
    "data.seasonality": ("Cycle",),
    "distance.aggregation": ("Distance", "Mean", "Counts"),
    "distance.components": ("Term",),
    "distance.local_similarity": ("Curve", "Lookup", "Declared"),
    "distance.vector_metrics": ("Mahalanobis", "Haversine", "Tanimoto", "Cosine"),
    "forecasting.layout": ("SeriesLayout",),
    "forecasting.parameters": ("ErrorDistribution", "Forecast"),
    "forecasting.time_axis": ("TimeAxis",),
    "methods.auto.additive_model": ("Trend",),
    "methods.auto.damped_trend": ("Growth",),
    "methods.auto.edge_trend": ("EdgeTrend",),
    "methods.auto.ensemble_parameters": ("Recipe",),
    "methods.auto.interaction_effects": ("PairEffect",),
    "methods.auto.kriging": ("Kriging",),
    "methods.auto.lookup_tables": ("Bins", "Grids"),
    "methods.auto.main_effects": ("Effect",),
    "methods.auto.text_effects": ("WordEffect",),
    "methods.auto.vector_effects": ("VectorEffect",),
    "methods.base": ("HeldOut",),
    "methods.cbr.adaptation_rates": ("Amounts",),
    "methods.cbr.knowledge": ("Operator",),
    "methods.rbf.network": ("Layer",),
    "model.history": ("Change", "ExcludedOutliers", "History"),
    "model.model": ("Estimate", "GroupedHoldout"),
    "settings.model_settings": ("Settings",),
}


@dataclasses.dataclass(frozen=True)
class RecordSchema:
    """How the dataclass `record_class` is serialized: the `tag` that identifies it, and the key of each field."""

    tag: str
    record_class: Any
    keys_by_field: dict[str, str]


SCHEMAS_BY_TAG: dict[str, RecordSchema] = {}
SCHEMAS_BY_CLASS: dict[type, RecordSchema] = {}


def load_schema(tag: str) -> RecordSchema:
    """Return the schema of `tag`, after importing its module if necessary. Raise KeyError for an unknown tag."""
    if tag not in SCHEMAS_BY_TAG:
        for module_name, tags in TAGS_BY_MODULE.items():
            if tag in tags:
                import_module(f"ibl_cli.{module_name}")
    return SCHEMAS_BY_TAG[tag]


def stored[Class: type](tag: str, keys: str) -> Callable[[Class], Class]:
    """Return a class decorator that registers a dataclass for model files under `tag`.

    `keys` has one whitespace-separated entry for each field: `field_name:key`, or the name alone if it is also the
    key. Released files depend on the tag, the keys and the fields' defaults, so none of these may change.
    A new tag must also be listed in TAGS_BY_MODULE.
    """
    keys_by_field = {}
    for entry in keys.split():
        field_name, _, key = entry.partition(":")
        keys_by_field[field_name] = key or field_name

    def register_class(record_class: Any) -> Any:
        field_names = {field.name for field in dataclasses.fields(record_class)}
        if mismatched_names := keys_by_field.keys() ^ field_names:
            raise TypeError(f"keys of tag {tag!r} do not match the dataclass fields: {sorted(mismatched_names)}")
        schema = RecordSchema(tag, record_class, keys_by_field)
        SCHEMAS_BY_TAG[tag] = schema
        SCHEMAS_BY_CLASS[record_class] = schema
        return record_class

    return register_class
