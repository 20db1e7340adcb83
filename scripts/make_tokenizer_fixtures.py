"""Writes tests/fixtures/tokenizers: small tokenizers of every supported style, and what the tokenizers library
makes of some awkward texts and token sequences with each. tests/fixtures/vectors/tokenizer_stages.json has
what single stages make of every code point, and what patterns match.

Usage: python scripts/make_tokenizer_fixtures.py
"""

import base64
import collections
import itertools
import json
import random
import shutil
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

from chars_map import compile_chars_map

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
    "a\n\n1. b\n\n  2",
    "\u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e35 a\U00031350\U00011f50 x\u1c89 a\u1df9\u0301\u0323",
]
# Each is a start and a part to repeat: words that are merged in several windows.
LONG_WORDS = [("", "-"), ("x", " "), ("", "thefox"), ("\u72d0", "red \u0e2a\U0001f98a,")]
ENCODER_TEXTS = [
    *TEXTS,
    "[CLS]The[MASK] [mask] fox [UNK]<mask> a <mask>",
    "I do not, don't . ? ! ' s ' ve 're",
    "\u0130stanbul \u039f\u0394\u039f\u03a3 \u1e9e \ufb01x \uff26\uff4f\uff58 \ufdfa",
    "a" * 12 + " " + "a" * 13 + " " + "fox" * 33 + " " + "fox" * 34,
    "<unk> <unk>\u0416\u0416<unk>x \u0416a\u0416 <pad",
    "\xa0\u0301 \uff26\u0301\u0301 e\u0301\u0301 \u0600\uff26\u0301 \r\n\u0301 x\u200b\u0301",
]
PAIRS = [("The red fox", "ran."), ("", "fox"), ("fox", "")]
SPLIT_TEXTS = ["a-a--a", "--a-", "-", "aa", "a---", "-a"]

GPT4_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = GPT4_WORDS.replace("{1,3}", "")
QWEN3_5_WORDS = QWEN_WORDS.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_WORDS = (
    TEKKEN_WORDS.replace(f"{LOWER}+", f"{LOWER}+{CONTRACTION}")
    .replace(f"{LOWER}*", f"{LOWER}*{CONTRACTION}")
    .replace(r"|\p{N}|", r"|\p{N}{1,3}|")
)
DEEPSEEK_WORDS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    (
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
]

