"""Messages and tools of other APIs and of data sets, as /v1/chat/completions takes them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from specwatch.spellings import agreed_value, plain_message, spellings_of

ChatMessage = dict[str, Any]
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool"}
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def chat_messages(items: Iterable[object]) -> list[ChatMessage]:
    """From OpenAI's chat or Responses API, Anthropic's, or ShareGPT.

    >>> chat_messages([{"from": "human", "value": "Hi"}])
    [{'role': 'user', 'content': 'Hi'}]
    """
    messages: list[ChatMessage] = []
    for item in map(plain_message, items):
        match item:
            case {"type": "function_call", "call_id": call_id, "name": name, "arguments": given}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                messages[-1].setdefault("tool_calls", []).append(_call(call_id, name, given))
            case {"type": "function_call_output", "call_id": call_id, "output": output}:
                messages.append(_result(call_id, output))
            case {"role": str(role)} if role:
                messages += _split_blocks(item | {"role": _role(role)})
            case {"type": "reasoning"}:
                pass  # chat templates leave out the reasoning of earlier turns too
            case _:
                messages.append(_from_sharegpt(item))
    return messages


def _from_sharegpt(turn: object) -> ChatMessage:
    known = spellings_of(("from", "value"), turn.items() if isinstance(turn, dict) else ())
    match {name: agreed_value(spellings) for name, spellings in known.items()}:
        case {"from": str(role), "value": content}:
            return {"role": _role(role), "content": content}
    raise ValueError("a message has no `role`")


def _role(name: str) -> str:
    name = name.strip().lower()
    return _ROLES.get(name, name)


def _split_blocks(message: ChatMessage) -> Iterator[ChatMessage]:
    """Anthropic puts calls and their results among the content. Exports put null for absent."""
    message = {k: v for k, v in message.items() if v is not None or k == "content"}
    if isinstance(calls := message.get("tool_calls"), list):
        message["tool_calls"] = [_with_text_arguments(n, call) for n, call in enumerate(calls)]
    if not isinstance(blocks := message.get("content"), list):
        yield message
        return
    parts = []
    for block in blocks:
        match block:
            case {"type": "tool_use", "id": call_id, "name": name, "input": given}:
                message.setdefault("tool_calls", []).append(_call(call_id, name, given))
            case {"type": "tool_result", "tool_use_id": call_id}:
                yield _result(call_id, block.get("content", ""))
            case {"type": "thinking", "thinking": thought}:
                message["reasoning_content"] = thought
            case _:
                parts.append(_part(block))
    if parts or message["role"] != "user":
        yield message | {"content": parts or None}


def _part(block: object) -> object:
    match block:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": url} | {"type": "image", "source": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    return block


def _result(call_id: object, content: object) -> ChatMessage:
    parts = list(map(_part, content)) if isinstance(content, list) else content
    return {"role": "tool", "tool_call_id": call_id, "content": parts}


def _call(call_id: object, name: object, arguments: object) -> dict[str, Any]:
    text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def _with_text_arguments(number: int, call: Any) -> object:
    """Data for training has the arguments as an object, which no server takes."""
    match call:
        case {"function": {"name": name, "arguments": dict(arguments)}}:
            return _call(call.get("id") or f"call_{number}", name, arguments)
    return call


def chat_tool(tool: Any) -> dict[str, Any] | None:
    """None for a tool that a hosted API runs by itself, such as a web search."""
    match tool:
        case {"function": dict()}:
            return {"type": "function", **tool}
        case {"name": str()} if tool.get("type") in (None, "function", "custom"):
            function = {key: tool[key] for key in ("name", "description", "strict") if key in tool}
            if schema := tool.get("parameters") or tool.get("input_schema"):
                function["parameters"] = _json_schema(schema)
            return {"type": "function", "function": function}
    return None


def _json_schema(schema: object) -> object:
    if not isinstance(schema, dict):
        return schema
    return {
        key: _BFCL_TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else _json_schema(value)
        for key, value in schema.items()
    }


def chat_tool_choice(choice: object) -> object:
    match choice:
        case {"name": str(name)}:
            return {"type": "function", "function": {"name": name}}
        case {"type": "any"}:
            return "required"
        case {"type": "auto" | "none" as kind}:
            return kind
    return choice
