import random
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostler.channel.noise import Broken
from hostler.channel.records import FRAME_BYTES, GAP_LIMIT, MESSAGE_LIMIT, PIECE_BYTES, WINDOW, Finished, Records
from hostler.model.errors import Disconnected, TooLarge

PING, CLOSE = b"\3", b"\4"


def start(length, data=b""):
    return b"\0" + length.to_bytes(4) + data


def more(data):
    return b"\1" + data


def ack(count):
    return b"\2" + count.to_bytes(8)


@pytest.fixture(scope="session")
def script(shake_hands):
    """Gives a receiver, and a frame for each plaintext from a peer that holds the right key."""

    def seal(*plaintexts):
        theirs, ours = shake_hands()
        sealed = [theirs.sending.encrypt(number.to_bytes(12), text, None) for number, text in enumerate(plaintexts)]
        return Records(ours), [struct.pack("!QH", number, len(text)) + text for number, text in enumerate(sealed)]

    return seal


def feed(receiver, frames):
    for frame in frames:
        receiver.feed(frame)


@pytest.mark.parametrize("size", [0, 1, PIECE_BYTES, PIECE_BYTES + 1, FRAME_BYTES, WINDOW, WINDOW + 1, MESSAGE_LIMIT])
def test_a_message_is_split_and_rebuilt_exactly(shake_hands, size):
    sender, receiver = map(Records, shake_hands())
    message = (random.Random(size).randbytes(1009) * (size // 1009 + 1))[:size]
    sender.put(message)
    while sender.sending:
        frames = list(sender.frames())
        assert max(map(len, frames)) <= FRAME_BYTES
        feed(receiver, frames)
        if receiver.owes_ack:
            sender.feed(receiver.ack())
    assert list(receiver.unread) == [message]


def test_a_frame_may_hold_several_records(script):
    receiver, frames = script(start(2, b"a"), PING, more(b"b"), start(0))
    receiver.feed(b"".join(frames))
    assert (list(receiver.unread), receiver.pinged) == ([b"ab", b""], True)


@pytest.mark.limit("channel.records:MESSAGE_LIMIT")
def test_a_message_over_the_limit_is_refused_from_its_header(script):
    receiver, frames = script(start(MESSAGE_LIMIT + 1))
    with pytest.raises(TooLarge):
        receiver.put(bytes(MESSAGE_LIMIT + 1))
    with pytest.raises(Broken, match="larger than 64 MiB"):
        feed(receiver, frames)


def test_a_declared_length_costs_no_memory(script):
    receiver, frames = script(start(MESSAGE_LIMIT, b"a"), *[more(b"bc")] * 5000, *[PING] * 5000)
    tracemalloc.start()
    try:
        feed(receiver, frames)
        assert tracemalloc.get_traced_memory()[1] < 50_000
    finally:
        tracemalloc.stop()


def test_a_record_with_any_byte_changed_or_cut_off_is_rejected(script):
    receiver, (frame,) = script(start(2, b"hi"))
    for at in range(len(frame)):
        for bad in (frame[:at] or b"\0", frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]):
            with pytest.raises(Broken):
                receiver.feed(bad)
    assert not receiver.unread


def test_a_record_sent_back_to_its_sender_is_rejected(shake_hands):
    sender = Records(shake_hands()[0])
    with pytest.raises(Broken):
        sender.feed(sender.close())


def test_a_duplicate_never_replaces_a_held_record(shake_hands):
    theirs, ours = shake_hands()
    receiver = Records(ours)
    for number, text in [(1, b"first"), (1, b"other"), (0, b"zero!"), (0, b"again")]:
        ciphertext = theirs.sending.encrypt(number.to_bytes(12), start(5, text), None)
        receiver.feed(struct.pack("!QH", number, len(ciphertext)) + ciphertext)
    assert list(receiver.unread) == [b"zero!", b"first"]


def test_a_gap_past_the_limit_ends_the_stream(script):
    receiver, frames = script(*[start(1, b"x")] * (GAP_LIMIT + 2))
    feed(receiver, frames[1:-1])
    with pytest.raises(Broken, match="lost"):
        receiver.feed(frames[-1])
    assert not receiver.unread


def test_stale_and_malformed_pieces_leave_a_message_whole(script):
    receiver, (old, first, second, third) = script(start(1, b"0"), start(3, b"a"), more(b"b"), more(b"c"))
    feed(receiver, [old, first, old, b"junk", second[:-1], first, second + b"junk" * 9, third])
    assert list(receiver.unread) == [b"0", b"abc"]


def test_a_changed_piece_ends_the_stream_with_the_next(script):
    receiver, (first, second, third) = script(start(3, b"a"), more(b"b"), more(b"c"))
    feed(receiver, [first, second[:-1]])
    with pytest.raises(Broken, match="changed"):
        receiver.feed(third)


def test_only_a_close_after_everything_is_a_clean_end(script):
    receiver, (message, close) = script(start(1, b"a"), CLOSE)
    receiver.feed(close)  # the relay keeps the message back
    with pytest.raises(Finished):
        receiver.feed(message)
    assert receiver.take() == b"a"
    with pytest.raises(Disconnected, match="middle of a message") as caught:
        feed(*script(start(2, b"a"), CLOSE))
    assert not isinstance(caught.value, Finished)


@pytest.mark.parametrize(
    "plaintexts",
    [[b""], [b"\5"], [b"\0\0"], [more(b"a")], [start(1, b"ab")], [start(2), start(2)], [ack(1)], [b"\2"], [PING * 2]],
)
def test_a_record_that_makes_no_sense_ends_the_stream(script, plaintexts):
    with pytest.raises(Broken):
        feed(*script(*plaintexts))


def test_a_peer_that_ignores_the_window_is_cut_off(script):
    receiver, frames = script(*[start(2**15, bytes(2**15))] * 65)
    with pytest.raises(Broken, match="window"):
        for frame in frames:
            receiver.feed(frame)
            receiver.ack()  # as a ping would have it
    assert sum(map(len, receiver.unread)) == WINDOW


def test_empty_messages_cannot_pile_up_without_end(script, monkeypatch):
    monkeypatch.setattr("hostler.channel.records.WINDOW", 100)
    with pytest.raises(Broken, match="window"):
        feed(*script(*[start(0)] * 102))


@settings(max_examples=100)
@given(st.lists(st.binary(min_size=2, max_size=6), min_size=1, max_size=5), st.data())
def test_what_is_reordered_doubled_or_lost_yields_the_messages_before_the_first_loss(script, messages, data):
    receiver, frames = script(*[piece for text in messages for piece in (start(len(text), text[:1]), more(text[1:]))])
    numbers = range(len(frames))
    order = data.draw(st.permutations([*numbers, *data.draw(st.lists(st.sampled_from(numbers)))]))
    lost = data.draw(st.sets(st.sampled_from(numbers), max_size=2))
    feed(receiver, [frames[number] for number in order if number not in lost])
    assert list(receiver.unread) == messages[: min(lost, default=len(frames)) // 2]


@settings(max_examples=100)
@given(
    st.lists(
        st.binary(max_size=10)
        | st.builds(start, st.integers(0, 6), st.binary(max_size=3))
        | st.builds(more, st.binary(max_size=3))
        | st.builds(ack, st.integers(0, 1)),
        max_size=6,
    ),
    st.lists(st.tuples(st.integers(0, 6), st.binary(max_size=40)), max_size=2),
)
def test_any_input_raises_only_the_channels_errors(script, plaintexts, strays):
    receiver, frames = script(*plaintexts)
    for at, stray in strays:
        frames.insert(at, stray)
    try:
        feed(receiver, frames)
    except Disconnected as error:
        assert isinstance(error, Broken) or CLOSE in plaintexts
    else:
        assert receiver.released == len(plaintexts)
