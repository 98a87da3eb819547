import numpy as np
import pytest

from retrieval.kernels import DAY, NO_TIME, decayed_counts
from retrieval.model.catalogue import EventTypes, Histories, Ids
from retrieval.model.clock import end_of
from retrieval.model.plan import Forecast
from retrieval.signals.protocol import Arrivals
from retrieval.signals.repeats import Repeats
from retrieval.signals.trends import INGREDIENTS, Trends, momentum_forecast


@pytest.mark.parametrize("count", [500, 100_000])
@pytest.mark.parametrize("wild", [[], [10**14], [0, *range(2 * 10**12, 2 * 10**12 + 15)]])
def test_wild_times_do_not_move_the_end(count, wild):
    times = 10**12 + np.random.default_rng(0).integers(30 * DAY, size=count)
    assert end_of(np.append(times, wild).astype(int)) == times.max()


@pytest.mark.parametrize("times", [[5], [5, 5, 5], [1, 3, 5]])
def test_a_tiny_log_ends_at_its_last_event(times):
    assert end_of(np.array(times)) == 5


def test_counts_halve_and_the_future_is_unseen():
    counts = decayed_counts(np.array([0, 0, 1, 1]), np.array([80, 100, 90, 101]), 3, np.array([10, 20]), 100)
    assert counts == pytest.approx(np.array([[1.25, 0.5, 0], [1.5, 0.5**0.5, 0]]))


@pytest.mark.parametrize("count", [40, 5000])
def test_trends_that_took_events_one_by_one_are_those_counted_at_once(count):
    random = np.random.default_rng(0)
    items, times, fame = random.integers(count, size=9000), np.arange(9000), random.random(count).astype(np.float32)

    def counted(end):
        events = Histories.of(Ids.of("a"), np.zeros(end, int), items[:end], times[:end])
        return Trends.of(events, fame, np.zeros(count, int), Forecast(700.0, {}), end - 1)

    trends = counted(1000)
    for end in range(2000, 9001, 1000):
        new = slice(end - 1000, end)
        trends = trends.update(Arrivals(items[new], times[new], times[new], end - 1))
    assert trends.ingredients(np.arange(count)) == pytest.approx(counted(9000).ingredients(np.arange(count)), abs=1e-4)


def test_a_busy_user_counts_for_less_in_the_logs_trends():
    # One user has items 0 to 6, and another item 7. They count 1/8 and 1/2 before the mean is brought to 1.
    events = Histories.of(Ids.of("ab"), np.arange(8) // 7, np.arange(8), np.zeros(8))
    trends = Trends.of(events, np.ones(8), np.zeros(8, int), Forecast(1.0, {}, busy_power=1), now=0)
    assert trends.counts[6:, 1] == pytest.approx([8 / 11, 32 / 11])


def test_rebuy_rates_and_intervals():
    # Each user has item 0 on all ten days, item 1 on every third, and item 2 on the first alone, twice.
    basket = sorted([*((d, 0) for d in range(10)), *((d, 1) for d in range(0, 10, 3)), (0, 2), (0, 2)])
    days, items = np.tile(np.array(basket).T, 1000)
    histories = Histories.of(Ids.of(map(str, range(1000))), np.arange(len(days)) // len(basket), items, days * DAY)
    repeats = Repeats.of(histories, 3, DAY, timed=True)
    assert repeats.rhythms.rates == pytest.approx([1, 1 / 3, 0], abs=0.005)
    assert repeats.rhythms.intervals[:2] / DAY == pytest.approx([1, 3], rel=0.005)


def test_without_times_an_interval_is_counted_in_events():
    items = np.tile([0, 1, 0, 2, 0, 1], 1000)
    histories = Histories.of(Ids.of(map(str, range(1000))), np.arange(6000) // 6, items, np.full(6000, NO_TIME))
    assert Repeats.of(histories, 3, 10, timed=False).rhythms.intervals[:2] == pytest.approx([2, 4], rel=0.005)


def test_momentum_by_hand():
    # Item 0 has the first half of the events, and item 1 the second. The newest 15% of them span 15 ms.
    items = np.arange(101) // 51
    histories = Histories.of(Ids.of(map(str, range(101))), np.arange(101), items, np.arange(101))
    forecast = momentum_forecast(histories.times, end=100)
    trends = Trends.of(histories, np.array([51.0, 50.0]), np.array([0, 51]), forecast, now=100)
    early, late = (sum(2 ** (-age / 15) for age in ages) for ages in (range(50, 101), range(50)))
    values = trends.ingredients(np.arange(3)) @ [forecast.gains.get(name, 0) for name in INGREDIENTS]
    # The third row is an item that was added later.
    assert values[:2] - values[2] == pytest.approx(np.log([(1 + early) / 52, (1 + late) / 51]), abs=1e-5)


def test_the_last_event_with_an_item_decides_whether_it_is_rejected():
    known = EventTypes(("buy", "view", "return"), 1, 1)
    owners, items, types = np.array([[0, 0, 0], [0, 0, 2], [0, 1, 2], [0, 1, 0], [0, 2, 1], [1, 0, 0]]).T
    histories = Histories.of(Ids.of("ab"), owners, items, np.arange(6), types, known)
    assert histories.accepted().times.tolist() == [3, 4, 5]
    assert histories.popularity(3).tolist() == [1, 1, 0]
