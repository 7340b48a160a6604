"""The daemon: a host behind a Unix socket."""
