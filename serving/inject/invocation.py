"""Finds the line that starts an engine, in a container's arguments or in a script."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specwatch.serving.inject.resources import Variables

_GAP = r"""["']?(?:\s|\\\n)+["']?"""
_START = re.compile(
    rf"""(?<![\w.-])(?:
        (?P<vllm>vllm{_GAP}serve | vllm\.entrypoints\.cli\.main{_GAP}serve
            | vllm\.entrypoints\.openai\.api_server)
        | (?P<sglang>sglang{_GAP}serve | sglang\.launch_server)
        | (?P<kserve>-m{_GAP}huggingfaceserver)
    )(?![\w./-])["']?""",
    re.VERBOSE,
)
_TO_ITS_END = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|[^\n;&|])*""", re.DOTALL)
_COMMENT = re.compile(r"(?m)(?:^|[ \t])#[^\n'\"]*$|^[ \t]*#.*$")
_VARIABLE = re.compile(r"\$(?:\((\w+)\)|\{(\w+)(?::?[-=]([^{}]*))?\}|(\w+|[@*]))")
_ASSIGNMENT = re.compile(r"""(?<![^\s;&(])(\w+)(\+?)=("[^"]*"|'[^']*'|[^\s;&|]*)""")
_FLAGS = re.compile("ARG|FLAG|OPT|EXTRA")
_MAX_NESTING = 5


@dataclass(frozen=True)
class Invocation:
    program: str | None
    """`vllm`, `sglang` or `kserve`; None if only the user says that it is an engine."""
    words: tuple[str, ...]
    """Without quotes. `$(NAME)` is a variable of the container whose value the input lacks."""

    def flag(self, name: str) -> str | None:
        """Its last value, whether its name has dashes or underscores."""
        for index in reversed(range(len(self.words))):
            flag, equals, value = self.words[index].partition("=")
            if flag.replace("_", "-") == f"--{name}":
                return value if equals else "".join(self.words[index + 1 : index + 2])
        return None

    @property
    def hides_flags(self) -> bool:
        """More of them may come from a file, or from a variable that is no flag's value."""
        return self.flag("config") is not None or any(
            word.startswith("$") and (_FLAGS.search(word) or not before.startswith("-"))
            for before, word in itertools.pairwise(("--model", *self.words))
        )


def invocations(argv: Sequence[str], files: Sequence[str], env: Variables) -> Iterator[Invocation]:
    """`files` are the scripts that `argv` runs."""
    scripts = [
        (word, argv[index + 1 :])
        for index, word in enumerate(argv)
        if re.search(r"\s", word) and _START.search(word)
    ]
    scripts += [(text, argv[1:]) for text in files if _START.search(text)]
    for text, parameters in scripts or [(shlex.join(argv), ())]:
        script = _COMMENT.sub("", text.replace("\r\n", "\n")) if scripts else text
        for start in _START.finditer(script):
            before, rest = script[: start.start()], script[start.end() :]
            if re.search(r"\b(echo|printf|pgrep|pkill) [^;&|]*\Z", before.rpartition("\n")[2]):
                continue
            in_array = re.search(r"""=\(\s*["']?[\w/]*\Z""", before[-200:])
            line = re.sub(r"\w+\+=\(", " ", rest) if in_array else _TO_ITS_END.findall(rest)[0]
            known = _assignments(before) | dict.fromkeys("@*", " ".join(parameters)) | {"0": ""}
            yield Invocation(start.lastgroup, _words(_expand(line, known, env)))


def of_entrypoint(program: str | None, argv: Sequence[str], env: Variables) -> Invocation:
    return Invocation(program, _words(_expand(" ".join(argv), {}, env)))


def _assignments(script: str) -> dict[str, str | None]:
    """None for a variable whose value depends on the way through the script."""
    found: dict[str, str | None] = {}
    for name, appends, value in _ASSIGNMENT.findall(script):
        is_plain = not appends and not value.startswith("(") and found.get(name, value) == value
        found[name] = value if is_plain else None
    return found


def _expand(text: str, known: dict[str, str | None], env: Variables, depth: int = 0) -> str:
    def value_of(found: re.Match[str]) -> str:
        name, default = found[1] or found[2] or found[4], found[3]
        if name in known and not found[1]:
            value = known[name]
        elif (value := env.text(name)) is None:
            value = None if env.source(name) or env.possible_sources(name) else default
        else:
            value = value or default or ""
        if value is None or depth == _MAX_NESTING:
            return f"${{{name}:?}}" if name in known else f"$({name})"
        others = {other: each for other, each in known.items() if other != name}
        return _expand(value, others, env, depth + 1)

    return _VARIABLE.sub(value_of, text)[: 2**16]


def _words(line: str) -> tuple[str, ...]:
    bare = re.sub(r"""["'\\]""", "", line)
    return tuple(word if "(" in word else word.rstrip(")") for word in bare.split())
