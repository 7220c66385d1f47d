"""Find the tags and attributes of an XML document with NumPy.

An XML parser or a regular expression would call Python for each cell, which takes longer than calamine's reading.
"""

import numpy as np

from ibl_cli.array_types import BoolArray, IntArray

WHITESPACE = b" \t\r\n"
ABSENT = -1  # In place of an offset or a number.
MAX_NUMBER_LENGTH = 9  # Longer than any row number or style index.
CHUNK_BYTES = 1 << 18  # The masks of a chunk stay in the CPU cache.
DECIMAL_DIGITS = b"0123456789"
COLUMN_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"


class TagIndex:
    """The start and end tags of the document `xml`, numbered in order. Every "<" starts one."""

    def __init__(self, xml: bytes) -> None:
        self.xml = xml
        self._bytes = np.frombuffer(xml, np.uint8)
        self.tag_offsets = self._find_all(b"<")
        self._initials = self._bytes[1:].take(self.tag_offsets, mode="clip")

    def find_tags(self, name: bytes) -> IntArray:
        """Return the numbers of the start tags called `name`."""
        tags = np.flatnonzero(self._initials == name[0])
        tags = tags[self.flag_matches(self.tag_offsets[tags] + 2, name[1:])]
        return tags[self._flag_any_of(self.tag_offsets[tags] + 1 + len(name), WHITESPACE + b"/>")]

    def find_attribute(self, tags: IntArray, name: bytes) -> IntArray:
        """Return the offset of the value of the attribute `name` in each of `tags`, or ABSENT.

        No text may follow those tags, since it is not told apart from their attributes.
        """
        name_offsets = self._find_all(name + b"=")
        name_offsets = name_offsets[self._flag_any_of(name_offsets - 1, WHITESPACE)]
        value_offsets = np.full(len(self.tag_offsets), ABSENT)
        value_offsets[np.searchsorted(self.tag_offsets, name_offsets) - 1] = name_offsets + len(name + b'="')
        return value_offsets[tags]

    def flag_matches(self, offsets: IntArray, text: bytes) -> BoolArray:
        """Return a mask of the `offsets` at which `text` starts."""
        is_match = np.ones(len(offsets), bool)
        for index, byte in enumerate(text):
            is_match &= self._bytes[index:].take(offsets, mode="clip") == byte
        return is_match

    def parse_integers(self, offsets: IntArray, digits: bytes = DECIMAL_DIGITS) -> tuple[IntArray, IntArray]:
        """Return the integer at each of `offsets`, or ABSENT, and the offsets after them.

        `digits` are DECIMAL_DIGITS, or COLUMN_LETTERS in either case, which have no zero: A is 1, and AA is 27.
        """
        digit_values = np.array([digits.find(bytes([byte]).upper()) for byte in range(256)])
        first_value = int(digits == COLUMN_LETTERS)
        numbers = np.zeros(len(offsets), np.int64)
        end_offsets = offsets.copy()
        is_reading = offsets != ABSENT
        for _ in range(MAX_NUMBER_LENGTH):
            values = digit_values.take(self._bytes.take(end_offsets, mode="clip"))
            is_reading &= values != ABSENT
            if not is_reading.any():
                break
            numbers = np.where(is_reading, numbers * len(digits) + values + first_value, numbers)
            end_offsets += is_reading
        return np.where(end_offsets > offsets, numbers, ABSENT), end_offsets

    def get_text(self, tag: int) -> bytes:
        """Return the text between the tag `tag` and the next."""
        return self.xml[self.tag_offsets[tag] : self.tag_offsets[tag + 1]].partition(b">")[2]

    def _find_all(self, text: bytes) -> IntArray:
        """Return the offsets at which the short `text` starts."""
        offsets = [np.empty(0, np.intp)]
        start_count = len(self._bytes) - len(text) + 1
        for start in range(0, start_count, CHUNK_BYTES):
            stop = min(start + CHUNK_BYTES, start_count)
            is_match = self._bytes[start:stop] == text[0]
            for index in range(1, len(text)):
                is_match &= self._bytes[start + index : stop + index] == text[index]
            offsets.append(np.flatnonzero(is_match) + start)
        return np.concatenate(offsets)

    def _flag_any_of(self, offsets: IntArray, characters: bytes) -> BoolArray:
        is_listed = np.array([byte in characters for byte in range(256)])
        return is_listed.take(self._bytes.take(offsets, mode="clip"))
