#!/usr/bin/env python3
"""Write tests/fixtures/cann/cases.json: calls of CANN's operators, with what Huawei's references give.

The arguments are checkouts of the branch master of ops-nn, ops-transformer and op-plugin. Where Huawei has no
reference that runs without an NPU, PyTorch's function stands in. Each case names its reference. Most inputs
are not stored: a seed gives them, here and in tests/device/ascend/simulator/bench.cc.
"""

from __future__ import annotations
import __future__

import argparse
import ast
import copy
import functools
import itertools
import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch

OUT = Path(__file__).resolve().parent.parent / "tests/fixtures/cann/cases.json"
FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ALL = 2**31 - 1
TRIANGLE = {"type": "bool", "shape": [2048, 2048], "triangle": True}
SEEDS = itertools.count(1)

Json = dict[str, Any]
Cases = Iterator[tuple[str, Json]]


@dataclass
class Input:
    """A tensor: its values as fp32 or int32, and how the fixture spells it."""

    value: torch.Tensor
    spec: Json

    def transposed(self) -> Input:
        view = self.value.transpose(-1, -2)
        return Input(view, self.spec | {"shape": list(view.shape), "strides": list(view.stride())})

    def listed(self) -> Input:
        return Input(self.value, self.spec | {"list": True})


def seeded(kind: str, *shape: int, step: float = 1 / 64, base: int = -125) -> Input:
    """Multiples of `step`, from `base` to 250 more. Every float type holds them exactly."""
    seed = state = next(SEEDS)
    numbers = []
    for _ in range(math.prod(shape)):
        state = (state * 1664525 + 1013904223) % 2**32
        numbers.append((state >> 16) % 251 + base)
    step = step if kind in FLOATS else 1
    value = (torch.tensor(numbers, dtype=torch.int32) * step).reshape(shape)
    return Input(value, {"type": kind, "shape": shape, "seed": seed, "step": step, "base": base})


def scales(kind: str, *shape: int) -> Input:
    return seeded(kind, *shape, step=2**-14, base=1)


def numbers_of(tensor: Any) -> list[float]:
    tensor = torch.as_tensor(tensor).flatten()
    if not tensor.is_floating_point():
        return list(tensor.tolist())
    return [float(str(number)) for number in tensor.float().numpy()]


def given(kind: str, values: Any) -> Input:
    value = torch.as_tensor(values)
    return Input(value, {"type": kind, "shape": list(value.shape), "values": numbers_of(value)})


def result(kind: str, expected: Any, shape: Sequence[int] | None = None) -> Json:
    """An output. Where `shape` holds more than is expected, the rest must be left alone."""
    return {"type": kind, "shape": list(shape or expected.shape), "expected": numbers_of(expected)}


def unchecked(kind: str, *shape: int) -> Json:
    return {"type": kind, "shape": shape}


def nulls(names: str) -> Json:
    return dict.fromkeys(names.split())


def zeros(names: str) -> Json:
    return dict.fromkeys(names.split(), 0)


def case(operator: str, reference: str, soc: str = "a2", /, **arguments: Any) -> Json:
    """`arguments` are in the order of the operator's parameters."""
    spelt = {name: value.spec if isinstance(value, Input) else value for name, value in arguments.items()}
    return {"operator": operator, "reference": reference, "soc": soc, "arguments": spelt}


@functools.cache
def load(path: Path) -> Any:
    """A file's functions and classes, without the imports, decorators and base classes that need an NPU."""
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.bases, node.decorator_list = [], []
        elif isinstance(node, ast.FunctionDef):
            node.decorator_list = [
                each for each in node.decorator_list if ast.unparse(each) == "staticmethod"
            ]
    names = {"np": np, "numpy": np, "torch": torch, "math": math, "copy": copy, "logging": logging}
    exec(compile(tree, path, "exec", __future__.annotations.compiler_flag), names)  # noqa: S102
    return SimpleNamespace(**names)


def instance(kind: Any, **attributes: Any) -> Any:
    made = object.__new__(kind)
    vars(made).update(attributes, device="cpu", task_result=MagicMock())
    return made


