"""Talk to a chat model that `slimtensor export` wrote. Needs slimtensor, tokenizers and jinja2, and no torch."""

import argparse
import contextlib
import functools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import slimtensor as st
from slimtensor import hf


class GenerationTag(Extension):  # type: ignore[misc]
    """{% generation %} marks the model's own words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def prompt_of(folder: Path, messages: list[dict[str, Any]]) -> str:
    """The conversation as the model's own template writes it, up to the start of its reply."""
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    extensions = [GenerationTag, "jinja2.ext.loopcontrols"]
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    jinja.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes for HTML
    jinja.globals |= {"raise_exception": refuse, "strftime_now": time.strftime, "tools": None, "documents": None}
    template = jinja.from_string((folder / "chat_template.jinja").read_text("utf-8"))
    special = {name: value for name, value in settings.items() if name.endswith("_token") and isinstance(value, str)}
    return str(template.render(messages=messages, add_generation_prompt=True, **special))


def open_tokenizer(folder: Path) -> Any:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on


def questions() -> Iterator[str]:
    while True:
        try:
            line = input("\nYou: " if sys.stdin.isatty() else "").strip()
        except (EOFError, KeyboardInterrupt):
            return
        yield from [line] if line else []


def show(reply: Iterator[int], tokenizer: Any) -> str:
    if hasattr(tokenizer, "decode_stream"):
        step = tokenizer.decode_stream(skip_special_tokens=True).step
    else:
        step = functools.partial(DecodeStream(skip_special_tokens=True).step, tokenizer)
    pieces, times = [], []
    with contextlib.suppress(KeyboardInterrupt):
        for token in reply:
            pieces.append(step(token) or "")
            print(pieces[-1], end="", flush=True)
            times.append(time.perf_counter())
    print()
    if len(times) > 1:
        print(f"({(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second)", file=sys.stderr)
    return "".join(pieces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--precision", choices=["bfloat16", "int8", "int4"], help="of the weights; float32 by default")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 is greedy")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--most-tokens", type=int, default=400, help="of one reply")
    parser.add_argument("--system", help="the system prompt")
    arguments = parser.parse_args()
    if not (arguments.folder / "chat_template.jinja").is_file():
        parser.error(f"{arguments.folder} has no chat template, so it is not of a chat model")
    options = {name: getattr(arguments, name) for name in ("temperature", "top_p", "seed")}
    generator = hf.Generator(arguments.folder, precision=arguments.precision)
    tokenizer = open_tokenizer(arguments.folder)

    print("Type a message. /new starts again, Ctrl-C stops a reply, and Ctrl-D leaves.", file=sys.stderr)
    messages = start = [{"role": "system", "content": arguments.system}] if arguments.system else []
    for question in questions():
        if question == "/new":
            messages = start
            continue
        asked = [*messages, {"role": "user", "content": question}]
        try:
            ids = tokenizer.encode(prompt_of(arguments.folder, asked), add_special_tokens=False).ids
        except TemplateError as error:
            sys.exit(f"The model's template refuses this conversation: {error}")
        if ids[: len(generator.tokens)] != generator.tokens:  # a template may rewrite earlier turns
            generator.reset()
        try:
            reply = generator.generate(ids[len(generator.tokens) :], max_new_tokens=arguments.most_tokens, **options)
        except st.InputError as error:
            print(f"{error}. /new starts again.", file=sys.stderr)
            continue
        messages = [*asked, {"role": "assistant", "content": show(reply, tokenizer)}]


if __name__ == "__main__":
    main()