# Every construct, and above all those that mean something else to other engines.
PATTERNS = r"""
    ^ $ \A. .\z \Z . (?m:.) \R \N+ \s+$ (?:\s\s)+$ x* \Ga| \b \B \w+ \W [\w] [\W] \h+ \H\d\D
    \v|\e|\x41|\u00e9|\x{72D0} a{2} a{,2} a{2,} a{1,2}? a{2}? a{1,2}+ a{x a{,} a+?b a*+a a++ (?>a|ab)c
    (?:ab|a)+c (?:a|b){2,3}?c (a)(b)? a?+b (?<=a|bc)x (?<!\s)x (?=(\d{3})+(?!\d)) \d{1,3}(?=(?:\d{3})*\b)
    (?i:'s|'t|k) a(?i)b|c (?i)[a-c](?-i:x) (?i:[^a-z]) []a] [a-] [a-c-e] [--a] [^a[bc]&&[^c]]
    [^(\s|[.,!?])]+ [\p{L}&&[^\p{Han}]]+ \p{^L}+ [\P{L}a]+ \p{han} \-\/
"""
PATTERN_TEXTS = [
    "a\nb  \r\n\n  x \n",
    "aaaaa abc abac aab baab a{x a{,} ax bcx cx",
    "aB aC c Ax AX 'S '\u017f \u212a \u00df",
    "1234567 12345x f9g a\u00b2 -/ e]d (a|b.) \v\x1b",
    "\u00e9\u72d0\u3002\u304d\u200c\u0301\u180e\x85",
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
    # What the other files come to, in the terms of tokenizer.json. The library reads no other.
    meant_stages: Object = field(default_factory=dict)
    meant_tokens: Sequence[Object] = ()
    # Or else the oracle is what AutoTokenizer makes of the folder, which may then have only vocab.txt.
    follows_class: bool = False
    has_vocab_txt: bool = False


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
    spelled = [speller.pre_tokenize_str(text)[0][0] for text in [*TEXTS[1:14], *TEXTS[-2:], "-" * 9]]
    model = train(spelled, 520, sorted(pre_tokenizers.ByteLevel.alphabet()), [])
    size = len(model["vocab"])
    tokens = [added("<s>"), added("</s>"), added("<|endoftext|>"), added("<|im_end|>")]
    tokens += [added("<think>", special=False), added("</think>", special=False)]
    ids = {"<s>": size, "</s>": size + 1}
    nfc = {"normalizer": step("NFC")}
    digits = then_bytes(step("Digits", individual_digits=True), use_regex=True)
    gpt2_class = {"tokenizer_class": "GPT2Tokenizer"}

    old_model = model | {"merges": [" ".join(pair) for pair in model["merges"]]}
    plain = {"pre_tokenizer": byte_level(), "post_processor": byte_level(), "decoder": byte_level()}
    config: Object = gpt2_class | {"add_prefix_space": True}
    meant = {"pre_tokenizer": byte_level(add_prefix_space=True)}
    yield Fixture("gpt2", old_model, plain, tokens, config, meant_stages=meant)
    config = gpt2_class | {"eos_token": "<|im_end|>", "add_prefix_space": False}
    yield Fixture("smollm2", old_model, digits, tokens, config)
    config = gpt2_class | {"clean_up_tokenization_spaces": True, "add_bos_token": True, "bos_token": "<s>"}
    meant = {"post_processor": template(ids, "<s>", "A")}
    yield Fixture("granite", model, digits, tokens, config, "granitemoe", meant_stages=meant)

    listed = {str(size + i): token for i, token in enumerate([*tokens, added("<left>", lstrip=True)])}
    config = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "added_tokens_decoder": listed}
    config |= {"fix_mistral_regex": True, "add_bos_token": False, "bos_token": None}
    stages = nfc | then_bytes(split(QWEN_WORDS))
    yield Fixture(
        "qwen3", model, stages, tokens, config, "qwen3", meant_tokens=[added("<left>", lstrip=True)]
    )
    config = {"tokenizer_class": "LlamaTokenizerFast", "additional_special_tokens": ["<think>", "<left>"]}
    config |= {"extra_special_tokens": {}}
    yield Fixture("qwen2_misnamed", model, digits, tokens, config, "qwen2", meant_tokens=[added("<left>")])
    stages = nfc | then_bytes(split(QWEN3_5_WORDS))
    yield Fixture("qwen3_5", model, stages, tokens, {"tokenizer_class": "Qwen2Tokenizer"}, "qwen3_5")

    whole_words = model | {"merges": model["merges"][:60], "ignore_merges": True}
    processors = step("Sequence", processors=[byte_level(), template(ids, "<s>", "A")])
    stages = then_bytes(split(GPT4_WORDS)) | {"post_processor": processors}
    yield Fixture("llama3", whole_words, stages, tokens, {"eos_token": "</s>"})
    config = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": False, "add_eos_token": True}
    meant = {"post_processor": template(ids, "A", "</s>")}
    yield Fixture("eos_for_bos", model, stages, tokens, config, meant_stages=meant)
    stages = then_bytes(split(GPT4_WORDS)) | {"post_processor": template(ids, "</s>", "<s>", "A", "</s>")}
    yield Fixture("glm", model, stages, tokens, model_type="glm4_moe")
    yield Fixture(
        "tekken", model, then_bytes(split(TEKKEN_WORDS)), tokens, {"add_prefix_space": True}, "mistral"
    )
    config, meant = {"fix_mistral_regex": True}, then_bytes(split(TEKKEN_WORDS))
    yield Fixture(
        "tekken_fixed", model, then_bytes(split(GPT4_WORDS)), tokens, config, "mistral", meant_stages=meant
    )
    stages = then_bytes(*map(split, DEEPSEEK_WORDS)) | {"normalizer": step("Sequence", normalizers=[])}
    config = {"tokenizer_class": "LlamaTokenizerFast", "eos_token": {"__type": "AddedToken", **added("</s>")}}
    yield Fixture("deepseek", model, stages, [*tokens, added("\u72d0\u72f8")], config, "deepseek_v3")
    yield Fixture("gpt_oss", whole_words, then_bytes(split(O200K_WORDS)), tokens, model_type="gpt_oss")
    stages = nfc | then_bytes(split(O200K_WORDS, "Removed", invert=True))
    yield Fixture("minimax_m2", model, stages, tokens, gpt2_class, "minimax_m2")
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
    meant_tokens = [added("<|im_end|>", special=False, normalized=True), added("</s>", rstrip=True)]
    meant_tokens += [added("Maple"), added("<think>"), added("</think>")]
    yield Fixture(
        "added_tokens", model, nfc | plain, flagged, config, other_files=files, meant_tokens=meant_tokens
    )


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
    yield Fixture("llama2", model, old, tokens, llama_class | {"legacy": False, "add_bos_token": True})
    bare = common | {"normalizer": spaces, "decoder": step("Sequence", decoders=chain)}
    no_prefix = llama_class | {"add_prefix_space": False}
    yield Fixture("llama2_no_prefix", model, old, tokens, no_prefix, meant_stages=bare)
    at_spaces = step("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False)
    gemma = bare | {"pre_tokenizer": at_spaces, "post_processor": template({}, "A")}
    gemma_class: Object = config | {"tokenizer_class": "GemmaTokenizer", "eot_token": "<left>"}
    gemma_class |= {"extra_special_tokens": ["<right>"], "response_schema": {"type": "object"}}
    yield Fixture("gemma4", model, gemma, [*tokens, added("<left>"), added("<right>")], gemma_class, "gemma4")
    first = step("Metaspace", replacement="\u2581", prepend_scheme="first", split=False)
    prefix, meant = llama_class | {"add_prefix_space": True}, common | {"pre_tokenizer": first}
    yield Fixture("llama2_prefix", model, bare, tokens, prefix, meant_stages=meant)
    for scheme, splits in [("always", True), ("first", False), ("never", True)]:
        metaspace = step("Metaspace", replacement="\u2581", prepend_scheme=scheme, split=splits)
        yield Fixture(f"metaspace_{scheme}", model, common | {"pre_tokenizer": metaspace}, tokens, config)
    metaspace = step("Metaspace", replacement="\u2581", prepend_scheme="first", split=True)
    stages = {"pre_tokenizer": metaspace, "decoder": metaspace}
    yield Fixture("unk_fused", model | {"byte_fallback": False}, stages, tokens)
    yield Fixture("unk_unfused", model | {"byte_fallback": False, "fuse_unk": False}, stages, tokens)


def chars_map(replacements: dict[str, str]) -> Object:
    table = base64.b64encode(compile_chars_map(replacements)).decode()
    return step("Precompiled", precompiled_charsmap=table)


def bert_normalizer(**settings: bool) -> Object:
    usual = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return step("BertNormalizer", **usual | settings)


def frequent_parts(words: Iterable[str], count: int) -> list[str]:
    """Every character but the rarest, then the likeliest runs of two to four."""
    runs = collections.Counter(
        word[i : i + n] for word in words for n in range(1, 5) for i in range(len(word) - n + 1)
    )
    ranked = sorted(runs, key=lambda run: (len(run) > 1, -runs[run], run))
    return [run for run in ranked if run not in "\u0416\U0001f98a"][:count]


def word_piece_fixtures() -> Iterator[Fixture]:
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    text = " ".join(ENCODER_TEXTS[:12])
    parts = frequent_parts([*text.split(), *text.lower().split()], 220)
    pieces = [*names, *parts, *(f"##{part}" for part in parts), "do not", "n't", "'ve", "?", "!", "i\u0307"]
    vocab = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    model |= {"vocab": vocab}
    stages: Object = {
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "normalizer": bert_normalizer(),
        "pre_tokenizer": step("BertPreTokenizer"),
        "post_processor": step("BertProcessing", cls=["[CLS]", 2], sep=["[SEP]", 3]),
        "decoder": step("WordPiece", prefix="##", cleanup=True),
    }
    common: Object = {"added_tokens": [added(name) for name in names], "texts": ENCODER_TEXTS}
    by_class: Object = common | {"model_type": "bert", "follows_class": True}
    bert = {"tokenizer_class": "BertTokenizer"}
    yield Fixture("bert", model, stages, config=bert, **by_class)
    config: Object = {"tokenizer_class": None, "do_lower_case": False, "tokenize_chinese_chars": False}
    yield Fixture("bert_cased_by_config", model, stages, config=config, **by_class)
    config = bert | {"strip_accents": False, "mask_token": "<mask>"}
    yield Fixture("bert_vocab_txt", model, {}, config=config, has_vocab_txt=True, **by_class)

    short_words = step("WordPiece", **model | {"max_input_chars_per_word": 12})
    normalizer = step("Sequence", normalizers=[step("NFKD"), step("StripAccents")])
    splitters = [step("WhitespaceSplit"), step("Punctuation", behavior="Contiguous")]
    stages |= {"normalizer": normalizer, "pre_tokenizer": step("Sequence", pretokenizers=splitters)}
    stages |= {"decoder": step("WordPiece", prefix="##", cleanup=False)}
    yield Fixture("word_piece", short_words, stages, config={"do_lower_case": True}, **common)
    files = {"sentence_bert_config.json": {"do_lower_case": True}}
    meant = {"normalizer": step("Sequence", normalizers=[step("Lowercase"), normalizer])}
    yield Fixture("lowercased_first", short_words, stages, other_files=files, meant_stages=meant, **common)


def unigram_fixtures() -> Iterator[Fixture]:
    names = ["<s>", "<pad>", "</s>", "<unk>"]
    words = [f"\u2581{word}" for word in " ".join([*ENCODER_TEXTS[:12], "-----"]).split()]
    rng = random.Random(0)
    # Few different scores, so that many ways through a word are as good as each other.
    scored = [[part, -rng.randrange(8, 24) / 4] for part in [*frequent_parts(words, 240), "\u0416a"]]
    model: Object = {"unk_id": 3, "vocab": [*([name, 0.0] for name in names), *scored]}
    table = {"\t": " ", "\r": " ", "\xa0": " ", "\x7f": "", "\u200b": " ", "\ufb01": "fi", "\uff26": "F"}
    table |= {"e\u0301": "\xe9", "\u1112\u1161": "\ud558", "\xbd": "1\u20442"}
    spaces = step("Replace", pattern={"Regex": " {2,}"}, content=" ")
    metaspace = step("Metaspace", replacement="\u2581", add_prefix_space=True)
    stages = {
        "normalizer": step("Sequence", normalizers=[chars_map(table), spaces]),
        "pre_tokenizer": metaspace,
        "post_processor": step(
            "RobertaProcessing", cls=["<s>", 0], sep=["</s>", 2], trim_offsets=True, add_prefix_space=False
        ),
        "decoder": metaspace,
    }
    tokens = [*map(added, names), added("<mask>", lstrip=True)]
    yield Fixture("unigram", model, stages, tokens[:3], texts=ENCODER_TEXTS)
    config = {"tokenizer_class": "XLMRobertaTokenizer"}
    yield Fixture(
        "xlm_roberta", model, stages, tokens, config, "xlm-roberta", texts=ENCODER_TEXTS, follows_class=True
    )
    with_bytes = model["vocab"] + [[f"<0x{byte:02X}>", 0.0] for byte in range(0xF0)]
    strip = step("Strip", strip_left=False, strip_right=True)
    stages |= {
        "normalizer": step("Sequence", normalizers=[step("Nmt"), step("NFKC"), strip]),
        "pre_tokenizer": metaspace | {"split": False},
        "post_processor": template({"</s>": 2}, "A", "</s>"),
    }
    model = step("Unigram", unk_id=3, vocab=with_bytes, byte_fallback=True)
    yield Fixture("unigram_bytes", model, stages, tokens[:3], texts=ENCODER_TEXTS)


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
    if isinstance(vocab, list):
        vocab = {piece: i for i, (piece, _) in enumerate(vocab)}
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
    if fixture.has_vocab_txt:
        del files["tokenizer.json"]
        (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in vocab), encoding="utf-8")
    for name, contents in (files | fixture.other_files).items():
        write_json(folder / name, contents)