def dataset(**arguments: Any) -> SimpleNamespace:
    return SimpleNamespace(kwargs=arguments)


@dataclass
class Checkouts:
    nn: Path
    transformer: Path
    plugin: Path

    def golden(self, folder: str) -> Any:
        return load(self.nn / folder / "tests/assets/golden.py")

    def executor(self, folder: str, name: str) -> Any:
        root = self.nn if (self.nn / folder).is_dir() else self.transformer
        return load(root / folder / f"tests/st/aclnn{name}/executor_aclnn{name}.py")

    def plugin_test(self, name: str) -> Any:
        return load(self.plugin / f"test/test_custom_ops/test_{name}.py")

    def dynamic_quant(self, x: torch.Tensor, smooth: torch.Tensor) -> Any:
        api = instance(self.executor("quant/dynamic_quant", "DynamicQuant").aclnnDynamicQuant)
        return api(dataset(x=x, smoothScaleOptional=smooth))

    def quant_matmul(self, x1: Any, x2: Any, scale: Any, pertoken: Any = None, bias: Any = None) -> Any:
        kind = self.executor("matmul/quant_batch_matmul_v3", "QuantMatmulV4").AclnnQuantMatmulV4
        operands = {"x1": x1.int(), "x2": x2.int(), "scale": scale, "pertoken": pertoken, "bias": bias}
        return instance(kind, **operands, offset=None, out_dtype=torch.float32)(None)


def basic_cases() -> Cases:
    a, b, column = seeded("bf16", 3, 8), seeded("bf16", 8), seeded("f16", 3, 1)
    across = seeded("f16", 8, 3).transposed()
    yield "copy", case("InplaceCopy", "torch", selfRef=result("f16", across.value), src=across)
    halves = given("f16", [0.0, 2.0**-24, -(2.0**-15), 2.0**-14, 1 + 2.0**-10, -65504.0])
    yield (
        "cast",
        case("Cast", "torch", self=halves, dtype=0, out=result("f32", halves.value) | {"exact": True}),
    )
    yield "cast_to_int", case("Cast", "torch", self=a, dtype=3, out=result("i32", a.value.int()))
    total = result("bf16", torch.add(a.value, b.value, alpha=0.3))
    yield "add", case("Add", "torch", self=a, other=b, alpha={"scalar": 0.3}, out=total)
    yield (
        "mul",
        case("Mul", "torch", self=across, other=column, out=result("f16", across.value * column.value)),
    )
    yield "muls", case("Muls", "torch", self=a, other={"scalar": 0.3}, out=result("bf16", a.value * 0.3))
    ids = given("i32", [2, 0, 2])
    rows = result("bf16", torch.nn.functional.embedding(ids.value, a.value))
    yield "embedding", case("Embedding", "torch", weight=a, indices=ids, out=rows)
    columns = result("bf16", a.value.index_select(1, ids.value))
    yield "index_select", case("IndexSelect", "torch", self=a, dim=-1, index=ids, out=columns)
    values, places = a.value.topk(3)
    outputs = {"valuesOut": result("bf16", values), "indicesOut": result("i64", places)}
    yield "topk", case("Topk", "torch", self=a, k=3, dim=-1, largest=True, sorted=True, **outputs)


def activation_cases(huawei: Checkouts) -> Cases:
    x = seeded("f16", 2, 64)
    array = x.value.numpy()
    y = huawei.golden("activation/softmax_v2").softmax_v2_golden(
        array, axis=-1, input_ori_shapes=[array.shape]
    )
    yield "softmax", case("Softmax", "golden", self=x, dim=-1, out=result("f16", y))
    y = huawei.golden("activation/swi_glu").swi_glu_golden(array)
    yield "swi_glu", case("SwiGlu", "golden", x=x, dim=-1, out=result("f16", y))
    for mode, name in enumerate(("none", "tanh")):
        y = huawei.golden("activation/gelu_v2").gelu_v2_golden(array, approximate=name)
        yield f"gelu_{name}", case("GeluV2", "golden", x=x, approximate=mode, y=result("f16", y))

    query, key = seeded("bf16", 2, 2, 64), seeded("bf16", 2, 1, 64)
    cos, sin = seeded("bf16", 2, 1, 64, step=1 / 128), seeded("bf16", 2, 1, 64, step=1 / 128)
    api = instance(
        huawei.executor("posembedding/apply_rotary_pos_emb", "ApplyRotaryPosEmb").MethodApplyRotaryPosEmb
    )
    new_query, new_key = api.golden(query.value, key.value, cos.value, sin.value)
    rotated = {
        "queryRef": query.spec | result("bf16", new_query),
        "keyRef": key.spec | result("bf16", new_key),
    }
    yield "rotary", case("ApplyRotaryPosEmb", "executor", **rotated, cos=cos, sin=sin, layout=4)


