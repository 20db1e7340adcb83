#!/usr/bin/env python3
"""Write tests/fixtures/pooling: tiny models that embed or score, with what sentence-transformers gives."""

import json
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling
from tokenizers import Tokenizer, models
from transformers import AutoConfig, PreTrainedTokenizerFast

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "pooling"
VOCAB_SIZE = 512
WIDTH = 24
MAX_LENGTH = 110
LENGTHS = (1, 2, 7, 17, 40, MAX_LENGTH)
PAD, NO, YES = 1, 20, 21
SIZES = {"vocab_size": VOCAB_SIZE, "hidden_size": WIDTH, "intermediate_size": 40, "num_hidden_layers": 2}
ENCODER = {**SIZES, "num_attention_heads": 3, "max_position_embeddings": 128}
ROBERTA = {**ENCODER, "type_vocab_size": 1, "pad_token_id": PAD, "layer_norm_eps": 1e-5}
DECODER = {
    **SIZES,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
}


def write_json(file: Path, value: object) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(value) + "\n")


def randomize(module: torch.nn.Module) -> None:
    """Biases and gains start as zeros and ones, which would hide a mistake in them."""
    for name, weights in module.named_parameters():
        is_gain = weights.ndim == 1 and name.endswith("weight")
        weights.normal_(1 if is_gain else 0, 0.25)


def save_model(folder: Path, architecture: str, model_type: str, **settings: Any) -> None:
    """With a tokenizer, which sentence-transformers needs for loading."""
    model = getattr(transformers, architecture)(AutoConfig.for_model(model_type, **settings))
    randomize(model)
    model.half().save_pretrained(folder)
    names = {PAD: "<pad>", NO: "no", YES: "yes"}
    vocabulary = {names.get(token, f"t{token}"): token for token in range(VOCAB_SIZE)}
    PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=Tokenizer(models.WordLevel(vocabulary, "t0")),
        pad_token="<pad>",
        model_max_length=MAX_LENGTH,
    ).save_pretrained(folder)


def rename_tensors(folder: Path, rename: Callable[[str], str], **more: torch.Tensor) -> None:
    file = folder / "model.safetensors"
    tensors = {rename(name): tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors | more, file, {"format": "pt"})


