"""Runs Huawei's `msmodelslim quant` on a CPU, and keeps the model that it simulates.

It needs an environment of its own: `pip install msmodelslim==26.1.0 transformers==4.57.6 accelerate`.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from msmodelslim.cli.__main__ import main as msmodelslim
from msmodelslim.core.runner.layer_wise_runner import LayerWiseRunner

from tiny_models import Model

Settings = dict[str, Any]


def values(dtype: str, scope: str, *, symmetric: bool = True) -> Settings:
    return {"dtype": dtype, "scope": scope, "symmetric": symmetric, "method": "minmax"}


STATIC = values("int8", "per_tensor", symmetric=False)
PER_TOKEN = values("int8", "per_token")
INT8 = values("int8", "per_channel")
INT4 = values("int4", "per_channel")


def linear_quant(
    inputs: Settings, weights: Settings, *include: str, exclude: tuple[str, ...] = ()
) -> Settings:
    qconfig = {"act": inputs, "weight": weights}
    return {"type": "linear_quant", "qconfig": qconfig, "include": include, "exclude": exclude}


def quantize(model_type: str, source: Path, out: Path, steps: list[Settings], prompts: list[str]) -> Model:
    """Writes the checkpoint, and returns the model whose layers are ModelSlim's own."""
    models = []
    run = LayerWiseRunner.run

    def run_and_keep(runner: Any, **arguments: Any) -> None:
        runner.offload_device = "cpu"  # and not "meta", which drops each layer once it is saved
        models.append(runner.adapter.init_model(device=arguments["device"]))
        run(runner, model=models[-1], **arguments)

    with tempfile.TemporaryDirectory() as scratch:
        dataset, recipe = Path(scratch, "prompts.json"), Path(scratch, "recipe.yaml")
        dataset.write_text(json.dumps(prompts))
        spec = {"process": steps, "dataset": str(dataset), "save": [{"type": "ascendv1_saver"}]}
        recipe.write_text(json.dumps({"apiversion": "modelslim_v1", "spec": spec}))
        command = ["msmodelslim", "quant", "--device", "cpu", "--model_type", model_type]
        command += ["--model_path", str(source), "--save_path", str(out), "--config_path", str(recipe)]
        with patch.object(sys, "argv", command), patch.object(LayerWiseRunner, "run", run_and_keep):
            msmodelslim()
    return models[-1].eval()
