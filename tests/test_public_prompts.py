"""The prompts behind docs/benchmarks.md, on made-up data sets of the same shapes."""

import json
import subprocess

from benchmarks.h100 import prompts
from specwatch.serving.lab.training.recipe import read_apart

QUESTION = "A train leaves at noon and runs for three hours at sixty miles an hour. How far?"


def publish(folder, files):
    folder.mkdir(parents=True)
    for name, rows in files.items():
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message=Add the data"]):
        subprocess.run([*git, *command], check=True, capture_output=True)


def test_no_turn_that_quotes_a_test_prompt_is_trained_on(tmp_path, monkeypatch):
    turns = ["Hello.", f"Solve this:  {QUESTION.upper()}", "And in kilometres?"]
    talk = {"history": [{"user": text, "bot": "Yes."} for text in turns]}
    short = {"history": [{"user": "name a river", "bot": "The Nile."}]}
    tests = [{"prompt": QUESTION}, {"prompt": "Name a river."}]
    publish(tmp_path / "some/sets", {"tests.jsonl": tests, "talks.jsonl": [talk, short]})
    place = {"repository": "some/sets", "most_rows": None}
    held_out = prompts.HELD_OUT["Arena"]._replace(path="tests.jsonl", **place)
    (talks,) = (each for each in prompts.TRAINED_ON if "101" in each.path)
    monkeypatch.setattr(prompts, "HELD_OUT", {"Arena": held_out})
    monkeypatch.setattr(prompts, "TRAINED_ON", [talks._replace(path="talks.jsonl", **place)])

    prompts.main(tmp_path)

    trained_on, kept = read_apart(tmp_path / "prompts.jsonl", tmp_path / "held-out.jsonl")
    assert [turn.messages for (turn,) in trained_on] == [[{"role": "user", "content": "Hello."}]]
    assert [prompt.workload for prompt in kept] == ["Arena", "Arena"]
