"""TypedCache computes each value once for each type and key."""

from ibl_cli.typed_cache import TypedCache


def test_cached_value_is_not_recomputed():
    cache = TypedCache()
    cache.get_or_compute(int, lambda: 1)
    assert cache.get_or_compute(int, lambda: 2) == 1


def test_type_and_key_identify_entry():
    cache = TypedCache()
    cache.get_or_compute(int, lambda: 1, key="a")
    assert cache.get_or_compute(int, lambda: 2, key="b") == 2
    assert cache.get_or_compute(str, lambda: "text", key="a") == "text"


def test_first_stored_value_wins():
    cache = TypedCache()

    def compute_after_other_caller():
        cache.get_or_compute(int, lambda: 1)
        return 2

    assert cache.get_or_compute(int, compute_after_other_caller) == 1
