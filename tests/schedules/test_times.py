"""When a schedule is due, in zones that move their clocks and on machines whose own clock jumps."""

from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.daemon.schedules.times import CORRECTION, advance, appoint, checked, in_words
from hostler.model.errors import Misuse
from hostler.model.schedules import Timing, interval_of, seconds_in

DAY = 86_400
NOW = 1_780_000_000
# A zone, and a day on which its clocks move: by an hour, by half of one, at midnight, or at a quarter to three.
CHANGES = [
    *(("Europe/Berlin", day) for day in ("2025-03-30", "2025-10-26")),
    *(("America/New_York", day) for day in ("2025-03-09", "2025-11-02")),
    *(("America/Havana", day) for day in ("2025-03-09", "2025-11-02")),
    *(("America/Santiago", day) for day in ("2025-04-06", "2025-09-07")),
    *(("Australia/Lord_Howe", day) for day in ("2025-04-06", "2025-10-05")),
    *(("Pacific/Chatham", day) for day in ("2025-04-06", "2025-09-28")),
]


def at(text, zone="UTC"):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp())


def runs_between(timing, start, end):
    appointment = appoint(timing, start)
    while (due := appointment.due) < end:
        assert advance(timing, appointment, due - 1) == (appointment, False)
        appointment, is_due = advance(timing, appointment, due)
        assert is_due
        yield due


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "2025-03-30", ["03:00 CEST"]),
        ("0,30 2,3 * * *", "2025-03-30", ["03:00 CEST", "03:30 CEST"]),
        ("30 2 * * *", "2025-10-26", ["02:30 CEST"]),
        ("30 * * * *", "2025-03-30", ["00:30 CET", "01:30 CET", "03:30 CEST"]),
        ("30 * * * *", "2025-10-26", ["00:30 CEST", "01:30 CEST", "02:30 CEST", "02:30 CET", "03:30 CET"]),
    ],
)
def test_a_fixed_time_comes_once_when_clocks_move_and_a_wildcard_follows_them(cron, day, expected):
    zone = "Europe/Berlin"
    found = runs_between(Timing(cron=cron, timezone=zone), at(day, zone), at(f"{day} 04:00", zone))
    assert [f"{datetime.fromtimestamp(each, ZoneInfo(zone)):%H:%M %Z}" for each in found] == expected


@given(st.integers(0, 3) | st.integers(0, 23), st.integers(0, 59))
def test_a_daily_time_comes_once_a_day_in_any_zone_whenever_the_daemon_looks(hour, minute):
    for zone, day in CHANGES:
        timing, start = Timing(cron=f"{minute} {hour} * * *", timezone=zone), at(day, zone) - 2 * DAY
        found = list(runs_between(timing, start, start + 5 * DAY))
        assert all(23 * 3600 <= later - earlier <= 25 * 3600 for earlier, later in pairwise(found))
        local = [datetime.fromtimestamp(each, ZoneInfo(zone)) for each in found]
        moved = [each for each in local if (each.hour, each.minute) != (hour, minute)]
        assert len(moved) <= 1
        for each in moved:  # to the end of the gap
            assert each.utcoffset() > datetime.fromtimestamp(each.timestamp() - 60, each.tzinfo).utcoffset()
        for now in range(at(day, zone) - 2 * 3600, at(day, zone) + 5 * 3600, 1201):
            assert appoint(timing, now).due == min(each for each in found if each > now)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_wildcard_is_due_whenever_the_clock_on_the_wall_matches(zone, day):
    start, end = at(day, zone) - 4 * 3600, at(day, zone) + 30 * 3600
    wall = {each: datetime.fromtimestamp(each, ZoneInfo(zone)) for each in range(start + 300, end, 300)}
    for cron, matches in {
        "*/10 3 * * *": lambda time: time.minute % 10 == 0 and time.hour == 3,
        "*/10 0-1 * * SUN": lambda time: time.minute % 10 == 0 and time.hour <= 1 and time.weekday() == 6,
        "50 */2 * * *": lambda time: time.minute == 50 and time.hour % 2 == 0,
        "*/15 * * * *": lambda time: time.minute % 15 == 0,
    }.items():
        expected = [each for each, time in wall.items() if matches(time)]
        assert list(runs_between(Timing(cron=cron, timezone=zone), start, end)) == expected