def norm_cases(huawei: Checkouts) -> Cases:
    x, addend = seeded("f16", 2, 32), seeded("f16", 2, 32, step=2**-12)
    gamma, beta = seeded("f16", 32), seeded("f16", 32)
    y, rstd = huawei.golden("norm/rms_norm").rms_norm_golden(
        x.value.numpy(), gamma.value.numpy(), epsilon=0.01
    )
    outputs = {"yOut": result("f16", y), "rstdOut": result("f32", rstd)}
    yield "rms_norm", case("RmsNorm", "golden", x=x, gamma=gamma, epsilon=0.01, **outputs)

    for kind in ("f16", "bf16"):
        inputs = {"x1": x, "x2": addend, "gamma": gamma}
        tensors = [each.value.to(FLOATS[kind]) for each in inputs.values()]
        y, rstd, total, _ = huawei.golden("norm/add_rms_norm").add_rms_golden_v1(*tensors, 1e-6, None)
        specs = {name: each.spec | {"type": kind} for name, each in inputs.items()}
        outputs = {"yOut": result(kind, y), "rstdOut": result("f32", rstd), "xOut": result(kind, total)}
        yield f"add_rms_norm_{kind}", case("AddRmsNorm", "golden", **specs, epsilon=1e-6, **outputs)

    y = torch.nn.functional.layer_norm(x.value, [32], gamma.value, beta.value, 0.01)
    arguments = {"input": x, "normalizedShape": [32], "weight": gamma, "bias": beta, "eps": 0.01}
    yield (
        "layer_norm",
        case("LayerNorm", "torch", **arguments, out=result("f16", y), **nulls("meanOut rstdOut")),
    )

    arrays = [each.value.numpy() for each in (x, addend, gamma, beta, beta)]
    y, mean, rstd, total = huawei.golden("norm/add_layer_norm").add_layer_norm_golden(*arrays)
    arguments = {"x1": x, "x2": addend, "gamma": gamma, "beta": beta, "bias": beta, "epsilon": 1e-5}
    outputs = {"yOut": result("f16", y), "meanOut": result("f32", mean), "rstdOut": result("f32", rstd)}
    outputs["xOut"] = result("f16", total)
    yield "add_layer_norm", case("AddLayerNorm", "golden", **arguments, additionalOutput=True, **outputs)


