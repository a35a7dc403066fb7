"""Failures that the command line reports without a traceback."""


class BadInput(Exception):
    """Input or usage is wrong. The message says what, where, and what to do. Exit status 2."""


class CannotTell(Exception):
    """The question has no answer now, say because a server is down. Exit status 3."""
