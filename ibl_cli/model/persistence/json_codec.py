"""Convert a model's values to and from JSON. A file can instantiate only the dataclasses that are `@stored`.

A value that JSON cannot represent becomes an object whose key "$" holds one of these tags:

    "float"     NaN or an infinity, as the string `value`
    "array"     A small array, with its dtype in `type` and its elements in `values`
    "file"      A large or empty array, which is the archive member `name`
    "texts"     The corpus of the text column `name`
    "vectors"   The vector store whose members are in the directory `name`
    "dict"      A dict that itself has the key "$", as the pairs `items`
    any other   A record: the dataclass registered under that tag, without the fields that are at their defaults
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ibl_cli.data.corpus import Corpus
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.records import SCHEMAS_BY_CLASS, load_schema
from ibl_cli.settings.structured_values import StructuredValue

type ExternalValue = np.ndarray | Corpus | VectorStore

TAG_KEY = "$"
MAX_INLINE_ARRAY_SIZE = 64  # An array with more elements is stored as a member of its own.


def encode_json(value: Any, store_external: Callable[[ExternalValue], str]) -> Any:
    """Return `value` as JSON-serializable data.

    `store_external` is called for each corpus, vector store and array that is not inlined, and returns its name.
    """
    if isinstance(value, StructuredValue):
        return value.text  # The record that contains it parses the text when it is loaded.
    if dataclasses.is_dataclass(value):
        tag = SCHEMAS_BY_CLASS[type(value)].tag
        return {TAG_KEY: tag} | encode_json(_get_nondefault_fields(value), store_external)
    if isinstance(value, Corpus):
        return {TAG_KEY: "texts", "name": store_external(value)}
    if isinstance(value, VectorStore):
        return {TAG_KEY: "vectors", "name": store_external(value)}
    if isinstance(value, np.ndarray):
        if 0 < value.size <= MAX_INLINE_ARRAY_SIZE:
            return {TAG_KEY: "array", "type": value.dtype.name, "values": encode_json(value.tolist(), store_external)}
        return {TAG_KEY: "file", "name": store_external(value)}
    if isinstance(value, dict):
        members = {key: encode_json(member, store_external) for key, member in value.items()}
        return {TAG_KEY: "dict", "items": list(members.items())} if TAG_KEY in members else members
    if isinstance(value, list | tuple):
        return [encode_json(element, store_external) for element in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {TAG_KEY: "float", "value": str(value)}
    return value


def _get_nondefault_fields(record: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `record` that differ from their defaults, under their keys in the file."""
    keys_by_field = SCHEMAS_BY_CLASS[type(record)].keys_by_field
    values_by_key = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, np.ndarray) or value != field.default:
            values_by_key[keys_by_field[field.name]] = value
    return values_by_key


def decode_json(value: Any, load_external: Callable[[str], ExternalValue]) -> Any:
    """Invert `encode_json`. `load_external` returns the array, corpus or vector store with a given name."""
    if isinstance(value, list):
        # Strings skip the call, since a column may have very many levels.
        return [element if isinstance(element, str) else decode_json(element, load_external) for element in value]
    if not isinstance(value, dict):
        return value
    members = {key: decode_json(member, load_external) for key, member in value.items()}
    match members.pop(TAG_KEY, None):
        case None:
            return members
        case "dict":
            return dict(members["items"])
        case "float":
            return float(members["value"])
        case "file" | "texts" | "vectors":
            return load_external(members["name"])
        case "array":
            return np.array(members["values"], members["type"])
        case tag:
            return _build_record(tag, members)


def _build_record(tag: str, values_by_key: dict[str, Any]) -> Any:
    """Instantiate the dataclass that is registered under `tag`. A list in `values_by_key` becomes a tuple."""
    schema = load_schema(tag)
    fields_by_key = {key: field_name for field_name, key in schema.keys_by_field.items()}
    arguments = {
        fields_by_key[key]: tuple(value) if isinstance(value, list) else value for key, value in values_by_key.items()
    }
    return schema.record_class(**arguments)