crons = st.builds(
    "{} {} * * {}".format,
    st.sampled_from(["*", "*/7", "0", "15,45"]),
    st.sampled_from(["*", "*/2", "0", "2", "1-3", "23"]),
    st.sampled_from(["*", "SUN", "SAT,SUN"]),
)
steps = st.integers(0, 4000) | st.integers(-CORRECTION, 0) | st.integers(0, 40 * DAY)


@given(crons | st.integers(60, 2 * DAY), st.lists(steps, min_size=10, max_size=30))
def test_no_time_is_due_twice_and_none_is_left_in_the_past_however_the_clock_jumps(rule, jumps):
    for zone, day in CHANGES:
        timing = Timing(every=rule) if isinstance(rule, int) else Timing(cron=rule, timezone=zone)
        start = now = latest = at(day, zone) - 3600
        appointment, done = appoint(timing, now), [start]
        for jump in jumps:
            now = max(now + jump, latest - CORRECTION)
            latest, before = max(latest, now), appointment
            appointment, is_due = advance(timing, before, now)
            assert is_due == (before.due <= now)
            assert appointment.due > now
            if is_due:
                assert before.due > done[-1]
                done.append(now)
            if timing.every:
                assert (appointment.due - start) % timing.every == 0
                assert appointment.due <= latest + timing.every


def test_a_clock_that_was_years_ahead_does_not_hold_a_schedule_up():
    timing = Timing(cron="0 9 * * *", timezone="UTC")
    appointment, is_due = advance(timing, appoint(timing, at("2040-01-01")), at("2027-01-04 08:00"))
    assert (appointment.due, is_due) == (at("2027-01-04 09:00"), False)


@given(st.from_regex(r"(\*|LW?|[0-9]{1,2}L?)([-/,#](\*|L|[0-9]{1,2})){0,2}", fullmatch=True))
def test_any_expression_is_refused_or_has_a_next_time_and_a_wording(field):
    for index in range(5):
        try:
            timing = checked(Timing(cron=" ".join([*"*" * index, field, *"*" * (4 - index)]), timezone="UTC"), NOW)
        except Misuse:
            continue
        assert appoint(timing, NOW).due > NOW
        assert in_words(timing).endswith("(UTC)")


@pytest.mark.parametrize(
    ("timing", "complaint"),
    [
        (Timing(), "either"),
        (Timing(cron="@daily", every=60), "either"),
        (Timing(every=59), "a minute"),
        (Timing(every=10**30), "366 days"),
        (Timing(every=60, timezone="UTC"), "every time zone"),
        (Timing(cron="* * * * * *", timezone="UTC"), "five fields"),
        (Timing(cron="0 24 * * *", timezone="UTC"), "Bad hour"),
        (Timing(cron="0 0 30 2 *", timezone="UTC"), "Bad day-of-month"),
        (Timing(cron="0 0 */30 * MON#3", timezone="UTC"), "matches no time"),
        (Timing(cron="* 2 * 3 0L", timezone="Europe/Berlin"), "matches no time"),  # only the hour that is skipped
        (Timing(cron="@daily", timezone="../../etc/passwd"), "no time zone"),
    ],
)
@pytest.mark.limit("daemon.schedules.times:SHORTEST YEARS_AHEAD")
def test_a_timing_that_cannot_work_is_refused_with_its_cause(timing, complaint):
    with pytest.raises(Misuse, match=complaint):
        checked(timing, NOW)


@given(st.integers(1, 400 * DAY))
def test_timings_are_read_as_people_write_them(seconds):
    assert seconds_in(interval_of(seconds)) == seconds
    assert seconds_in(" 1H 30min\r\n") == seconds_in("90m") == timedelta(minutes=90).seconds
    with pytest.raises(Misuse, match="no interval"):
        seconds_in(str(seconds))


def test_an_expression_and_a_zone_are_stored_in_their_plain_form():
    written = Timing(cron=" @Daily\r\n", timezone="europe/berlin")
    assert checked(written, NOW) == Timing(cron="0 0 * * *", timezone="Europe/Berlin")
