"""However a server's events arrive, each is given out once and in order, or its loss is told."""

from hypothesis import given
from hypothesis import strategies as st

from hostler.execution import wire
from hostler.execution.remote import backlog
from hostler.execution.remote.ordering import Missed, Ordering


@given(st.data(), st.integers(0, 8), st.integers(0, 8))
def test_notifications_in_any_order_and_a_poll_make_one_history(data, before, after):
    count = before + after + 2
    history = [wire.ProcessOutput("p", seq, "stdout", wire.pack(b"%d" % seq)) for seq in range(1, count + 1)]
    history[before], history[-1] = wire.ProcessExited("p", before + 1, 7), wire.ProcessClosed("p", count)
    heard = data.draw(st.lists(st.sampled_from(history)))
    now, oldest = data.draw(st.integers(0, count)), data.draw(st.integers(1, count))
    kept = [event for event in history[oldest - 1 : now] if isinstance(event, wire.ProcessOutput)]
    chunks = [wire.Chunk(event.seq, event.stream, event.chunk) for event in kept]
    polled = wire.Polled(chunks, now + 1, now > before, 7 if now > before else None, now == count, None, False)

    ordering = Ordering()
    given_out = [event for each in heard for event in ordering.add(each)]
    given_out += ordering.add_polled("p", polled)
    given_out += [event for each in data.draw(st.permutations(history[now:])) for event in ordering.add(each)]

    outputs = [event for event in history if isinstance(event, wire.ProcessOutput)]
    arrived = [event for event in outputs if event in heard or event in kept or event.seq > now]
    assert [event for event in given_out if isinstance(event, wire.ProcessOutput)] == arrived
    assert any(isinstance(event, Missed) for event in given_out) == (arrived != outputs)
    assert [event.exit_code for event in given_out if isinstance(event, wire.ProcessExited)] == [7]
    assert given_out[-1] == history[-1]


@given(st.lists(st.none() | st.integers(0, backlog.MEMORY_BYTES)))
def test_a_backlog_is_a_queue_in_memory_and_on_disk(steps):
    queue, expected = backlog.Backlog(lambda: None), []
    for number, size in enumerate([*steps, *[None] * len(steps)]):
        if size is not None:
            assert queue.put(number, size)
            expected.append(number)
        elif expected:
            assert queue.take() == expected.pop(0)
        assert bool(queue) == bool(expected)
