"""Writes tests/fixtures/tokenizers: small tokenizers of every supported style, and what transformers makes
of some awkward texts and token sequences with each.

Usage: python scripts/make_tokenizer_fixtures.py
"""

import itertools
import json
import random
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

Object = dict[str, Any]

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "tokenizers"

TEXTS = [
    "",
    " ",
    "The red fox ran.",
    " the fox , the fox . It 's",
    "It's, IT'S, we'll've, they'Re, it'\u017f",
    "a  b   c    1  22 \t x  ",
    "one\r\ntwo\r\n\r\n  three\n\n\tfour \n",
    "1234567 3.14 x2 \u0663\u0664 \u00bd \u2167",
    "camelCase HTTPServer a/b/\n/c (x)=>{y}",
    "caf\u00e9 cafe\u0301 q\u0307\u0323 \u212b",
    "\u1112\u1161\u11ab \uac00\u11a7 \u0915\u093f\u0958",
    "\u72d0\u72f8\u8dd1\u4e86\u3002\u304d\u3064\u306d fox\u72d0",
    "\U0001f98a \U0001f469\u200d\U0001f467 \u2764\ufe0f\ufffd",
    "a\x00b \x7f\x1c \x85 \xa0 \u180e \u180ex \u2028\u3000\ufeff",
    "\u2581the \u0120fox <0x41>",
    "</s>Maple",
    "<s> Maple</s> <s></s>\nfox</s",
    "<|endoftext|>the<|im_end|> fox <think>\n</think>",
    "a <left> b <right> c<left><right>\u3000\n<left>",
    "ox fox ox_ ox. \u00e9ox ox\u0301 ox",
    "<a><ab><abc><ab r\u00e9d re\u0301d",
]
SPLIT_TEXTS = ["a-a--a", "--a-", "-", "aa", "a---", "-a"]

GPT4_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = GPT4_WORDS.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_WORDS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    (
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
]


@dataclass
class Fixture:
    name: str
    model: Object
    stages: Object
    added_tokens: Sequence[Object] = ()
    config: Object = field(default_factory=dict)
    model_type: str = "llama"
    other_files: dict[str, Object] = field(default_factory=dict)
    texts: Sequence[str] = tuple(TEXTS)


