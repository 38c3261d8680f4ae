"""The batches of one process share a bounded room in Redis."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tokenq.batch.ledger import Pending
from tokenq.batch.window import ROW_BYTES, Room, Window


def fill(window, size=1):
    start = max(window.rows, default=0) + 1
    request = b"x" * size
    return window.admit([Pending(n, n, None, request) for n in range(start, start + 400)])


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.sampled_from([1, 1, 3 * ROW_BYTES, 500 * ROW_BYTES]), min_size=1, max_size=12))
def test_batches_that_never_move_stay_within_the_room_and_each_has_a_row(sizes):
    room = Room(400, 12)
    for size in sizes:
        assert fill(Window(room), size)
        assert sum(len(window.rows) for window in room.windows) <= 400


def test_a_batch_gives_way_only_once_the_room_is_crowded():
    room = Room(400, 0)
    first, second = Window(room), Window(room)
    first.reset((n, (n, 1)) for n in range(300))
    assert first.excess() == []
    assert (len(fill(second)), second.excess()) == (100, [])
    assert first.excess() == list(range(299, 149, -1))


def test_rows_of_an_earlier_run_count_until_their_batch_has_left():
    room = Room(400, 0)
    earlier, new = Window(room, 300), Window(room)
    assert len(fill(new)) == 100
    earlier.close()
    assert len(fill(new)) == 200


def test_long_requests_count_as_several_rows():
    assert len(fill(Window(Room(400, 0)), 10 * ROW_BYTES)) == 30
