"""vLLM loads this while it is still choosing a platform, so it must not import vLLM."""


def platform():
    return "scripted_platform.ScriptedPlatform"
