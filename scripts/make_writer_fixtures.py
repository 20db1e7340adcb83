#!/usr/bin/env python3
"""Write tests/fixtures/writers: one tiny model as the real quantisers save it.

Each folder's probes.safetensors has an input of each linear layer, and the output that the package's own
layer gives. Needs `pip install msmodelslim==26.1.0 compressed-tensors==0.21.0`.
"""

import argparse
import contextlib
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from make_model_fixtures import sizes
from tiny_models import FIXTURES, Model, random_model

SETTINGS = sizes(vocab=11, hidden=64, mlp=32, layers=1, heads=2, kv_heads=1, head_dim=16, attention_bias=True)


def tiny_model(dtype: torch.dtype = torch.float32) -> Model:
    torch.manual_seed(0)
    return random_model("llama", SETTINGS, dtype).eval()


def calibration_tokens() -> torch.Tensor:
    return torch.randint(SETTINGS["vocab_size"], (1, 64))


def projections(model: Model) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def save_probes(model: Model, folder: Path) -> None:
    """Inputs lie on the int8 grid, because the packages' layers differ from servers in per-token scales."""
    probes = {}
    for name, module in projections(model).items():
        inputs = 32 if name.endswith(("o_proj", "down_proj")) else SETTINGS["hidden_size"]
        x = torch.randint(-127, 128, (1, inputs)) / 64
        x[0, 0] = 127 / 64
        probes[f"{name}.input"], probes[f"{name}.output"] = x, module(x.clone())
    save_file(probes, folder / "probes.safetensors")


def write_new_modelslim(folder: Path) -> None:
    from msmodelslim.core.quant_service.modelslim_v1.save.ascendv1 import AscendV1Config, AscendV1Saver
    from msmodelslim.core.quantizer.linear import LinearQConfig, LinearQuantizer
    from msmodelslim.model import IModel

    def values(dtype: str, scope: str, symmetric: bool = True, method: str = "minmax") -> dict[str, Any]:
        return {"dtype": dtype, "scope": scope, "symmetric": symmetric, "method": method}

    int8, per_token = values("int8", "per_channel"), values("int8", "per_token")
    recipes = {
        "q_proj": (values("int8", "per_tensor", symmetric=False), int8),
        "k_proj": (values("int8", "pd_mix", symmetric=False), int8),
        "v_proj": (per_token, int8),
        "o_proj": (per_token, values("int4", "per_channel")),
        "gate_proj": (values("float", "per_tensor", method="none"), int8),
        "up_proj": (per_token, values("int4", "per_channel")),
        "down_proj": (values("int8", "per_tensor", symmetric=False), int8),
    }
    model = tiny_model()
    for name, linear in projections(model).items():
        inputs, weights = recipes[name.split(".")[-1]]
        quantizer = LinearQuantizer(LinearQConfig(act=inputs, weight=weights))
        quantizer.setup(linear)
        model.set_submodule(name, quantizer)
    model(calibration_tokens())
    for name, quantizer in projections(model).items():
        model.set_submodule(name, quantizer.deploy())

    with tempfile.TemporaryDirectory() as source:
        model.config.save_pretrained(source)
        facts = {"model_type": "llama", "model_path": Path(source), "trust_remote_code": False}
        adapter = type("Adapter", (IModel,), facts)()
        AscendV1Saver(model, AscendV1Config(save_directory=str(folder)), adapter).post_run()
    save_probes(model, folder)


def write_old_modelslim(folder: Path, save_type: str = "safe_tensor", **options: Any) -> None:
    from msmodelslim.pytorch.llm_ptq.llm_ptq_tools import Calibrator, QuantConfig

    model = tiny_model()
    model.config.dtype = torch.float32
    model.config.save_pretrained(folder)
    config = QuantConfig(dev_type="cpu", mm_tensor=False, **options)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # it leaves files where it runs
        calibrator = Calibrator(model, config, calib_data=[[calibration_tokens()]])
        calibrator.run()
    calibrator.save(str(folder), save_type=[save_type])
    if options.get("is_dynamic"):
        # Its simulation gives each token an offset. No file records that, and servers use none.
        for module in projections(calibrator.model).values():
            module.quant_input.is_sym = True
    save_probes(calibrator.model, folder)


def write_compressed_tensors(folder: Path) -> None:
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    def group(target: str, weights: str, **inputs: Any) -> dict[str, Any]:
        return {"targets": [target], "weights": {"strategy": weights}, "input_activations": inputs}

    groups = {
        "dynamic": group("Linear", "channel", strategy="token", dynamic=True),
        "asymmetric": group("re:.*[qkv]_proj", "channel", strategy="tensor", symmetric=False),
        "symmetric": group("re:.*(gate|up)_proj", "tensor", strategy="tensor"),
    }
    model = tiny_model()
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for module in projections(model).values():
        scheme = module.quantization_scheme
        weight = module.weight.view(len(module.weight_scale), -1)
        ranges = {"weight": (weight.amin(1), weight.amax(1), scheme.weights)}
        if not scheme.input_activations.dynamic:
            ranges["input"] = (torch.tensor([-1.3]), torch.tensor([1.7]), scheme.input_activations)
        for part, arguments in ranges.items():
            for suffix, value in zip(("scale", "zero_point"), calculate_qparams(*arguments), strict=True):
                parameter = getattr(module, f"{part}_{suffix}")
                parameter.copy_(value.view_as(parameter))

    # Its simulated per-token scale is max|x| / 127.5, where the kernels of servers divide by 127.
    dynamic = [module for module in projections(model).values() if not hasattr(module, "input_scale")]
    schemes = [module.quantization_scheme for module in dynamic]
    for module in dynamic:
        module.quantization_scheme = module.quantization_scheme.model_copy(update={"input_activations": None})
    save_probes(model, folder)
    for module, scheme in zip(dynamic, schemes, strict=True):
        module.quantization_scheme = scheme

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    (folder / "generation_config.json").unlink()


WRITERS: dict[str, Callable[[Path], None]] = {
    "modelslim": write_new_modelslim,
    "modelslim-old-w8a8": write_old_modelslim,
    "modelslim-old-w8a8-dynamic": partial(write_old_modelslim, is_dynamic=True),
    "modelslim-old-w8a16": partial(write_old_modelslim, a_bit=16, w_sym=False),
    "modelslim-old-w8a16-groups": partial(
        write_old_modelslim, a_bit=16, w_sym=False, is_lowbit=True, open_outlier=False, group_size=32
    ),
    "modelslim-old-w4a8": partial(
        write_old_modelslim, w_bit=4, is_dynamic=True, is_lowbit=True, open_outlier=False, group_size=32
    ),
    "modelslim-old-w4a8-packed": partial(
        write_old_modelslim,
        save_type="ascendV1",
        w_bit=4,
        is_dynamic=True,
        is_lowbit=True,
        open_outlier=False,
        group_size=32,
    ),
    "compressed-tensors": write_compressed_tensors,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=WRITERS, help="the folders to write")
    names = parser.parse_args().only
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in names:
        folder = FIXTURES / "writers" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        WRITERS[name](folder)
        for file in folder.iterdir():
            file.chmod(0o644)
        print(f"wrote {name}", flush=True)


if __name__ == "__main__":
    main()