def product_cases(huawei: Checkouts) -> Cases:
    x, weight, bias = seeded("bf16", 3, 43), seeded("bf16", 13, 43).transposed(), seeded("bf16", 13)
    y = result("bf16", x.value @ weight.value)
    yield "matmul", case("Matmul", "torch", self=x, mat2=weight, out=y, cubeMathType=0)
    y = result("bf16", torch.addmm(bias.value, x.value, weight.value, beta=2, alpha=0.5))
    factors = {"beta": {"scalar": 2.0}, "alpha": {"scalar": 0.5}}
    yield "addmm", case("Addmm", "torch", self=bias, mat1=x, mat2=weight, **factors, out=y, cubeMathType=0)
    x, weight = seeded("f32", 2, 2, 9), seeded("f32", 2, 9, 35)
    y = result("f32", torch.bmm(x.value, weight.value))
    yield "batch_matmul", case("BatchMatMul", "torch", self=x, mat2=weight, out=y, cubeMathType=0)

    ends = given("i64", [2, 2, 5])

    def grouped(soc: str, x: Input, weight: Input, out: Json, **lists: Input) -> Json:
        optional = nulls("bias scale offset antiquantScale antiquantOffset perTokenScale")
        optional |= {name: each.listed() for name, each in lists.items()}
        modes = {"splitItem": 3, "groupType": 0, "groupListType": 0, "actType": 0}
        arguments = {"x": x.listed(), "weight": weight.listed(), **optional, "groupList": ends}
        arguments |= nulls("activationInput activationQuantScale activationQuantOffset") | modes
        arguments |= {"out": out | {"list": True}} | nulls("activationFeatureOut dynQuantScaleOut")
        return case("GroupedMatmulV4", "executor", soc, **arguments)

    x, weight = seeded("f16", 6, 24), seeded("f16", 3, 16, 24).transposed()
    kind = huawei.executor("gmm/grouped_matmul", "GroupedMatmulV4_NoQuant").MethodTorchGroupedMatmulApi
    data = dataset(x=[x.value], weight=[weight.value], groupList=ends.value)
    [y] = instance(kind, outType=torch.float32).cpu(data)
    yield "grouped_matmul", grouped("310p", x, weight, result("f16", y, [6, 16]))

    x, weight, bias = seeded("i8", 6, 24), seeded("i8", 3, 24, 16), seeded("i32", 3, 16)
    scale, per_token = scales("bf16", 3, 16), scales("f32", 6)
    kind = huawei.executor("gmm/grouped_matmul", "GroupedMatmulV5_A8W8O16").MethodTorchGroupedMatmulApi
    data = dataset(x=[x.value], weight=[weight.value], groupList=ends.value, wformat="ND")
    data.kwargs |= {"scaleOptional": [scale.value], "biasOptional": [bias.value]}
    data.kwargs |= {"perTokenScaleOptional": [per_token.value]}
    out = result("bf16", instance(kind, outType=torch.float32).cpu(data)[0], [6, 16])
    yield (
        "grouped_matmul_int8",
        grouped("a2", x, weight, out, bias=bias, scale=scale, perTokenScale=per_token),
    )


def int8_cases(huawei: Checkouts) -> Cases:
    x, smooth = seeded("f16", 5, 32), seeded("f16", 32, step=1 / 128, base=1)
    y, token_scales = huawei.dynamic_quant(x.value, smooth.value)
    outputs = {"yOut": result("i8", y), "scaleOut": result("f32", token_scales)}
    yield "dynamic_quant", case("DynamicQuant", "executor", x=x, smoothScales=smooth, **outputs)

    # op-plugin's references for 310P's fused products need an NPU, and are these two steps.
    weight, scale, ends = seeded("i8", 2, 16, 32), scales("f32", 2, 16), given("i64", [1, 4])
    products = [huawei.quant_matmul(y, weight.value[i].T, scale.value[i], token_scales) for i in range(2)]
    rest = nulls("bias xScale xOffset") | {
        "smoothScale": smooth,
        "xQuantMode": "pertoken",
        "transposeWeight": True,
    }
    first = {"weight": weight.spec | {"shape": [16, 32]}, "weightScale": scale.spec | {"shape": [16]}}
    out = result("f16", products[0])
    yield (
        "quant_matmul_dequant",
        case("QuantMatmulDequant", "executors", "310p", x=x, **first, **rest, out=out),
    )
    out = result("f16", torch.cat([products[0][:1], products[1][1:4]]), [5, 16])
    arguments = {"x": x, "weight": weight, "weightScale": scale, "groupList": ends, **rest, "out": out}
    yield "quant_grouped_matmul_dequant", case("QuantGroupedMatmulDequant", "executors", "310p", **arguments)

    scale, offset = seeded("f16", 32, step=1, base=1), seeded("f16", 32, step=1 / 4)
    api = instance(huawei.executor("quant/ascend_quant_v2", "AscendQuantV3").AclnnAscendQuant)
    modes = {"sqrtMode": False, "roundMode": "round", "dstDtype": 2, "axis": -1}
    y = result("i8", api(dataset(x=x.value, Scale=scale.value, offset=offset.value, **modes)))
    yield "ascend_quant", case("AscendQuantV3", "executor", x=x, scale=scale, offset=offset, **modes, y=y)

    x, weight = seeded("i8", 3, 40), seeded("i8", 9, 40)

    def product(scale: Input, per_token: Input | None, bias: Input, out: Json) -> Json:
        arguments = {"x1": x, "x2": weight, "scale": scale, "offset": None, "pertokenScale": per_token}
        return case(
            "QuantMatmulV4", "executor", **arguments, bias=bias, transposeX1=False, transposeX2=True, out=out
        )

    scale, per_token, bias = scales("f32", 9), scales("f32", 3), seeded("bf16", 9)
    y = huawei.quant_matmul(x.value, weight.value.T, scale.value, per_token.value, bias.value)
    yield "quant_matmul_dynamic", product(scale, per_token, bias, result("bf16", y))
    # aclnnTransQuantParamV2's document says that 19 bits of the scale count. The rest are set here.
    bits, bias = scale.value.view(torch.int32).long() | 0x1FFF | 1 << 46, seeded("i32", 9)
    y = huawei.quant_matmul(x.value, weight.value.T, scale.value, bias=bias.value)
    yield "quant_matmul_static", product(given("i64", bits), None, bias, result("f16", y))


