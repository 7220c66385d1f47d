"""What the names and the statistics of the fields say about their role in identifying an entity.

Some questions cannot be settled by counting. A table with many pairs that share a surname and an address may hold
relatives, or duplicates with a noisy column. Only the meaning of the column in which they differ tells which.
"""

import re

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.matching.candidates import expand_counts
from ibl_cli.matching.records import Records

# Columns in which relatives differ, and columns that name the entity.
INDIVIDUAL_PATTERN = re.compile(
    r"(?i)(.*[\W_])?((first|given|fore|f|vor)[\W_]?name|pr[eé]nom|dob|born|date[\W_]?of[\W_]?birth|birth[\W_]?(date|day))|first"
)
ENTITY_NAME_PATTERN = re.compile(r"(?i)((full|company|business|product|customer)[\W_]?)?(name|title)")

# A key is a field of short values that rarely repeat, such as a surname or a phone number.
MAX_KEY_LENGTH = 25
MIN_KEY_INFORMATION = 4.0  # In nats.
# A text identifies things if it has this many nats, or this fraction of those of a unique value.
MIN_IDENTIFIER_INFORMATION = 5.5
MIN_IDENTIFIER_UNIQUENESS = 0.72
MIN_CODE_LENGTH = 7  # An integer of this many digits is a phone number, an account or a date.
MIN_IDENTIFIER_FRACTION = 0.4  # Of the information of a table of named things, texts and codes have at least this.

OVERLAP_SAMPLE_SIZE = 200  # The records in which fields are tested for shared words.
MIN_OVERLAP = 0.3


def flag_individual_fields(records: Records) -> BoolArray:
    """Return a mask of the fields that are named as a given name or a date of birth is."""
    return np.array([bool(INDIVIDUAL_PATTERN.fullmatch(field.name)) for field in records.fields])


def flag_name_fields(records: Records) -> BoolArray:
    """Return a mask of the fields that are named as the name or the title of an entity is."""
    return np.array([bool(ENTITY_NAME_PATTERN.fullmatch(field.name)) for field in records.fields])


def flag_informative_fields(records: Records, min_ratio: float) -> BoolArray:
    """Return a mask of the fields that have at least `min_ratio` of the information of the most informative one."""
    return records.field_information >= min_ratio * records.field_information.max()


def flag_key_fields(records: Records) -> BoolArray:
    """Return a mask of the fields that are keys. Measurements, which have fractions, are not."""
    values = records.values
    is_short = records.average_by_field(np.diff(values.character_offsets)) < MAX_KEY_LENGTH
    has_fractions = records.average_by_field(values.numbers % 1 > 0) > 0
    return (
        is_short
        & ~has_fractions
        & (records.field_information > min(MIN_KEY_INFORMATION, MIN_IDENTIFIER_UNIQUENESS * np.log(len(records))))
    )


def has_identifiers(records: Records) -> bool:
    """Return whether `records` identify things by names or codes, and are not rows of measurements and categories."""
    values = records.values
    is_text = np.array([field.numbers is None for field in records.fields])
    is_long_integer = (np.diff(values.character_offsets) >= MIN_CODE_LENGTH) & (values.numbers % 1 == 0)
    is_code = records.average_by_field(is_long_integer) > 1 / 2
    information = records.field_information
    min_information = min(MIN_IDENTIFIER_INFORMATION, MIN_IDENTIFIER_UNIQUENESS * np.log(len(records)))
    has_distinctive_text = (is_text & (information > min_information)).any()
    return has_distinctive_text and information[is_text | is_code].sum() >= MIN_IDENTIFIER_FRACTION * information.sum()


def measure_field_overlaps(records: Records) -> FloatArray:
    """Return the (p, p) fractions of one field's words that the other repeats, as a full name does a surname.

    The matrix is symmetric, with 1 on the diagonal and 0 for a fraction below MIN_OVERLAP.
    """
    vectors = records.values.vectors
    cells = records.cells[:: len(records) // OVERLAP_SAMPLE_SIZE + 1]
    field_count = cells.shape[1]
    record_indices, field_indices = np.nonzero(cells >= 0)
    values = cells[record_indices, field_indices]
    cell_indices, positions = expand_counts(np.diff(vectors.offsets)[values])
    entries = vectors.offsets[values][cell_indices] + positions
    # A row for each feature of each record, with its squared weight in each field.
    keys, rows = np.unique(record_indices[cell_indices] << 32 | vectors.features[entries], return_inverse=True)
    squares = np.zeros((len(keys), field_count), np.float32)
    np.add.at(squares, (rows, field_indices[cell_indices]), vectors.weights[entries] ** 2)
    is_present = (cells >= 0).astype(np.float32)
    overlaps = squares.T @ (squares > 0).astype(np.float32) / (is_present.T @ is_present + 1)
    overlaps = np.maximum(overlaps, overlaps.T).astype(float)
    np.fill_diagonal(overlaps, 1)
    return np.where(overlaps >= MIN_OVERLAP, overlaps, 0)