def train(texts: Sequence[str], size: int, alphabet: list[str], reserved: list[str]) -> Object:
    """Merges across word boundaries too, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=alphabet,
        special_tokens=reserved,
        max_token_length=5,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    model: Object = json.loads(tokenizer.to_str())["model"]
    return model


def step(kind: str, **fields: object) -> Object:
    return {"type": kind, **fields}


def added(content: str, special: bool = True, **flags: bool) -> Object:
    defaults = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"content": content, "special": special, **defaults, **flags}


def byte_level(add_prefix_space: bool = False, use_regex: bool = True) -> Object:
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Object:
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def then_bytes(*steps: Object, use_regex: bool = False) -> Object:
    sequence = step("Sequence", pretokenizers=[*steps, byte_level(use_regex=use_regex)])
    return {"pre_tokenizer": sequence, "decoder": byte_level()}


def template(ids: dict[str, int], *items: str) -> Object:
    single = [{"Sequence" if item == "A" else "SpecialToken": {"id": item, "type_id": 0}} for item in items]
    tokens = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in ids.items()}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    return step("TemplateProcessing", single=single, pair=pair, special_tokens=tokens)


def byte_level_fixtures() -> Iterator[Fixture]:
    speller = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = [speller.pre_tokenize_str(text)[0][0] for text in TEXTS[1:14]]
    model = train(spelled, 480, sorted(pre_tokenizers.ByteLevel.alphabet()), [])
    size = len(model["vocab"])
    tokens = [added("<s>"), added("</s>"), added("<|endoftext|>"), added("<|im_end|>")]
    tokens += [added("<think>", special=False), added("</think>", special=False)]
    ids = {"<s>": size, "</s>": size + 1}
    nfc = {"normalizer": step("NFC")}
    digits = then_bytes(step("Digits", individual_digits=True), use_regex=True)
    gpt2_class = {"tokenizer_class": "GPT2Tokenizer"}

    old_model = model | {"merges": [" ".join(pair) for pair in model["merges"]]}
    plain = {"pre_tokenizer": byte_level(), "post_processor": byte_level(), "decoder": byte_level()}
    yield Fixture("gpt2", old_model, plain, tokens, gpt2_class | {"add_prefix_space": True})
    # The class drops the Digits of the file in the first, and is itself passed over in the second.
    yield Fixture("smollm2", old_model, digits, tokens, gpt2_class | {"eos_token": "<|im_end|>"})
    config = gpt2_class | {"clean_up_tokenization_spaces": True, "add_bos_token": True, "bos_token": "<s>"}
    yield Fixture("granite", model, digits, tokens, config, "granitemoe")

    listed = {str(size + i): token for i, token in enumerate(tokens)}
    config = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "added_tokens_decoder": listed}
    yield Fixture("qwen3", model, nfc | then_bytes(split(QWEN_WORDS)), tokens, config, "qwen3")
    config = {"tokenizer_class": "LlamaTokenizerFast", "additional_special_tokens": ["<think>", "<left>"]}
    yield Fixture("qwen2_misnamed", model, digits, tokens, config, "qwen2")
    yield Fixture("qwen3_5", model, digits, tokens, {"tokenizer_class": None}, "qwen3_5")

    whole_words = model | {"merges": model["merges"][:60], "ignore_merges": True}
    processors = step("Sequence", processors=[byte_level(), template(ids, "<s>", "A")])
    stages = then_bytes(split(GPT4_WORDS)) | {"post_processor": processors}
    yield Fixture("llama3", whole_words, stages, tokens, {"eos_token": "</s>", "add_bos_token": False})
    stages = then_bytes(split(GPT4_WORDS)) | {"post_processor": template(ids, "</s>", "<s>", "A", "</s>")}
    yield Fixture("glm", model, stages, tokens, model_type="glm4_moe")
    yield Fixture("tekken", model, then_bytes(split(TEKKEN_WORDS)), tokens, model_type="mistral")
    stages = then_bytes(*map(split, DEEPSEEK_WORDS)) | {"normalizer": step("Sequence", normalizers=[])}
    config = {"tokenizer_class": "LlamaTokenizerFast", "eos_token": {"__type": "AddedToken", **added("</s>")}}
    yield Fixture("deepseek", model, stages, [*tokens, added("\u72d0\u72f8")], config, "deepseek_v3")
    stages = then_bytes(split(r"\s+$|\p{Han}+|\w+|x*"), step("Digits", individual_digits=False))
    yield Fixture("regex_dialect", model, stages)

    flagged = [added("<left>", lstrip=True), added("<right>", rstrip=True)]
    flagged += [added("ox", special=False, single_word=True), added("r\u00e9d", False, normalized=True)]
    flagged += [added(content, special=False) for content in ["<a", "<ab", "<abc>", "b><"]]
    config = {"image_token": "<think>", "extra_special_tokens": {"audio_token": "</think>"}}
    files: dict[str, Object] = {
        "special_tokens_map.json": {"eos_token": added("</s>", rstrip=True), "pad_token": "Maple"},
        "added_tokens.json": {"<|im_end|>": size + 20},
    }
    yield Fixture("added_tokens", model, nfc | plain, flagged, config, other_files=files)


def sentencepiece_fixtures() -> Iterator[Fixture]:
    names = ["<unk>", "<s>", "</s>"]
    corpus = ["\u2581" + text.replace(" ", "\u2581") for text in [*TEXTS[1:6], "Maple fox\u72d0"]]
    model = train(corpus, 380, [], names + [f"<0x{byte:02X}>" for byte in range(256)])
    model |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokens = [added(name) for name in names]
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    spaces = step("Replace", pattern={"String": " "}, content="\u2581")
    chain = [step("Replace", pattern={"String": "\u2581"}, content=" "), step("ByteFallback"), step("Fuse")]
    common = {
        "post_processor": template({"<s>": 1}, "<s>", "A"),
        "decoder": step("Sequence", decoders=[*chain, step("Strip", content=" ", start=1, stop=0)]),
    }
    old = common | {"normalizer": step("Sequence", normalizers=[step("Prepend", prepend="\u2581"), spaces])}
    llama_class = config | {"tokenizer_class": "LlamaTokenizer"}

    yield Fixture("mixtral", model, old, tokens, llama_class, "mixtral")
    normalized = [added(name, normalized=True) for name in names]
    yield Fixture("normalized_specials", model, old, normalized, config)
    yield Fixture("llama2", model, old, tokens, llama_class)
    yield Fixture("llama2_legacy", model, old, tokens, llama_class | {"legacy": True})
    yield Fixture("llama2_no_prefix", model, old, tokens, llama_class | {"add_prefix_space": False})
    for scheme, splits in [("always", True), ("first", False), ("never", True)]:
        metaspace = step("Metaspace", replacement="\u2581", prepend_scheme=scheme, split=splits)
        yield Fixture(f"metaspace_{scheme}", model, common | {"pre_tokenizer": metaspace}, tokens, config)
    metaspace = step("Metaspace", replacement="\u2581", prepend_scheme="first", split=True)
    stages = {"pre_tokenizer": metaspace, "decoder": metaspace}
    yield Fixture("unk_fused", model | {"byte_fallback": False}, stages, tokens)
    yield Fixture("unk_unfused", model | {"byte_fallback": False, "fuse_unk": False}, stages, tokens)


def split_fixtures() -> Iterator[Fixture]:
    """Every word is one token here, and without a decoder the words come back with spaces between them."""
    words = ["".join(letters) for n in range(1, 5) for letters in itertools.product("a-", repeat=n)]
    model = step("BPE", vocab={word: i for i, word in enumerate(words)}, merges=[], ignore_merges=True)
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for invert in [False, True]:
            splitter = step("Split", pattern={"String": "-"}, behavior=behavior, invert=invert)
            name = f"split_{behavior.lower()}{'_inverted' * invert}"
            yield Fixture(name, model, {"pre_tokenizer": splitter}, texts=SPLIT_TEXTS)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def write_tokenizer(fixture: Fixture, folder: Path) -> None:
    vocab = fixture.model["vocab"]
    new_ids = itertools.count(len(vocab))
    added_tokens = [
        {"id": vocab[token["content"]] if token["content"] in vocab else next(new_ids), **token}
        for token in fixture.added_tokens
    ]
    files = {
        "tokenizer.json": {"version": "1.0", "added_tokens": added_tokens, "model": fixture.model}
        | fixture.stages,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"} | fixture.config,
        "config.json": {"model_type": fixture.model_type},
    }
    folder.mkdir(parents=True)
    for name, contents in (files | fixture.other_files).items():
        write_json(folder / name, contents)


def expected_values(folder: Path, texts: Sequence[str]) -> Object:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    size = len(tokenizer)
    rng = random.Random(0)
    encodings = [[text, tokenizer.encode(text, add_special_tokens=False)] for text in texts]
    # Whole texts, then slices that cut characters apart, then any ids at all, even beyond the vocabulary.
    joined = tokenizer.encode("".join(texts), add_special_tokens=False)
    starts = [rng.randrange(len(joined)) for _ in range(16)]
    sequences = [tokenizer.encode(text) for text in [*texts[2:4], *texts[11:13], *texts[15:]]]
    sequences += [joined[start : start + 5] for start in starts]
    sequences += [[rng.randrange(size + 8) for _ in range(6)] for _ in range(12)]
    return {
        "size": size,
        "eos_token": tokenizer.eos_token_id,
        "last_pieces": tokenizer.convert_ids_to_tokens(list(range(size - 12, size))),
        "with_special_tokens": [texts[2], tokenizer.encode(texts[2], add_special_tokens=True)],
        "encodings": encodings,
        "decodings": [
            [ids, tokenizer.decode(ids), tokenizer.decode(ids, skip_special_tokens=True)] for ids in sequences
        ],
    }


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for fixture in [*byte_level_fixtures(), *sentencepiece_fixtures(), *split_fixtures()]:
        folder = FIXTURES / fixture.name
        write_tokenizer(fixture, folder)
        write_json(folder / "expected.json", expected_values(folder, fixture.texts))


if __name__ == "__main__":
    main()
