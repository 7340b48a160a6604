"""The host keeps three things apart: whether an agent process exists, whether a turn runs, which requests are open."""