def attend(
    huawei: Checkouts, query: Any, keys: Any, values: Any, table: Any, count: int, causal: bool
) -> Any:
    """One sequence, [tokens, N, D], over caches [blocks, block, KV_N, D], with a scale of 0.05."""
    folder = "attention/fused_infer_attention_score"
    kind = load(huawei.transformer / folder / "tests/pytest/gqa_no_quant_bnsd_bsnd.py").GeneralizedGQA
    tokens, heads, width = query.shape
    seen = [count] * tokens
    if causal:
        make_mask = huawei.executor(folder, "FusedInferAttentionScoreV4")._create_mask_right_down
        [mask], _ = make_mask([tokens, count], ALL, 0, [tokens], [count], 0, 0, 1, heads, [], "uint8")
        seen = (mask == 0).sum(axis=1).tolist()
    # The reference has no mask and one width, so each query is a sequence and values are padded.
    padded = torch.nn.functional.pad(values, (0, width - values.shape[-1]))
    sizes = (tokens, heads, keys.shape[2], 1, count, width)
    reference = kind(*sizes, torch.float32, "BSND", [1] * tokens, seen, 0.05, keys.shape[1], "BBH")
    out = reference.forward(
        query[:, None], keys.flatten(2), padded.flatten(2), torch.tensor([table] * tokens)
    )
    return out[:, 0, :, : values.shape[-1]]


def fused_case(**arguments: Any) -> Json:
    usual = nulls(
        """query key value pseShift attenMask actualSeqLengths actualSeqLengthsKv deqScale1 quantScale1 deqScale2
        quantScale2 quantOffset2 antiquantScale antiquantOffset blockTable queryPaddingSize kvPaddingSize
        keyAntiquantScale keyAntiquantOffset valueAntiquantScale valueAntiquantOffset keySharedPrefix
        valueSharedPrefix actualSharedPrefixLen queryRope keyRope keyRopeAntiquantScale dequantScaleQuery
        learnableSink numHeads"""
    )
    usual |= {"scaleValue": 0.05, "preTokens": ALL, "nextTokens": ALL, "inputLayout": "TND"}
    numbers = """numKeyValueHeads sparseMode innerPrecise blockSize antiquantMode softmaxLseFlag keyAntiquantMode
        valueAntiquantMode queryQuantMode"""
    usual |= zeros(numbers) | nulls("attentionOut softmaxLse")
    return case("FusedInferAttentionScoreV4", "pytest", **usual | arguments)


