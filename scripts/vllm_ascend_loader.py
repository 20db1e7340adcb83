"""vllm-ascend's loader of quantised weights, on a machine without an NPU or an installed vLLM.

The modules in REAL run as they are. Every other one of vllm, vllm_ascend and torch_npu is a stub: its classes
are empty, and its functions cannot be called, but for those that AscendLoader lists. So weights stay in the
ND layout, where an NPU would take NZ.
"""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

EXPERTS = "vllm.model_executor.layers.fused_moe.routed_experts"
REAL = ("vllm_ascend.quantization", "vllm.model_executor.utils", EXPERTS)


@dataclass
class Rank:
    """One of those that share a layer's experts: by slices of each, or with expert parallelism by whole ones."""

    index: int = 0
    count: int = 1
    has_whole_experts: bool = False

    @property
    def tp_size(self) -> int:
        return 1 if self.has_whole_experts else self.count

    @property
    def tp_rank(self) -> int:
        return 0 if self.has_whole_experts else self.index

    def own_experts(self, num_experts: int) -> range:
        if not self.has_whole_experts:
            return range(num_experts)
        return range(num_experts * self.index // self.count, num_experts * (self.index + 1) // self.count)


class Stub:
    """The base of every class that a stub has."""

    def __init__(self, *_: object) -> None:
        super().__init__()

    @staticmethod
    def register(_: str) -> Any:
        return lambda decorated: decorated


class Stubs(MetaPathFinder, Loader):
    def __init__(self, packages: dict[str, Path], members: dict[str, Any]) -> None:
        self.packages = packages
        self.members = members

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, *parents = name.split(".")
        if name.startswith(REAL):
            return PathFinder.find_spec(name, [str(self.packages[package].joinpath(*parents[:-1]))])
        return ModuleSpec(name, self, is_package=True) if package in (*self.packages, "torch_npu") else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = self.member

    def member(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        is_class = name[0].isupper() and not name.isupper()
        return self.members.setdefault(name, type(name, (Stub,), {}) if is_class else object())


class AscendLoader:
    def __init__(self, vllm_ascend: Path, vllm: Path, model: Path, model_type: str) -> None:
        self.rank = Rank()
        settings = SimpleNamespace(
            model_config=SimpleNamespace(hf_config=SimpleNamespace(model_type=model_type)),
            parallel_config=SimpleNamespace(enable_expert_parallel=False, enable_eplb=False),
            use_v2_model_runner=False,
        )
        ascend_settings = SimpleNamespace(eplb_config=SimpleNamespace(dynamic_eplb=False), enable_fused_mc2=0)
        members = {
            "ASCEND_QUANTIZATION_METHOD": "ascend",
            "COMPRESSED_TENSORS_METHOD": "compressed-tensors",
            "LinearBase": type("LinearBase", (torch.nn.Module,), {}),
            "PluggableLayer": type("PluggableLayer", (Stub, torch.nn.Module), {}),
            "EplbState": SimpleNamespace(
                build_initial_global_physical_to_logical_map=lambda count, _: range(count)
            ),
            "_MEGA_MOE_SUPPORTED": False,
            "current_platform": SimpleNamespace(use_sync_weight_loader=lambda: False),
            "get_ascend_config": lambda: ascend_settings,
            "get_current_vllm_config": lambda: settings,
            "get_mc2_group": object,
            "get_tensor_model_parallel_world_size": lambda: self.rank.tp_size,
            "init_logger": MagicMock(),
            "logger": MagicMock(),
            "maybe_trans_nz": lambda weight: weight,
            "register_quantization_config": Stub.register,
        }
        self.stubs = Stubs({"vllm_ascend": vllm_ascend, "vllm": vllm}, members)
        sys.meta_path.insert(0, self.stubs)
        setattr(torch.Tensor, "npu", torch.Tensor.cpu)  # noqa: B010
        for name in ("RoutedExperts", "FusedMoeWeightScaleSupported"):
            members[name] = getattr(importlib.import_module(EXPERTS), name)

        modelslim = importlib.import_module("vllm_ascend.quantization.modelslim_config")
        self.fused_layers: dict[str, list[str]] = modelslim.get_packed_modules_mapping(model_type)
        self.config = settings.quant_config = modelslim.AscendModelSlimConfig()
        self.config.packed_modules_mapping = {}
        self.config.maybe_update_config(str(model))

    def linear(self, prefix: str, inputs: int, outputs: list[int]) -> Any:
        """A layer with the parameters that it wants, or None if it is to be float."""
        layer = self.stubs.member("LinearBase")()
        layer.quant_method = self.config.get_quant_method(layer, prefix)
        if isinstance(layer.quant_method, self.stubs.member("AscendUnquantizedLinearMethod")):
            return None
        layer.quant_method.create_weights(layer, inputs, outputs, inputs, sum(outputs), torch.bfloat16)
        return layer

    def experts(self, prefix: str, num_experts: int, hidden: int, channels: int, rank: Rank) -> Any:
        """A rank's part of a layer of routed experts, with the parameters that it wants."""
        self.rank = rank
        own = rank.own_experts(num_experts)
        layer_class = self.stubs.member("RoutedExperts")
        layer = layer_class.__new__(layer_class)  # its constructor needs a running engine
        torch.nn.Module.__init__(layer)
        vars(layer).update(
            layer_name=prefix,
            quant_config=self.config,
            ckpt_gate_proj_name="gate_proj",
            ckpt_down_proj_name="down_proj",
            ckpt_up_proj_name="up_proj",
            shared_expert_online_loader=None,
            expert_map_manager=SimpleNamespace(
                num_fused_shared_experts=0,
                map_global_to_local=lambda expert: own.index(expert) if expert in own else -1,
            ),
            moe_config=SimpleNamespace(
                num_experts=num_experts,
                num_logical_experts=num_experts,
                is_act_and_mul=True,
                tp_shard_with_padding=False,
                tp_rank=rank.tp_rank,
                moe_parallel_config=rank,
            ),
        )
        layer.quant_method = self.config.get_quant_method(layer, prefix)
        layer.quant_method.create_weights(
            layer,
            len(own),
            hidden,
            channels // rank.tp_size,
            torch.bfloat16,
            weight_loader=layer.weight_loader,
        )
        return layer
