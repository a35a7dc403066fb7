"""Rows may name a model: an adapter of the server, or a hosted model that it has never heard of."""

from collections.abc import Sequence

from specwatch.errors import BadInput
from specwatch.prompts import Prompt
from specwatch.record import fit_name
from specwatch.serving.bench.plan import Plan
from specwatch.serving.bench.results import Arm
from specwatch.serving.bench.server import Ask, Server

MAX_UNLISTED = 256


async def check_models(server: Server, plan: Plan) -> None:
    """A server may load an adapter on demand, so a name that it does not list is tried first."""
    named = {prompt.fields["model"] for prompt in plan.prompts if "model" in prompt.fields}
    if plan.model or not named:
        return
    arm, unlisted = server.arm, sorted(named - await server.client.model_names())
    if len(unlisted) > MAX_UNLISTED:
        raise BadInput(
            f"the prompts name {len(unlisted):,} models that arm {arm.name} does not list, and "
            f"at most {MAX_UNLISTED} are tried; give --model to send them all to one"
        )
    usual = await _refusal(server, {}) if unlisted else None
    for name in unlisted:
        if await _refusal(server, {"model": name}) in (None, usual):
            arm.unlisted_models.append(name)
        else:
            arm.refused_models.append(name)


async def _refusal(server: Server, fields: dict[str, str]) -> str | None:
    prompt = Prompt("Hello", "warm-up", {"max_tokens": 1, **fields}).as_chat()
    answer = await server.ask(Ask(prompt, "warm-up"))
    return answer.error if answer.status in (400, 404, 422) else None


def require_same_models(arms: Sequence[Arm]) -> None:
    """One arm's adapter against another's base model would pass for an effect of speculation."""
    own = {arm.model for arm in arms}
    for arm in arms:
        for other in arms:
            if lacking := sorted({*arm.refused_models} - {*other.refused_models} - own):
                raise BadInput(
                    f"the prompts name the model `{fit_name(lacking[0])}`, which arm {other.name} "
                    f"takes and arm {arm.name} refuses; load it there too, or give --model"
                )