def write_old_modules(folder: Path, mode: str, **settings: Any) -> None:
    """As releases 2 to 5 did, and so as most published models have them."""
    types = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{name}"}
        for i, (path, name) in enumerate(types.items())
    ]
    write_json(folder / "modules.json", modules)
    modes = {"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH, **modes})
    write_json(folder / "config_sentence_transformers.json", settings)


def bert_mean(folder: Path) -> None:
    save_model(folder, "BertModel", "bert", **ENCODER)
    rename_tensors(folder, str, **{"embeddings.position_ids": torch.arange(128)[None]})
    write_old_modules(folder, "mean_tokens")
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": MAX_LENGTH, "do_lower_case": False})
    (folder / "tokenizer_config.json").write_text(
        (folder / "tokenizer_config.json").read_text().replace(str(MAX_LENGTH), "128")
    )


def bert_modules(folder: Path) -> None:
    save_model(folder, "BertModel", "bert", **ENCODER, hidden_act="relu")
    after_pooling = [
        Dense(len(Pooling.POOLING_MODES) * WIDTH, 20),
        Normalize(),
        Dense(20, 20, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        LayerNorm(20),
        Dense(20, 9, activation_function=torch.nn.Identity(), use_residual=True),
    ]
    for module in after_pooling:
        randomize(module)
    pooling = Pooling(WIDTH, Pooling.POOLING_MODES[::-1], include_prompt=False)
    modules = [Transformer(str(folder)), pooling, *after_pooling]
    SentenceTransformer(modules=modules, prompts={"query": "t5 t6 "}).save(str(folder))


def bert_pretraining(folder: Path) -> None:
    save_model(folder, "BertForPreTraining", "bert", **ENCODER, hidden_act="gelu_new")
    rename_tensors(
        folder, lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
    )


def bert_cross_encoder(folder: Path) -> None:
    activation = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    save_model(folder, "BertForSequenceClassification", "bert", **ENCODER, num_labels=1, **activation)


def xlm_roberta_cls(folder: Path) -> None:
    save_model(folder, "XLMRobertaModel", "xlm-roberta", **ROBERTA)
    write_old_modules(folder, "cls_token")


def xlm_roberta_cross_encoder(folder: Path) -> None:
    save_model(folder, "XLMRobertaForSequenceClassification", "xlm-roberta", **ROBERTA, num_labels=1)
    CrossEncoder(str(folder)).save(str(folder))


def camembert_masked_lm(folder: Path) -> None:
    save_model(folder, "CamembertForMaskedLM", "camembert", **ROBERTA)


def qwen3_embedding(folder: Path) -> None:
    save_model(folder, "Qwen3ForCausalLM", "qwen3", **DECODER)
    rename_tensors(folder, lambda name: name.removeprefix("model."))
    write_old_modules(folder, "lasttoken", prompts={"query": "Instruct: search\nQuery:", "document": ""})


def qwen3_reranker(folder: Path) -> None:
    save_model(folder, "Qwen3ForCausalLM", "qwen3", **DECODER)
    CrossEncoder(str(folder)).save(str(folder))


def qwen3_classifier(folder: Path) -> None:
    save_model(folder, "Qwen3ForSequenceClassification", "qwen3", **DECODER, num_labels=1, pad_token_id=PAD)


def llama_weighted_mean(folder: Path) -> None:
    save_model(folder, "LlamaModel", "llama", **DECODER)
    write_old_modules(folder, "weightedmean_tokens")


def expected_cases(folder: Path, *, scores: bool) -> list[dict[str, Any]]:
    load = CrossEncoder if scores else SentenceTransformer
    model: Any = load(str(folder), model_kwargs={"dtype": torch.float32}).eval()
    config = json.loads((folder / "config.json").read_text())
    cases = []
    for length in LENGTHS:
        tokens = torch.randint(PAD + 1, VOCAB_SIZE, (1, length))
        if length == LENGTHS[-2]:
            tokens[0, 5] = PAD  # in the text itself, where RoBERTa's positions pass over it
        features: dict[str, Any] = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        case: dict[str, Any] = {"tokens": tokens[0].tolist()}
        if config.get("type_vocab_size", 1) > 1 and length % 2 == 1:
            features["token_type_ids"] = (torch.arange(length)[None] > length // 3).long()
            case["token_types"] = features["token_type_ids"][0].tolist()
        if not scores and not model[1].include_prompt:
            features["prompt_length"] = case["first_pooled_token"] = min(length - 1, 3)
        outputs = model(features)
        if scores:
            pooled = model.activation_fn(outputs["scores"])
        else:
            pooled = outputs["sentence_embedding"]
            if not (folder / "modules.json").exists():
                pooled = torch.nn.functional.normalize(pooled)
        cases.append(case | {"pooled": [round(value, 7) for value in pooled[0].tolist()]})
    return cases


def main() -> None:
    torch.set_grad_enabled(False)
    embedders = (
        bert_mean,
        bert_modules,
        bert_pretraining,
        xlm_roberta_cls,
        camembert_masked_lm,
        qwen3_embedding,
        llama_weighted_mean,
    )
    scorers = (bert_cross_encoder, xlm_roberta_cross_encoder, qwen3_reranker, qwen3_classifier)
    for write in embedders + scorers:
        folder = FIXTURES / write.__name__.replace("_", "-")
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(zlib.crc32(folder.name.encode()))
        write(folder)
        write_json(folder / "expected.json", {"cases": expected_cases(folder, scores=write in scorers)})
        for name in ("tokenizer.json", "README.md"):
            (folder / name).unlink(missing_ok=True)


if __name__ == "__main__":
    main()
