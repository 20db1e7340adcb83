"""Writes tests/fixtures/gguf_tokenizers: some of tests/fixtures/tokenizers as GGUF files, and some odd files.

The tokens get their types by the rules of llama.cpp's converter, and gguf-py's SpecialVocab writes the rest, as it
does there. It needs the `gguf` package of llama.cpp's own tree, in PYTHONPATH.

Usage: python scripts/make_gguf_tokenizer_fixtures.py
"""

import base64
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from gguf import GGUFWriter, SpecialVocab, TokenType
from gguf.vocab import bytes_to_unicode

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
FOLDER = FIXTURES / "gguf_tokenizers"

# The model and the pre-tokenizer that the converter would name.
TWINS = {
    "smollm2": ("gpt2", "smollm"),
    "granite": ("gpt2", "refact"),
    "qwen3_5": ("gpt2", "qwen35"),
    "llama3": ("gpt2", "llama-bpe"),
    "tekken": ("gpt2", "tekken"),
    "deepseek": ("gpt2", "deepseek-v3"),
    "gpt_oss": ("gpt2", "gpt-4o"),
    "minimax_m2": ("gpt2", "minimax-m2"),
    "mixtral": ("llama", "default"),
    "llama2_no_prefix": ("llama", "default"),
    "metaspace_first": ("llama", "default"),
    "gemma4": ("gemma4", "default"),
}
NUM_SPARE_ROWS = 3


def add_vocabulary(writer: GGUFWriter, source: str, model: str, pre: str) -> None:
    folder = FIXTURES / "tokenizers" / source
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokens = {
        number: (piece, TokenType.BYTE if re.fullmatch("<0x..>", piece) else TokenType.NORMAL)
        for piece, number in tokenizer["model"]["vocab"].items()
    }
    for token in tokenizer["added_tokens"]:
        tokens[token["id"]] = (
            token["content"],
            TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED,
        )
    listed = [tokens.get(i, (f"[PAD{i}]", TokenType.UNUSED)) for i in range(len(tokens) + NUM_SPARE_ROWS)]
    writer.add_tokenizer_model(model)
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([piece for piece, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    if model == "llama":
        writer.add_token_scores([-float(i) for i in range(len(listed))])
    if "add_prefix_space" in config:
        writer.add_add_space_prefix(config["add_prefix_space"])
    special = SpecialVocab(folder, load_merges=model != "llama")
    if model == "gemma4" or pre == "tekken":
        special.add_special_token["bos"] = False  # these fixtures have none, unlike the published models
    special.add_to_gguf(writer, quiet=True)


def write(name: str, architecture: str, *steps: Callable[[GGUFWriter], None]) -> None:
    writer = GGUFWriter(FOLDER / f"{name}.gguf", architecture)
    for step in steps:
        step(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def vocabulary(source: str, model: str, pre: str) -> Callable[[GGUFWriter], None]:
    return lambda writer: add_vocabulary(writer, source, model, pre)


def add_kimi(writer: GGUFWriter) -> None:
    """tests/fixtures/tiktoken, with no merges, as llama.cpp allows for it."""
    alphabet = bytes_to_unicode()
    ranked = [line.split() for line in (FIXTURES / "tiktoken" / "ranks.tiktoken").read_text().splitlines()]
    ranked.sort(key=lambda entry: int(entry[1]))
    pieces = ["".join(alphabet[byte] for byte in base64.b64decode(token)) for token, _ in ranked]
    config = json.loads((FIXTURES / "tiktoken" / "expected.json").read_text())["kimi_k25"]["tokenizer_config"]
    named = {int(number): token["content"] for number, token in config["added_tokens_decoder"].items()}
    special = [named.get(i, f"<|reserved_token_{i}|>") for i in range(len(pieces), len(pieces) + 256)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("kimi-k2")
    writer.add_token_list(pieces + special)
    writer.add_token_types([TokenType.NORMAL] * len(pieces) + [TokenType.CONTROL] * len(special))


def add_few_tokens(writer: GGUFWriter) -> None:
    """The least that a file can have."""
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", "<|eom_id|>", "<|user|>", "<|end|>", "a"])
    writer.add_token_types([TokenType.CONTROL] * 6 + [TokenType.NORMAL])


def add_chat(writer: GGUFWriter) -> None:
    writer.add_eot_token_id(4)
    usual = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    tools = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% endfor %}"
    writer.add_chat_template(
        [{"name": "default", "template": usual}, {"name": "tool_use", "template": tools}]
    )


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "twins").mkdir(parents=True)
    for source, (model, pre) in TWINS.items():
        write(f"twins/{source}", "llama", vocabulary(source, model, pre))
    write("granitemoe", "granitemoe", vocabulary("granite", "gpt2", "refact"))
    write("kimi", "deepseek2", add_kimi)
    write("chat", "llama", add_few_tokens, add_chat)
    write("no_template", "deepseek32", add_few_tokens)
    write("unknown_model", "llama", lambda writer: writer.add_tokenizer_model("rwkv"))
    write(
        "unknown_pre",
        "llama",
        add_few_tokens,
        lambda w: w.add_tokenizer_model("gpt2"),
        lambda w: w.add_tokenizer_pre("viking"),
    )
    write("few_scores", "llama", add_few_tokens, lambda writer: writer.add_token_scores([0.0]))


if __name__ == "__main__":
    main()