def paged_cases(huawei: Checkouts) -> Cases:
    table, counts = [[3, 0], [1, -1]], [21, 7]
    for name, heads, kv_heads, width, rope in (("gqa", 4, 2, 32, 0), ("mla", 1, 1, 512, 64)):
        query, query_rope = seeded("bf16", 3, heads, width), seeded("bf16", 3, heads, rope)
        key, value, key_rope = (seeded("bf16", 4, 16, kv_heads * size) for size in (width, width, rope))
        queries = torch.split(torch.cat([query.value, query_rope.value], -1), [2, 1])
        keys = torch.cat([key.value, key_rope.value], -1).view(4, 16, kv_heads, -1)
        values = value.value.view(4, 16, kv_heads, -1)
        out = torch.cat(
            [attend(huawei, queries[i], keys, values, table[i], counts[i], True) for i in range(2)]
        )
        tensors = {
            "query": query,
            "key": key.listed(),
            "value": value.listed(),
            "blockTable": given("i32", table),
        }
        tensors |= {"queryRope": query_rope, "keyRope": key_rope} if rope else {}
        sizes = {"actualSeqLengths": [2, 3], "actualSeqLengthsKv": counts, "blockSize": 16}
        sizes |= {"numHeads": heads, "numKeyValueHeads": kv_heads, "sparseMode": 3}
        yield (
            f"paged_{name}",
            fused_case(**tensors, **sizes, attenMask=TRIANGLE, attentionOut=result("bf16", out)),
        )

    query, key, value = seeded("f16", 2, 1, 2, 16), seeded("f16", 4, 16, 32), seeded("f16", 4, 16, 32)
    keys, values = key.value.view(4, 16, 2, 16), value.value.view(4, 16, 2, 16)
    out = torch.stack(
        [attend(huawei, query.value[i], keys, values, table[i], counts[i], False) for i in range(2)]
    )
    arguments = {"query": query, "key": key.listed(), "value": value.listed(), **nulls("pseShift attenMask")}
    arguments |= {"actualSeqLengths": counts} | nulls("dequantScale1 quantScale1 dequantScale2 quantScale2")
    arguments |= nulls("quantOffset2 antiquantScale antiquantOffset") | {"blocktable": given("i32", table)}
    arguments |= {"kvPaddingSize": None, "numHeads": 2, "scaleValue": 0.05, "inputLayout": "BSND"}
    arguments |= {
        "numKeyValueHeads": 0,
        "blockSize": 16,
        "innerPrecise": 0,
        "attentionOut": result("f16", out),
    }
    yield "incre_attention", case("IncreFlashAttentionV4", "pytest", "310p", **arguments)

    key, value, slots = seeded("f16", 3, 1, 8), seeded("f16", 3, 1, 4), given("i32", [5, 0, 3])
    key_cache, value_cache = seeded("f16", 2, 4, 1, 8), seeded("f16", 2, 4, 1, 4)
    test = instance(huawei.plugin_test("scatter_pa_kv_cache").TestScatterPaKvCache)
    data = [each.value for each in (key, value, key_cache, value_cache, slots)]
    new_keys, new_values = test.supported_op_exec_nd(data, [4, 1, 8, 4, 16])
    arguments = {"key": key, "keyCacheRef": key_cache.spec | result("f16", new_keys), "slotMapping": slots}
    arguments |= {"value": value, "valueCacheRef": value_cache.spec | result("f16", new_values)}
    arguments |= nulls("compressLens compressSeqOffset seqLens cacheMode scatterMode strides offsets")
    yield "scatter", case("ScatterPaKvCache", "op-plugin", **arguments)


