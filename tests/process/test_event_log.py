import asyncio

from hypothesis import given
from hypothesis import strategies as st

from hostler.process import Closed, Exited, Gap, Output
from hostler.process.events import EventLog
from process.support import collect

sizes = st.lists(st.sampled_from([1, 300, 65536, 65536]), max_size=20)


@given(before=sizes, after=sizes, attach_at=st.integers(0, 41))
def test_each_event_is_delivered_or_counted_and_none_is_lost_once_attached(before, after, attach_at):
    async def run():
        log, reader = EventLog(lambda: None), None
        for index, size in enumerate([*before, None, *after]):
            if index == attach_at:
                reader = log.read(0)
            log.append(Output(log.next_seq, "stdout", bytes(size)) if size else Exited(log.next_seq, 0))
        log.append(Closed(log.next_seq))
        return await collect(reader or log.read(0))

    events = asyncio.run(run())
    seq = 0
    for event in events:
        seq += event.missed if isinstance(event, Gap) else 1
        assert event.seq == seq
        assert not isinstance(event, Gap) or event.seq <= attach_at
    assert Exited(len(before) + 1, 0) in events
    assert events[-1] == Closed(len(before) + len(after) + 2)
