from tests.support.relay import relay, rig  # noqa: F401
