#!/usr/bin/env python3
"""Checks Reprise's reading of GPTQ and AWQ checkpoints against the tools that write them.

Small random models are quantised and saved by GPTQModel, or packed by AutoGPTQ or AutoAWQ. Each
tool's own code then gives the log-probabilities of a prompt in f32, and Reprise's must match.

Needs gptqmodel, and auto-gptq and autoawq installed with --no-deps. Runs on the CPU.
"""

import argparse
import importlib.util
import json
import os
import pathlib
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import safetensors.torch
import torch
import transformers

TOKENIZER = pathlib.Path(__file__).parent.parent / "tests/decode/fixtures/tokenizer.json"
PROMPT = [(7 * i + 3) % 251 for i in range(48)]
TOLERANCE = 1e-3
SIZES = {
    "vocab_size": 288,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.08,
    "tie_word_embeddings": False,
    "eos_token_id": 256,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "qwen2": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
}

# Gives a layer's tensors, and the weight that the tool reads back from them.
Packer = Callable[[Any, int, int, bool], tuple[dict[str, Any], Any]]


def random_model(family: str) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def logprobs_of(model: Any) -> Any:
    ids = torch.tensor([PROMPT])
    with torch.no_grad():
        logits = model.float()(ids).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def round_to_nearest(linear: Any, bits: int, groups: Any) -> tuple[Any, Any]:
    """Rounds the weight in place. Returns the scales and zeros, each [outputs, groups]."""
    top = 2**bits - 1
    parts = [linear.weight.data[:, groups == group] for group in groups.unique()]
    least = torch.stack([part.amin(1) for part in parts], 1)
    scales = ((torch.stack([part.amax(1) for part in parts], 1) - least) / top).half().float()
    zeros = (-least / scales).round()
    codes = ((linear.weight.data / scales[:, groups]).round() + zeros[:, groups]).clamp(0, top)
    linear.weight.data = (codes - zeros[:, groups]) * scales[:, groups]
    return scales, zeros


def pack_with_autogptq(linear: Any, bits: int, size: int, shuffle: bool) -> tuple[Any, Any]:
    # The package as a whole no longer imports beside transformers 5, but this file stands alone.
    package = importlib.util.find_spec("auto_gptq")
    assert package is not None and package.origin is not None, "install auto-gptq"
    source = pathlib.Path(package.origin).parent / "nn_modules/qlinear/qlinear_cuda.py"
    layer = runpy.run_path(str(source))["QuantLinear"](
        bits, size, linear.in_features, linear.out_features, False, weight_dtype=torch.float32
    )
    groups = layer.g_idx
    if shuffle:
        groups = groups[torch.randperm(len(groups), generator=torch.Generator().manual_seed(1))]
    layer.pack(linear, *round_to_nearest(linear, bits, groups), groups)
    layer.bias = None
    weight = layer(torch.eye(linear.in_features)).T
    return {**layer.state_dict(), "scales": layer.scales.half()}, weight


def pack_with_autoawq(linear: Any, bits: int, size: int, _shuffle: bool) -> tuple[Any, Any]:
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    scales, zeros = round_to_nearest(linear, bits, torch.arange(linear.in_features) // size)
    layer = WQLinear_GEMM.from_linear(
        linear, bits, size, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
    )
    weight = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), bits, size).T
    return layer.state_dict(), weight


def pack_model(pack: Packer, settings: dict[str, Any], family: str, folder: pathlib.Path) -> Any:
    model = random_model(family).float()
    tensors = dict(model.state_dict())
    for name, module in model.model.named_modules(prefix="model"):
        if isinstance(module, torch.nn.Linear):
            packed, module.weight.data = pack(
                module, settings["bits"], settings["group_size"], settings.get("desc_act", False)
            )
            del tensors[f"{name}.weight"]
            tensors.update({f"{name}.{key}": value.clone() for key, value in packed.items()})
    model.config.quantization_config = settings
    model.config.save_pretrained(folder)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return logprobs_of(model)


def run_gptqmodel(settings: dict[str, Any], family: str, folder: pathlib.Path) -> Any:
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    source = folder / "source"
    random_model(family).save_pretrained(source)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(TOKENIZER))
    tokenizer.pad_token = tokenizer.eos_token = tokenizer.convert_ids_to_tokens(256)
    tokenizer.save_pretrained(source)
    config = QuantizeConfig(**settings, device="cpu", offload_to_disk=False)
    model = GPTQModel.load(str(source), config)
    samples = [
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        for ids in torch.randint(256, (4, 1, 256))
    ]
    model.quantize(samples, batch_size=1)
    model.save(str(folder))

    loaded = GPTQModel.load(
        str(folder), device="cpu", backend=BACKEND.GPTQ_TORCH, dtype=torch.float16
    ).model
    for name, module in list(loaded.named_modules()):
        if hasattr(module, "qweight"):
            module.scales = module.scales.float()
            plain = torch.nn.Linear(module.in_features, module.out_features, bias=False)
            plain.weight.data = module.dequantize_weight().T.float()
            if module.bias is not None:
                plain.bias = torch.nn.Parameter(module.bias)
            loaded.set_submodule(name, plain)
    return logprobs_of(loaded)


def cases() -> dict[str, Callable[[pathlib.Path], Any]]:
    def autogptq(family: str, **settings: Any) -> Callable[[pathlib.Path], Any]:
        return partial(pack_model, pack_with_autogptq, {"quant_method": "gptq", **settings}, family)

    def autoawq(family: str, group_size: int) -> Callable[[pathlib.Path], Any]:
        settings = {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": "gemm"}
        return partial(pack_model, pack_with_autoawq, settings, family)

    def gptqmodel(family: str, **settings: Any) -> Callable[[pathlib.Path], Any]:
        return partial(run_gptqmodel, settings, family)

    dynamic = {r"-:.*0\.self_attn\.k_proj": {}, r"+:.*up_proj": {"bits": 8, "group_size": 32}}
    return {
        "autogptq_act_order": autogptq("qwen2", bits=4, group_size=64, desc_act=True),
        "autogptq_8_bits": autogptq("llama", bits=8, group_size=-1),
        "autoawq_128": autoawq("llama", 128),
        "autoawq_32": autoawq("qwen2", 32),
        "gptqmodel_act_order": gptqmodel("llama", group_size=32, desc_act=True, sym=False),
        "gptqmodel_v2_head": gptqmodel("qwen2", bits=8, format="gptq_v2", lm_head=True),
        "gptqmodel_dynamic": gptqmodel("llama", dynamic=dynamic),
        "gptqmodel_experts": gptqmodel("qwen3_moe", group_size=64, desc_act=True),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reprise", default="build/bin/reprise", help="the tool to check")
    parser.add_argument("--only", nargs="+", choices=list(cases()), default=list(cases()))
    args = parser.parse_args()
    torch.compiler.set_stance("force_eager")  # GPTQModel would compile each layer.
    os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")  # It refuses to start with one.
    worst = {}
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            expected = cases()[name](pathlib.Path(folder))
            command = [args.reprise, "perplexity", "--model", folder, "--dtype", "f32", "--json"]
            output = subprocess.check_output([*command, "--prompt-ids", ",".join(map(str, PROMPT))])
        worst[name] = (torch.tensor(json.loads(output)["logprobs"]) - expected).abs().max().item()
    for name, difference in worst.items():
        print(f"{name}: log-probabilities within {difference:.1e}")
    return 0 if all(difference < TOLERANCE for difference in worst.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
