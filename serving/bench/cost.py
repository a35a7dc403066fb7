"""Dollars per million output tokens: ours from the price of a GPU-hour, beside hosted APIs'."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from specwatch.serving.bench.results import HostedCost, Results
from specwatch.settings.conversion import convert
from specwatch.settings.section import Section
from specwatch.settings.yaml_file import read_yaml

BUILT_IN_PRICES = Path(__file__).with_name("prices.yaml")
_Dollars = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Section, frozen=True):
    name: str
    input: _Dollars
    output: _Dollars
    date: str = ""
    source: str = ""


class _PriceList(Section, frozen=True):
    hosted: tuple[Price, ...]


def read_prices(path: Path) -> tuple[Price, ...]:
    return convert(read_yaml(path), _PriceList, str(path)).hosted


def add_costs(results: Results, prices: tuple[Price, ...]) -> None:
    """Our GPU-hour pays for the prompts too, so a hosted price is given with its share of them."""
    if results.gpu_hour_dollars is None:
        return
    for cell in results.cells:
        if cell.output_tokens_per_s:
            tokens_per_hour = cell.output_tokens_per_s * 3600
            cell.dollars_per_million_tokens = results.gpu_hour_dollars / tokens_per_hour * 1e6
    if outputs := sum(cell.output_tokens or 0 for cell in results.cells):
        inputs_per_output = sum(cell.prompt_tokens or 0 for cell in results.cells) / outputs
        results.hosted = [
            HostedCost(p.name, p.output + p.input * inputs_per_output, p.date, p.source)
            for p in prices
        ]