def unpaged_cases(huawei: Checkouts) -> Cases:
    query, key, value = seeded("f16", 3, 1, 192), seeded("f16", 7, 1, 192), seeded("f16", 7, 1, 128)
    parts = zip(
        torch.split(query.value, [1, 2]),
        torch.split(key.value, [3, 4]),
        torch.split(value.value, [3, 4]),
        strict=True,
    )
    out = torch.cat([attend(huawei, q, k[None], v[None], [0], len(k), False) for q, k, v in parts])
    tensors = {
        "query": query,
        "key": key.listed(),
        "value": value.listed(),
        "attentionOut": result("f16", out),
    }
    yield "unpaged", fused_case(**tensors, actualSeqLengths=[1, 3], actualSeqLengthsKv=[3, 7], numHeads=1)

    query, key, value = (seeded("f16", 2, 2, 3, 16) for _ in range(3))
    test = instance(huawei.plugin_test("prompt_flash_attention").TestPromptFlashAttention)
    out = test.supported_op_exec(query.value, key.value, value.value, 16)
    arguments: Json = {"query": query, "key": key, "value": value}
    arguments |= nulls(
        "pseShift attenMask actualSeqLengths actualSeqLengthsKv deqScale1 quantScale1 deqScale2"
    )
    arguments |= nulls("quantScale2 quantOffset2") | {"numHeads": 2, "scaleValue": 0.25, "preTokens": ALL}
    arguments |= {"nextTokens": ALL, "inputLayout": "BNSD", "numKeyValueHeads": 0, "sparseMode": 0}
    arguments |= {"innerPrecise": 0, "attentionOut": result("f16", out)}
    yield "prompt_attention", case("PromptFlashAttentionV3", "op-plugin", "310p", **arguments)
    mask = torch.tensor([[0, 1, 0], [1, 0, 1], [0, 0, 0]])
    out = torch.nn.functional.scaled_dot_product_attention(query.value, key.value, value.value, mask == 0)
    arguments |= {"attenMask": given("bool", mask), "attentionOut": result("f16", out)}
    yield "prompt_attention_masked", case("PromptFlashAttentionV3", "torch", **arguments)


def routing_cases(huawei: Checkouts) -> Cases:
    x, bias = seeded("f32", 4, 16), seeded("f32", 16, step=1 / 512)
    api = instance(huawei.executor("moe/moe_gating_top_k", "MoeGatingTopK").MoeGatingTopKMethod)
    names = (
        "kGroup",
        "groupCount",
        "groupSelectMode",
        "renorm",
        "normType",
        "outFlag",
        "routedScalingFactor",
        "eps",
    )
    for name, modes in (
        ("softmax", (1, 1, 0, 0, 0, True, 1.0, 0.0)),
        ("sigmoid", (2, 4, 1, 0, 1, True, 2.5, 0.01)),
    ):
        y, ids, scores = api.single_golden(x.value, 3, bias.value, *modes)
        arguments = {"x": x, "bias": bias, "k": 3, **dict(zip(names, modes, strict=True))}
        arguments |= {
            "yOut": result("f32", y),
            "expertIdxOut": result("i32", ids),
            "outOut": result("f32", scores),
        }
        yield f"gating_{name}", case("MoeGatingTopK", "executor", **arguments)

    x, ids = seeded("f16", 3, 8), given("i32", [[3, 0], [1, 3], [0, 1]])
    api = instance(huawei.executor("moe/moe_init_routing_v2", "MoeInitRoutingV2").FunctionApi)
    # It ends by converting an output that only its dropping mode makes.
    api.__call__.__globals__["torch"] = SimpleNamespace(from_numpy=lambda array: array)
    data = dataset(x=x.value, expert_idx=ids.value, active_num=0, expert_num=4, drop_pad_mode=0)
    data.kwargs["expert_tokens_count_or_cumsum_flag"] = 1
    rows, places, ends, _ = api(data)
    arguments = {
        "x": x,
        "expertIdx": ids,
        "activeNum": 0,
        "expertCapacity": 0,
        "expertNum": 4,
        "dropPadMode": 0,
    }
    arguments |= {"countFlag": 1, "beforeCapacityFlag": False, "expandedXOut": result("f16", rows)}
    arguments |= {"expandedRowIdxOut": result("i32", places), "countOut": result("i32", ends)}
    yield "init_routing", case("MoeInitRoutingV2", "executor", **arguments, beforeCapacityOut=None)

    rows, weights, bias = seeded("bf16", 6, 8), seeded("f32", 3, 2), seeded("bf16", 4, 8)
    x1, x2, by_columns = seeded("bf16", 3, 8), seeded("bf16", 3, 8), places.reshape(3, 2).T.flatten()
    golden = huawei.executor("moe/moe_finalize_routing_v2", "MoeFinalizeRoutingV2").MoeFinalizeRoutingV2Golden
    out = golden(rows.value, by_columns, x1.value, x2.value, bias.value, weights.value, ids.value, 0)
    for mode, order in ((0, by_columns), (2, places)):
        arguments = {
            "expandedX": rows,
            "expandedRowIdx": given("i32", order),
            "x1": x1,
            "x2": x2,
            "bias": bias,
        }
        arguments |= {"scales": weights, "expertIdx": ids, "dropPadMode": mode, "out": result("bf16", out)}
        yield f"finalize_routing_{mode}", case("MoeFinalizeRoutingV2", "executor", **arguments)


