"""Published models as llama.cpp's own tools convert and quantise them.

LLAMA_CPP_SOURCE names the folder of convert_hf_to_gguf.py, which needs sentencepiece, and llama-quantize is
on the PATH. The files are kept, since quantising takes minutes.
"""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

import oracle
import tiny_models
from conftest import Published
from server_process import serve
from test_numbers import PASSAGE, served_logprobs

SOURCE = Path(os.environ.get("LLAMA_CPP_SOURCE", ""))

pytestmark = pytest.mark.skipif(
    not (SOURCE / "convert_hf_to_gguf.py").exists() or not shutil.which("llama-quantize"),
    reason="it needs llama.cpp's source in LLAMA_CPP_SOURCE, and llama-quantize on the PATH",
)


def gguf_file(model: Published, kind: str) -> Path:
    path = oracle.CACHE.with_name("gguf") / f"{model.folder.name}-{kind}.gguf"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    if kind == "BF16":
        converter = SOURCE / "convert_hf_to_gguf.py"
        flags = ["--outtype", "bf16", "--outfile", str(unfinished)]
        subprocess.run([sys.executable, converter, model.folder, *flags], check=True)
    else:
        subprocess.run(["llama-quantize", gguf_file(model, "BF16"), unfinished, kind], check=True)
    return unfinished.rename(path)


@torch.no_grad()
def dequantized_model(model: Published, path: Path) -> tiny_models.Model:
    """transformers' model, with the values that gguf-py finds in the file."""
    sys.path.insert(0, str(SOURCE / "gguf-py"))
    gguf = import_module("gguf")
    reader = gguf.GGUFReader(path)
    stored = {tensor.name: tensor for tensor in reader.tensors}
    architecture = reader.fields["general.architecture"].contents()
    loaded = tiny_models.load_model(model.folder, torch.float32)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, loaded.config.num_hidden_layers)

    def take(name: str) -> torch.Tensor:
        tensor = stored.pop(f"{name}.weight")
        return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))

    for name, parameter in loaded.named_parameters():
        block = f"blk.{name.split('.')[2]}" if ".layers." in name else ""
        if name.endswith("experts.gate_up_proj"):
            values = torch.cat([take(f"{block}.ffn_gate_exps"), take(f"{block}.ffn_up_exps")], 1)
        elif name.endswith("experts.down_proj"):
            values = take(f"{block}.ffn_down_exps")
        elif tiny_models.is_router(name):
            values = take(f"{block}.ffn_gate_inp")
        else:
            values = take(names.get_name(name.removesuffix(".weight")))
        if architecture != "qwen3" and name.endswith(("q_proj.weight", "k_proj.weight")):
            num_pairs = loaded.model.layers[0].self_attn.head_dim // 2
            values = torch.unflatten(values, 0, (-1, num_pairs, 2)).transpose(1, 2).flatten(0, 2)
        parameter.copy_(values)
    # A tied head may be stored as a copy, which is then quantised in a way of its own.
    if "output.weight" in stored:
        loaded.lm_head.weight = torch.nn.Parameter(take("output"))
    assert not stored
    return loaded


@pytest.mark.parametrize("kind", ["Q4_K_M", "IQ4_XS"])
def test_float32_equals_transformers_on_the_dequantized_weights(model: Published, kind: str) -> None:
    path = gguf_file(model, kind)
    tokens = model.encode(PASSAGE)
    with serve(str(path), "--dtype", "float32") as server:
        logprobs = served_logprobs(server, tokens)
    expected = tiny_models.token_logprobs(dequantized_model(model, path), tokens)
    assert (logprobs - expected).abs().max().item() <= 1e-3


def test_a_file_in_bf16_chats_as_its_folder_does(model: Published) -> None:
    messages = [{"role": "user", "content": "What is the capital of France? Answer in 1 word."}]
    replies = []
    for source in (model.folder, gguf_file(model, "BF16")):
        with serve(str(source)) as server:
            replies.append(
                server.post("/v1/chat/completions", messages=messages, max_tokens=12, temperature=0)
            )
    assert replies[0]["choices"] == replies[1]["choices"]
    assert replies[0]["usage"] == replies[1]["usage"]
