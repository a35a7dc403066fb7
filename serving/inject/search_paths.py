"""Puts the tap first in the lists by which an engine finds plugins, and takes it out again."""

import re
from collections.abc import Iterator

from specwatch.serving.inject.documents import Object, entries, named
from specwatch.serving.inject.engine import EngineContainer, argv, image_name
from specwatch.serving.inject.kserve import HUGGINGFACE_PYTHONPATH, PRESET_IMAGE
from specwatch.serving.inject.options import Unplaced
from specwatch.serving.inject.sidecar import LINKS, TAP_DIR
from specwatch.serving.tap.volume import PLUGIN_NAME

_PREFIXES = {
    "PYTHONPATH": f"{TAP_DIR}:",
    "VLLM_PLUGINS": f"{PLUGIN_NAME},",
    "SGLANG_PLUGINS": f"{PLUGIN_NAME},",
}
_OWN = "SPECWATCH_OWN_"
_ASSIGNMENT = re.compile(rf"(?<![\w{{])({'|'.join(_PREFIXES)})=(?=([^\s;&]*))")
_INSERTED = re.compile(
    "|".join(rf"(?<={name}=){re.escape(prefix)}?" for name, prefix in _PREFIXES.items())
)
_WITHOUT_PYTHONPATH = re.compile(r"(^|/)vllm/vllm-openai([:@]|$)")


def needs_links(engine: EngineContainer) -> bool:
    """Whether the image may set a PYTHONPATH that ours would replace, as those for ROCm do."""
    image = str(engine.container.get("image") or "")
    is_known = _WITHOUT_PYTHONPATH.search(image) or image == PRESET_IMAGE or _is_kserves(engine)
    return not is_known and not engine.variables.is_surely_set("PYTHONPATH")


def add(container: Object, engine: EngineContainer, *, with_pythonpath: bool) -> list[str]:
    """Change `container`, the written part of the engine's. Returns the variables that are new."""
    _add_to_scripts(container, engine)
    env, added = container["env"], []
    for name in list(_PREFIXES)[0 if with_pythonpath else 1 :]:
        if (value := _value(name, engine)) is None:
            continue
        own = named(entries(container, "env"), name)
        if own and isinstance(own.get("value"), str) and own["value"]:
            own["value"] = _PREFIXES[name] + own["value"]
            continue
        added.append(name)
        if own:  # a name may stand in the list only once
            own["name"] = _OWN + name
            value = value.replace(f"$({name})", f"$({_OWN}{name})")
        elif "valueFrom" in (named(entries(engine.container, "env"), name) or {}):
            raise Unplaced(f"it inherits {name} with valueFrom; set it here too")
        env.insert(env.index(own) + 1 if own else len(env), {"name": name, "value": value})
    return added


def remove(container: Object, added: list[str]) -> None:
    for key in ("command", "args"):
        if words := container.get(key):
            container[key] = [_INSERTED.sub("", w) if isinstance(w, str) else w for w in words]
    for name, prefix in _PREFIXES.items():
        env = entries(container, "env")
        if (entry := named(env, name)) and name in added:
            container["env"].remove(entry)
            (named(env, _OWN + name) or {})["name"] = name
        elif entry and isinstance(entry.get("value"), str):
            entry["value"] = entry["value"].removeprefix(prefix)


def notes(engine: EngineContainer) -> Iterator[str]:
    for name in list(_PREFIXES)[1:]:
        is_unread = engine.variables.source(name) and engine.variables.text(name) is None
        if is_unread and _value(name, engine) is None:
            yield f"if {name} names any plugins, add {PLUGIN_NAME} to them"


def _value(name: str, engine: EngineContainer) -> str | None:
    """None to leave it alone: to name one plugin where none was named turns all others off."""
    variables, prefix = engine.variables, _PREFIXES[name]
    text, is_set = variables.text(name), variables.is_surely_set(name)
    if name == "SGLANG_PLUGINS" and not text:
        return None
    if is_set:
        literal = (variables.source(name) or {}).get("value")
        return prefix[:-1] if literal == "" else prefix + (literal or f"$({name})")
    if name != "PYTHONPATH":
        return None
    folders = [TAP_DIR]
    if variables.source(name) or variables.possible_sources(name):
        folders.append(f"$({name})")  # if it is not set, this names a folder that does not exist
    if needs_links(engine):
        if not engine.container.get("image"):
            raise Unplaced("its image is not in the input; set PYTHONPATH to the image's, or to ''")
        folders += LINKS
    return ":".join(folders + [HUGGINGFACE_PYTHONPATH] * _is_kserves(engine))


def _is_kserves(engine: EngineContainer) -> bool:
    return image_name(engine.container) in ("huggingfaceserver", "huggingfaceserver-gpu")


def _add_to_scripts(container: Object, engine: EngineContainer) -> None:
    own = argv(container)
    for script in [*engine.files, *(word for word in argv(engine.container) if word not in own)]:
        for found in _ASSIGNMENT.finditer(script):
            if (ours := _insertion(found)) and ours.rstrip(":,") not in found[2]:
                raise Unplaced(
                    f"a script in another resource sets {found[1]}; begin it with {ours}"
                )
    for key in ("command", "args"):
        if words := container.get(key):
            container[key] = [
                _ASSIGNMENT.sub(lambda m: m[0] + _insertion(m), w) if isinstance(w, str) else w
                for w in words
            ]


def _insertion(assignment: re.Match[str]) -> str:
    """It goes right after the `=`, where it is right however the value is quoted."""
    name, value = assignment[1], assignment[2].strip("\"'\\")
    if name == "PYTHONPATH" and re.search(r"\$[{(]?PYTHONPATH\b", value):
        return ""
    if name == "SGLANG_PLUGINS" and not re.match(r"\w", value):
        return ""
    return _PREFIXES[name] if value else _PREFIXES[name][:-1]