def mc2_cases(huawei: Checkouts) -> Cases:
    """Two ranks of 8 tokens, and experts that return what they get. The test supplies groupEp."""
    module = huawei.plugin_test("moe_distribute_combineA2")
    [kind] = [each for each in vars(module).values() if hasattr(each, "gen_combine_input")]
    torch.manual_seed(0)
    x, rows, ids, _, ends, _, weights = instance(kind).gen_combine_input(8, 2, 32, 2, 4)
    for rank in range(2):
        own = slice(8 * rank, 8 * rank + 8)
        group = {"groupEp": "", "epWorldSize": 2, "epRankId": rank, "moeExpertNum": 4, "groupTp": ""}
        group |= zeros("tpWorldSize tpRankId expertShardType sharedExpertNum sharedExpertRankNum")
        arguments: Json = {"x": given("f16", x[own]), "expertIds": given("i32", ids[own])}
        arguments |= nulls("scales xActiveMask") | {"expertScales": given("f32", weights[own])} | group
        arguments |= {"quantMode": 0, "globalBS": 0, "expertTokenNumsType": 0, "commAlg": "fullmesh"}
        arguments["expandXOut"] = result("f16", rows[32 * rank :][: ends[rank, -1]], [32, 32])
        arguments |= {"dynamicScalesOut": unchecked("f32", 32), "assistInfoOut": unchecked("i32", 32 * 128)}
        arguments["expertTokenNumsOut"] = result("i64", ends[rank, 1::2])
        arguments["epRecvCountsOut"] = result("i32", ends[rank], [4 + 2 * 16 * 2])
        arguments |= {"tpRecvCountsOut": unchecked("i32", 1), "expandScalesOut": unchecked("f32", 32)}
        yield f"dispatch_{rank}", case("MoeDistributeDispatchV2", "op-plugin", **arguments)

        kept = {"expandX": "expandXOut", "expertIds": "expertIds", "assistInfo": "assistInfoOut"}
        kept |= {"epSendCounts": "epRecvCountsOut", "expertScales": "expertScales"}
        arguments = {name: {"earlier": earlier} for name, earlier in kept.items()}
        arguments |= nulls("tpSendCounts xActiveMask activationScale weightScale groupList")
        arguments |= {"expandScales": {"earlier": "expandScalesOut"}, "sharedExpertX": None} | group
        arguments |= {
            "globalBS": 0,
            "outDtype": 0,
            "commQuantMode": 0,
            "groupListType": 0,
            "commAlg": "fullmesh",
        }
        arguments["xOut"] = result("f16", x[own].float() * weights[own].sum(-1, keepdim=True))
        yield f"combine_{rank}", case("MoeDistributeCombineV2", "torch", **arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ops_nn", "ops_transformer", "op_plugin"):
        parser.add_argument(name, type=Path)
    huawei = Checkouts(*vars(parser.parse_args()).values())
    makers = (
        activation_cases,
        norm_cases,
        product_cases,
        int8_cases,
        paged_cases,
        unpaged_cases,
        routing_cases,
    )
    cases = itertools.chain(basic_cases(), *(make(huawei) for make in makers), mc2_cases(huawei))
    lines = [f'"{name}":{json.dumps(each, separators=(",", ":"))}' for name, each in cases]
    OUT.parent.mkdir(exist_ok=True)
    OUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
