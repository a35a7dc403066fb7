"""Find where a conversation's first turn ends, among token ids and whatever the chat template.

This file runs inside the engine: it imports only the standard library.
"""

_CUE_TOKENS = 3
_OPENING_TOKENS = 64
_SEARCHED_TOKENS = 8192
_MOST_CANDIDATES = 64
"""With the one above, it keeps the search on the engine's thread under 0.2 ms."""


def opening_of(prompt: list[int]) -> list[int]:
    """The last tokens of the first turn; those of the prompt if it has no earlier turn.

    A template ends the prompt with a cue for the assistant to speak, and the same cue stands
    before each earlier answer. So the first turn ends where the cue first occurs.

    >>> opening_of([5, 6, 1, 2, 3, 7, 7, 8, 1, 2, 3])
    [5, 6, 1, 2, 3]
    """
    cue, end, at = prompt[-_CUE_TOKENS:], len(prompt), 0
    for _ in range(_MOST_CANDIDATES if len(cue) == _CUE_TOKENS else 0):
        try:
            # The cue's last token is a line break in most templates, and so is everywhere.
            at = prompt.index(cue[0], at, _SEARCHED_TOKENS)
        except ValueError:
            break
        if prompt[at : at + _CUE_TOKENS] == cue:
            end = at + _CUE_TOKENS
            break
        at += 1
    return prompt[max(0, end - _OPENING_TOKENS) : end]
