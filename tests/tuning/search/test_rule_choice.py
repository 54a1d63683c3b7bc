"""The choice of a rule, from made-up times."""

import math

import numpy as np
import pytest

from coopbench.results.regions import Place, Region, rounded_up
from coopbench.tuning.search.loss_model import Configuration
from coopbench.tuning.search.rule_choice import RuleChooser

PLACES = [
    Place(1 << width, 1 << rows, alignment) for width in range(5, 13) for rows in (0, 3, 6, 9) for alignment in (1, 2)
]
HULL = Region.around(PLACES, 4)
NO_LIMITS = 1 << 30, 1


def rule_for(*ratios_of, most=16, limits=None, places=PLACES, hulls=(HULL,), configurations=None):
    """Gives a function from a call to the number of its configuration, and the rule."""
    ratios = np.array([[ratio_of(*place) for place in places] for ratio_of in ratios_of])
    configurations = configurations or [
        Configuration({"name": str(number)}, 1024, 4, 256, *each)
        for number, each in enumerate(limits or [NO_LIMITS] * len(ratios))
    ]
    rule = RuleChooser(hulls, 4, most, places).rule(configurations, ratios)

    def choice(*place):
        found = [number for region, number in rule if region.holds(Place(*place))]
        assert len(found) <= 1
        return found[0] if found else None

    return choice, rule


def test_one_configuration_does_if_it_is_near_the_best_everywhere():
    _, rule = rule_for(lambda *_: 0.8, lambda width, *_: 0.799 if width < 200 else 0.9)
    assert rule == [(HULL, 0)]


def test_a_rule_switches_by_width_rows_and_alignment():
    choice, rule = rule_for(
        lambda width, rows, alignment: 0.8 if width <= 256 else 0.95,
        lambda width, rows, alignment: 0.8 if width > 256 and rows <= 8 else 0.95,
        lambda width, rows, alignment: 0.7 if width > 256 and rows > 8 and alignment == 2 else 0.99,
    )
    assert [choice(100, 64, 1), choice(2000, 2, 2), choice(2000, 512, 2)] == [0, 1, 2]
    assert choice(2000, 512, 1) in (0, 1)
    assert len(rule) <= 8 and choice(5000, 1, 1) is choice(100, 1024, 1) is None


def test_no_sample_gets_what_was_slower_there_or_failed_there():
    choice, _ = rule_for(lambda *place: {(512, 8, 1): 1.05, (64, 64, 2): math.inf}.get(place, 0.5))
    assert choice(512, 8, 1) is choice(64, 64, 2) is None
    assert choice(4096, 512, 1) == 0


def test_a_configuration_serves_no_width_beyond_its_limit_and_none_far_from_its_timings():
    choice, _ = rule_for(lambda width, *_: 0.8 if 256 <= width <= 1024 else math.nan, limits=[(1536, 2)])
    assert [choice(width, 8, 2) for width in (32, 500, 1536, 1537)] == [None, 0, 0, None]
    assert choice(500, 8, 1) is None


@pytest.mark.parametrize("most", [1, 3])
def test_a_rule_has_no_more_configurations_than_it_may(most):
    own_widths = [lambda width, *_, best=1 << power: 0.5 if width == best else 0.95 for power in range(5, 13)]
    _, rule = rule_for(*own_widths, most=most)
    assert len({number for _, number in rule}) == most


def test_shapes_far_from_every_sample_stay_as_they_were():
    diagonal = [Place(1 << power, 1 << (16 - power), 1) for power in range(4, 15)]
    choice, _ = rule_for(lambda *_: 0.5, places=diagonal, hulls=[Region.around(diagonal, 4)])
    assert [choice(300, 256, 1), choice(16, 4, 1), choice(16_384, 4096, 1)] == [0, None, None]


def test_listed_calls_get_only_what_gains_enough_and_share_it_where_they_can():
    places = [Place(1000, 4, 4), Place(1000, 8, 4), Place(1000, 4096, 4), Place(77, 4, 1)]
    by_rows = {4: (0.9, 0.899), 8: (0.9, 0.95), 4096: (0.99, 0.99)}
    ratios = [lambda width, rows, _, at=at: by_rows[rows][at] if width == 1000 else math.nan for at in (0, 1)]
    _, rule = rule_for(*ratios, places=places, hulls=())
    assert rule == [((961, 1024, 3, 8, 4, 4), 0)]


def test_a_loss_at_other_widths_does_not_hide_a_gain_that_was_measured():
    """A sort whose tile holds 2,048 items is slow on much shorter rows."""
    places = [Place(width, 512, 1) for width in (320, 640, 1152, 2048)]
    ratios = {320: 2.5, 640: 1.9, 1152: 1.3, 2048: 0.7}
    choice, _ = rule_for(lambda width, *_: ratios[width], places=places, hulls=[Region.around(places, 4)])
    assert [choice(width, 512, 1) for width in (640, 1152, 2048)] == [None, None, 0]


def test_a_rule_switches_where_a_row_outgrows_its_warps_though_no_sample_lies_there():
    """Each takes as long as the items that its warps hold, and what ran before as long as the next power of two."""
    widths = np.random.default_rng(0).integers(600, 8193, 60)
    places = [Place(rounded_up(int(width), 4), 512, 1) for width in widths]
    elastic = [Configuration({"items": items}, 512 * items, items, 32, 512 * items, 1) for items in (20, 28)]

    def held(items, width):
        return 32 * items * 2 ** math.ceil(math.log2(math.ceil(width / 32 / items)))

    ratios = [lambda width, *_, items=items: held(items, width) / held(1, width) for items in (20, 28)]
    choice, _ = rule_for(*ratios, places=places, hulls=[Region.around(places, 4)], configurations=elastic)
    widths = 2304, 2560, 2816, 3584, 3840, 4096, 4608, 5120, 5632, 7168, 8192
    assert [choice(width, 512, 1) for width in widths] == [0, 0, 1, 1, None, None, 0, 0, 1, 1, None]


def test_a_shape_that_is_expected_to_get_slower_is_not_served_to_save_a_region():
    """What ran before is a little faster on many aligned rows that fill its tile. No sample is 2,048 wide."""
    widths = 32, 48, 96, 128, 160, 448, 512, 640, 1792, 2304, 3584, 4096, 5120, 14_336, 16_384, 20_480, 32_768
    places = [
        Place(width, 1 << rows, alignment) for width in widths for rows in range(0, 15, 2) for alignment in (1, 8)
    ]

    def ratio(width, rows, alignment):
        return 1.03 if width.bit_count() == 1 and alignment == 8 and rows >= 1024 else 0.8

    choice, _ = rule_for(ratio, places=places, hulls=[Region.around(places, 4)])
    assert [choice(width, 4096, 8) for width in (1792, 2048, 2304)] == [0, None, 0]
