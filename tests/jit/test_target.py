"""The register width and the tile sizes follow the CPU's features."""

import numpy as np
import pytest

from ibl_cli.jit import target
from ibl_cli.jit.target import build_target, count_tile_lanes

X86 = "x86_64-unknown-linux-gnu"
AVX512_FEATURES = "+avx,+avx2,+avx512f"
AVX2_FEATURES = "+avx,+avx2,-avx512f"


@pytest.mark.parametrize(
    ("triple", "features", "expected_lane_count"),
    [(X86, AVX512_FEATURES, 64), (X86, AVX2_FEATURES, 16), (X86, "+sse2,-avx", 8), ("arm64-apple-darwin", "", 16)],
)
def test_tile_fills_half_the_registers(monkeypatch, triple, features, expected_lane_count):
    monkeypatch.setattr(target, "detect_host_target", lambda: build_target(triple, "cpu", features))
    assert count_tile_lanes(np.float32, row_count=4) == expected_lane_count


def test_narrower_width_disables_wider_instructions():
    host = build_target(X86, "cpu", AVX512_FEATURES, "256")
    assert (host.register_bits, host.cpu_features) == (256, f"{AVX512_FEATURES},-avx512f")


def test_wider_width_enables_no_instructions():
    host = build_target(X86, "cpu", AVX2_FEATURES, "512")
    assert (host.register_bits, host.cpu_features) == (512, AVX2_FEATURES)


def test_unknown_width_is_rejected():
    with pytest.raises(ValueError, match="IBL_SIMD_BITS must be one of 128, 256, 512, got 'avx2'"):
        build_target(X86, "cpu", AVX2_FEATURES, "avx2")
