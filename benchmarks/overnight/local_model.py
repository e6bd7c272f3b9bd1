"""Lets a small local model drive a run on a CPU kernel, to see that poor calls never crash it.

python -m benchmarks.overnight.local_model [--model HuggingFaceTB/SmolLM2-1.7B-Instruct] [--iterations 2]

It needs `transformers`. The model is served on loopback as an OpenAI-compatible endpoint, which passes its calls on
as it wrote them, however malformed.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from itertools import takewhile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from tests.scripted_server import ScriptedServer, calls, cut_off, fails, says

from . import stage

MAX_REPLY_TOKENS = 160
MAX_LESSON_TOKENS = 40
CALL_FORM = '<tool_call>[{"name": "a_tool", "arguments": {"an_argument": "a value"}}]</tool_call>'


class LocalModel(ScriptedServer):
    def __init__(self, name):
        super().__init__()
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        self._cache, self._cached = DynamicCache(), []

    def reply_to(self, request):
        tools = request.get("tools")
        chat = [as_text(message, tools) for message in request["messages"]]
        prompt = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        limit = request.get("max_tokens") or (MAX_REPLY_TOKENS if tools else MAX_LESSON_TOKENS)
        if len(prompt) + limit > self._model.config.max_position_embeddings:
            return fails(400, "The request exceeds this model's maximum context length.")
        tokens = self._generate(prompt, limit, cached=bool(tools))
        text = self._tokenizer.decode(tokens, skip_special_tokens=True)
        reply = calls(*made) if (made := calls_in(text)) else says(text)
        reply[1]["usage"] = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)}
        return cut_off(reply) if len(tokens) == limit else reply

    def _generate(self, prompt, limit, *, cached):
        """Conversations share their beginning, and reading it again would take most of the time."""
        if cached and self._cached:
            pairs = zip(prompt[:-1], self._cached, strict=False)
            if stale := len(self._cached) - len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))):
                self._cache.crop(-stale)
        options = {"max_new_tokens": limit, "do_sample": True, "temperature": 0.6}
        options |= {"past_key_values": self._cache} if cached else {}
        tokens = self._model.generate(torch.tensor([prompt]), **options)[0].tolist()
        self._cached = tokens[:-1] if cached else self._cached
        return tokens[len(prompt) :]


def as_text(message, tools):
    """SmolLM2's chat template knows no tools, so they go into the text, in the form that it was trained on."""
    role, text = message["role"], message.get("content") or ""
    if role == "system" and tools:
        text += f"\n\nYour tools:\n<tools>{json.dumps(tools)}</tools>\n\nReply with calls alone, as in:\n{CALL_FORM}"
    if functions := [call["function"] for call in message.get("tool_calls") or []]:
        made = [{"name": one["name"], "arguments": json.loads(one["arguments"])} for one in functions]
        text += f"<tool_call>{json.dumps(made)}</tool_call>"
    return {"role": "user" if role == "tool" else role, "content": text}


def calls_in(text):
    """Pairs of a name and its arguments. Arguments that are no JSON run to the end of the text."""
    made = []
    for call in re.finditer(r'"name":\s*"([^"]*)",\s*"arguments":\s*', text):
        try:
            end = json.JSONDecoder().raw_decode(text, call.end())[1]
        except ValueError:
            end = len(text)
        made.append((call[1], text[call.end() : end]))
    return made


def tally(folder):
    counts = Counter()
    for line in (line for file in folder.glob("*/transcript.jsonl") for line in file.read_text().splitlines()):
        entry = json.loads(line)
        if "reply" in entry:
            counts["replies with calls" if entry["reply"].get("tool_calls") else "replies with none"] += 1
        counts.update([entry["tool"]] if "tool" in entry else entry.keys() & {"malformed", "shortened"})
    return dict(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--iterations", type=int, default=2)
    parser.add_argument("--runs-dir", type=Path, default=Path("runs"))
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name, LocalModel(options.model) as server:
        scratch = Path(name)
        arguments = ["run", stage.make_target(scratch / "target"), "--runs-dir", options.runs_dir]
        arguments += ["--model", "openai/local", "--api-base", server.url, "--model-timeout", 1800]
        arguments += ["--iterations", options.iterations, "--max-calls", 3]
        run = json.loads(stage.ratchet(*arguments, env=stage.environment(scratch)).communicate()[0])
    folder = Path(run["run_dir"])
    reasons = [one["verdict"]["reason"] for one in stage.state(folder)["experiments"]]
    print(f"The run {run['status']} in {run['seconds']:.0f} s, with {run['usage']}. {run['note']}")
    print(f"Verdicts: {reasons}. The model's part: {tally(folder)}")
    stage.conclude([] if run["status"] == "completed" else ["the run did not complete"])


if __name__ == "__main__":
    main()
