import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from fktke_flwr.method.probes import confidences_of, cosines_of, decoder, lengthened, shortened
from tests.clusters import directions, through_one_byte

# As wide as the default encoder, and like words the probes share a direction.
WIDTH = 384
PROBES = normalize(directions(2 * WIDTH, 0, WIDTH) + 0.3 * directions(1, 1, WIDTH))
CENTRES, DECODER = directions(10, 2, WIDTH), decoder(PROBES)


def received(centres):
    return cosines_of(through_one_byte(confidences_of(centres, PROBES))) @ DECODER


def test_centres_come_back_through_one_byte():
    assert (received(CENTRES) - CENTRES).norm(dim=1).max() < 0.05


@given(st.floats(-0.2, 0.5))
def test_a_constant_added_to_all_confidences_moves_no_centre(constant):
    said = confidences_of(CENTRES, PROBES)
    honest, inflated = (cosines_of(one) @ DECODER for one in (said, said + constant))
    torch.testing.assert_close(inflated, honest, atol=1e-4, rtol=0)


def test_rounding_does_not_grow_in_directions_that_the_probes_hardly_have():
    probes = normalize(PROBES * torch.tensor([1e-4] * 100 + [1] * (WIDTH - 100)))
    found = cosines_of(through_one_byte(confidences_of(CENTRES, probes))) @ decoder(probes)
    assert found[:, :100].abs().max() < 0.01
    assert (found - CENTRES)[:, 100:].norm(dim=1).max() < 0.05


@pytest.mark.parametrize("length", [10, 20, 50, 200])
def test_the_length_of_a_noisy_sum_travels(length):
    found = lengthened(received(shortened(length * CENTRES)))
    assert found.norm(dim=1).tolist() == pytest.approx([length] * len(CENTRES), rel=0.05)


@given(st.floats(0, 1000), st.integers(0, 100))
def test_a_shortened_sum_fits_the_confidences_and_can_be_lengthened_again(length, seed):
    sums = length * directions(3, seed, WIDTH)
    assert shortened(sums).norm(dim=1).max() < 1
    torch.testing.assert_close(lengthened(shortened(sums)), sums, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("length", [1, 1.01])
def test_a_length_that_was_rounded_up_is_a_large_class_in_the_same_direction(length):
    along = (lengthened(length * CENTRES) * CENTRES).sum(dim=1)
    assert along.isfinite().all()
    assert along.min() > 1000