def load_oracle(fixture: Fixture, folder: Path) -> Tokenizer:
    tokenizer: Tokenizer
    if fixture.follows_class:
        tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    else:
        contents = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
        tokenizer = Tokenizer.from_str(json.dumps(contents | fixture.meant_stages))
        tokenizer.add_tokens([AddedToken(**token) for token in fixture.meant_tokens])
    tokenizer.no_truncation()
    return tokenizer


def expected_values(fixture: Fixture, tokenizer: Tokenizer) -> Object:
    def encode(text: str, *, add_special_tokens: bool = False) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def long_word(start: str, part: str, count: int = 9001) -> list[object]:
        return [start, part, count, checksum(map(str, encode(start + part * count)))]

    texts = fixture.texts
    size = tokenizer.get_vocab_size()
    eos = (fixture.config | fixture.other_files.get("special_tokens_map.json", {})).get("eos_token")
    rng = random.Random(0)
    # Whole texts, then slices that cut characters apart, then any ids at all, even beyond the vocabulary.
    joined = encode("".join(texts))
    starts = [rng.randrange(len(joined)) for _ in range(16)]
    sequences = [encode(text, add_special_tokens=True) for text in [*texts[2:4], *texts[11:13], *texts[15:]]]
    sequences += [joined[start : start + 5] for start in starts]
    sequences += [[rng.randrange(size + 8) for _ in range(6)] for _ in range(12)]
    pairs = [(pair, tokenizer.encode(*pair)) for pair in PAIRS if texts is ENCODER_TEXTS]
    framed = {"pairs": [[*pair, encoding.ids, encoding.type_ids] for pair, encoding in pairs]}
    return (framed if pairs else {}) | {
        "size": size,
        "eos_token": eos and tokenizer.token_to_id(eos if isinstance(eos, str) else eos["content"]),
        "last_pieces": [tokenizer.id_to_token(number) for number in range(size - 12, size)],
        "with_special_tokens": [texts[2], encode(texts[2], add_special_tokens=True)],
        "encodings": [[text, encode(text)] for text in texts],
        "long_words": [long_word(*word) for word in LONG_WORDS],
        "decodings": [
            [ids, *(tokenizer.decode(ids, skip_special_tokens=skips) for skips in (False, True))]
            for ids in sequences
        ],
    }


def checksum(parts: Iterable[str]) -> int:
    return zlib.crc32("".join(f"{part}|" for part in parts).encode())


def every_code_point_cases() -> Iterator[Object]:
    """Each stage, on a text that has every code point in turn between `before` and `after`."""
    characters = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    categories = "|".join(
        rf"\p{{{name}}}+" for name in ["Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Cf", "Cn", "Z"]
    )
    patterns = [TEKKEN_WORDS, DEEPSEEK_WORDS[2], categories, r"\w+|\s+", r"\d+|\p{Han}+|\p{Latin}+|\p{Thai}+"]
    splitters = [
        *map(split, patterns),
        split("(?i:[a-z])"),
        byte_level(),
        step("Whitespace"),
        step("WhitespaceSplit"),
        step("BertPreTokenizer"),
        step("Punctuation", behavior="MergedWithNext"),
    ]
    cases = [({"pre_tokenizer": splitter}, "", "") for splitter in splitters]
    cases += [({"pre_tokenizer": step("Digits", individual_digits=True)}, "", "")]
    cases += [({"normalizer": step("NFC")}, *around) for around in [("", ""), ("a\u0345", "\u0334\u0307")]]
    cases += [({"normalizer": step("NFC")}, "\uac00", "\u0301")]
    cases += [({"normalizer": step(form)}, "a\u0345", "\u0334") for form in ["NFD", "NFKD", "NFKC"]]
    plain = [step("Lowercase"), step("StripAccents"), step("Nmt"), bert_normalizer(strip_accents=False)]
    cases += [({"normalizer": normalizer}, "", "") for normalizer in plain]
    cases += [({"normalizer": bert_normalizer(lowercase=False, strip_accents=True)}, "", "")]
    clusters = {"normalizer": chars_map({"a": "A", "\u0301": "'"})}
    cases += [(clusters, *around) for around in [("a", "a\u0302"), ("", "\u0301\u0302")]]
    for stage, before, after in cases:
        tokenizer = Tokenizer.from_str(json.dumps({"model": step("BPE", vocab={}, merges=[])} | stage))
        text = "".join(before + character + after for character in characters)
        if tokenizer.normalizer:
            words = [tokenizer.normalizer.normalize_str(text)]
        else:
            words = [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
        yield {"stage": stage, "before": before, "after": after, "checksum": checksum(words)}


def pattern_cases() -> Iterator[list[object]]:
    """Each pattern, and some texts with # for every match."""
    for pattern in PATTERNS.split():
        replace = normalizers.Replace(Regex(pattern), "#")
        yield [pattern, [replace.normalize_str(text) for text in PATTERN_TEXTS]]


def composition_cases() -> list[list[str]]:
    """All that Python's Unicode takes apart, which is more than the library puts together."""
    pairs = (unicodedata.normalize("NFD", chr(point)) for point in range(0x11000, 0x12000))
    texts = [*(pair for pair in pairs if len(pair) > 1), "\U000105d2\u0307", "\u0301\u0323e\u0302\u0323"]
    return [[text, normalizers.NFC().normalize_str(text)] for text in texts]


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    kinds = [
        byte_level_fixtures,
        sentencepiece_fixtures,
        word_piece_fixtures,
        unigram_fixtures,
        split_fixtures,
    ]
    for fixture in (fixture for kind in kinds for fixture in kind()):
        folder = FIXTURES / fixture.name
        write_tokenizer(fixture, folder)
        write_json(folder / "expected.json", expected_values(fixture, load_oracle(fixture, folder)))
    stages = {
        "every_code_point": list(every_code_point_cases()),
        "compositions": composition_cases(),
        "pattern_texts": PATTERN_TEXTS,
        "patterns": list(pattern_cases()),
    }
    write_json(FIXTURES.parent / "vectors" / "tokenizer_stages.json", stages)


if __name__ == "__main__":
    main()
