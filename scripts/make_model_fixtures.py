#!/usr/bin/env python3
"""Writes tests/decode/fixtures: tiny seeded checkpoints, and what transformers makes of them.

Needs torch, transformers, tokenizers and safetensors, and the two real models in REAL_MODELS
(from the Hugging Face cache or the hub). The C++ tests need only the files that this writes.
"""

import json
import math
import shutil
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]
AutoModel: Any = transformers.AutoModelForCausalLM  # Its own annotations are incomplete.

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "decode" / "fixtures"
SPECIAL_TOKENS = ["<|end|>", "<|turn|>", "<|pad|>"]
VOCABULARY = 256 + len(SPECIAL_TOKENS)
# The prompt is longer than ORIGINAL_CONTEXT, and decoding then crosses into a fourth KV page.
ORIGINAL_CONTEXT = 64
PROMPT_TOKENS = 91
NEW_TOKENS = 10
WINDOW = 72  # Of perplexity, so that the prompt takes two windows.

REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
REAL_PROMPT = (
    "The lighthouse keeper climbed 112 steps every evening, lit the lamp, and wrote the weather "
    "in a small blue book. On the night of the great storm, the café in the harbour closed early, "
    "and the first thing that he saw from the top was"
)


def unchanged(tensors: Tensors) -> Tensors:
    return tensors


def without_prefix(tensors: Tensors) -> Tensors:
    return {name.split(".", 1)[1]: tensor for name, tensor in tensors.items()}


def with_mixed_dtypes(tensors: Tensors) -> Tensors:
    """Gives the three parts of each fused QKV weight a dtype each."""
    dtypes = {"norm": torch.float32, "q_proj": torch.float32, "k_proj": torch.float16}
    return {
        name: tensor.to(next((dtypes[part] for part in dtypes if part in name), tensor.dtype))
        for name, tensor in tensors.items()
    }


def with_copy_of_head(tensors: Tensors) -> Tensors:
    """The same values in another dtype, so that comparing bytes would not find the tie."""
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].to(torch.float16)}


def with_head_alone(tensors: Tensors) -> Tensors:
    """What safetensors' save_model leaves of a tied pair."""
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    return tensors


def with_huge_residual(tensors: Tensors) -> Tensors:
    """Every weight still fits f16, but the residual stream passes 65504."""
    tensors["model.layers.0.mlp.up_proj.weight"] *= 2**6
    tensors["model.layers.0.mlp.down_proj.weight"] *= 2**12
    return tensors


def with_mask_buffer(tensors: Tensors) -> Tensors:
    """As the first GPT-2 checkpoints were saved."""
    return without_prefix(tensors) | {"h.0.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool)}


@dataclass
class Checkpoint:
    model_type: str
    settings: Json
    dtype: torch.dtype = torch.bfloat16
    edit: Callable[[Tensors], Tensors] = unchanged
    shard_size: str = "1GB"
    # Cases that share these weights: top-level keys of config.json to set, or with None to remove.
    variants: dict[str, Json] = field(default_factory=dict)


def sizes(hidden: int, heads: int, kv_heads: int, intermediate: int, *, tied: bool) -> Json:
    return {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": intermediate,
        "tie_word_embeddings": tied,
    }


def rope_variants() -> dict[str, Json]:
    original = {"original_max_position_embeddings": ORIGINAL_CONTEXT}
    yarn = original | {"factor": 4.0}
    scalings: dict[str, Json] = {
        "linear": {"factor": 4.0},
        "llama3": original | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "yarn": yarn,
        "yarn_attention_factor": yarn | {"attention_factor": 1.3},
        "yarn_mscale": yarn | {"mscale": 2.0, "mscale_all_dim": 0.5},
        "yarn_betas": yarn | {"beta_fast": 8, "beta_slow": 0.25, "truncate": False},
        "yarn_implied_factor": original | {"factor": None},
        "yarn_implied_context": {"factor": 4.0},
    }
    theta = {"rope_theta": 500000.0}
    old = theta | {"rope_parameters": None}
    variants: dict[str, Json] = {"rope_theta": old}
    for name, scaling in scalings.items():
        kind = name.split("_")[0]
        variants[f"rope_{name}"] = {"rope_parameters": theta | scaling | {"rope_type": kind}}
        if name == kind:
            for key in ("type", "rope_type"):
                variants[f"rope_{name}_by_{key}"] = old | {"rope_scaling": scaling | {key: kind}}
    return variants


QWEN3 = sizes(64, 4, 1, 24, tied=True) | {"head_dim": 32}
OPTIONAL_KEYS = ["head_dim", "hidden_act", "num_key_value_heads", "rms_norm_eps", "rope_parameters"]
CHECKPOINTS = {
    "llama": Checkpoint(
        "llama",
        sizes(48, 3, 1, 56, tied=False) | {"rms_norm_eps": 0.01},
        shard_size="50KB",
        variants=rope_variants() | {"tied_with_another_head": {"tie_word_embeddings": True}},
    ),
    "llama_biases": Checkpoint(
        "llama",
        sizes(40, 4, 4, 37, tied=True) | {"attention_bias": True, "mlp_bias": True},
        dtype=torch.float16,
        edit=without_prefix,
        variants={"defaults": dict.fromkeys(OPTIONAL_KEYS), "gelu": {"hidden_act": "gelu"}},
    ),
    "llama_overflow": Checkpoint("llama", sizes(16, 2, 1, 16, tied=False), edit=with_huge_residual),
    "qwen2": Checkpoint("qwen2", sizes(48, 4, 2, 40, tied=True), edit=with_mixed_dtypes),
    "qwen2_head_alone": Checkpoint("qwen2", sizes(16, 2, 1, 16, tied=True), edit=with_head_alone),
    "qwen3": Checkpoint("qwen3", QWEN3),
    "qwen3_head_copy": Checkpoint("qwen3", QWEN3, edit=with_copy_of_head),
    "qwen3_biases": Checkpoint(
        "qwen3",
        sizes(24, 2, 1, 16, tied=False) | {"attention_bias": True, "rms_norm_eps": 0.05},
        variants={"defaults": {"head_dim": None, "tie_word_embeddings": None}},
    ),
    "gpt2": Checkpoint(
        "gpt2",
        {"n_embd": 24, "n_head": 2, "layer_norm_epsilon": 0.01},
        dtype=torch.float32,
        variants={
            "scaled_by_layer": {"scale_attn_by_inverse_layer_idx": True},
            "unscaled": {"scale_attn_weights": False},
            "gelu": {"activation_function": "gelu"},
        },
    ),
    "gpt2_bare": Checkpoint(
        "gpt2",
        {"n_embd": 32, "n_head": 4, "n_inner": 40},
        dtype=torch.float16,
        edit=with_mask_buffer,
        variants={"defaults": dict.fromkeys(["activation_function", "tie_word_embeddings"])},
    ),
}


def seeded(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def random_parameter(name: str, shape: torch.Size, hidden: int) -> torch.Tensor:
    """Values that bf16 and f16 both hold exactly, large enough that every term matters."""
    noise = torch.randn(shape, generator=seeded(name))
    if name.endswith("bias"):
        values = 0.1 * noise
    elif len(shape) == 1:
        values = noise  # With positive norm weights, a tied head would repeat its input token.
    else:
        values = 1.25 * noise / math.sqrt(hidden)
    return (torch.round(values * 1024) / 1024).to(torch.bfloat16)


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    config = transformers.AutoConfig.for_model(
        checkpoint.model_type,
        vocab_size=VOCABULARY,
        num_hidden_layers=2,
        max_position_embeddings=256,
        bos_token_id=None,
        eos_token_id=256,
        **checkpoint.settings,
    )
    model = AutoModel.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.copy_(random_parameter(name, parameter.shape, config.hidden_size))
    model.to(checkpoint.dtype).save_pretrained(folder, max_shard_size=checkpoint.shard_size)
    for file in folder.glob("*.safetensors"):
        tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
        save_file(checkpoint.edit(tensors), file, metadata={"format": "pt"})


def write_tokenizer(file: Path) -> None:
    """A token for each byte, so that random output splits and breaks UTF-8 in every way."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {symbol: index for index, symbol in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(file), pretty=False)


def reference(model_name: str | Path, prompt: list[int], new_tokens: int, window: int) -> Json:
    """Greedy decoding and perplexity in f32. `margins` is each token's lead over the runner-up."""
    model, report = AutoModel.from_pretrained(
        model_name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"{model_name} lacks {report['missing_keys']}")

    def log_softmax(ids: list[int]) -> torch.Tensor:
        logits: torch.Tensor = model(torch.tensor([ids])).logits[0]
        return logits.log_softmax(-1)

    tokens: list[int] = []
    logprobs: list[float] = []
    margins: list[float] = []
    for _ in range(new_tokens):
        best = log_softmax(prompt + tokens)[-1].topk(2)
        tokens.append(int(best.indices[0]))
        logprobs.append(round(float(best.values[0]), 6))
        margins.append(round(float(best.values[0] - best.values[1]), 4))

    scores: list[float] = []
    for start in range(0, len(prompt) - 1, window):
        ids = prompt[start : start + window + 1]
        scores += log_softmax(ids[:-1]).gather(1, torch.tensor(ids[1:])[:, None])[:, 0].tolist()
    return {
        "prompt_ids": prompt,
        "token_ids": tokens,
        "logprobs": logprobs,
        "margins": margins,
        "window": window,
        "prompt_logprobs": [round(score, 6) for score in scores],
        "perplexity": round(math.exp(-sum(scores) / len(scores)), 5),
    }


def tiny_case(checkpoint: str, changes: Json) -> Json:
    prompt = torch.randint(256, (PROMPT_TOKENS,), generator=seeded(checkpoint)).tolist()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(FIXTURES / checkpoint, Path(scratch) / "model")
        config = json.loads((folder / "config.json").read_text()) | changes
        for key in (key for key, value in changes.items() if value is None):
            del config[key]
        (folder / "config.json").write_text(json.dumps(config))
        expected = reference(folder, prompt, NEW_TOKENS, WINDOW)
    return {"checkpoint": checkpoint, "config_changes": changes} | expected


def real_case(name: str) -> Json:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    expected = reference(name, tokenizer(REAL_PROMPT).input_ids, new_tokens=32, window=128)
    text = tokenizer.decode(expected["token_ids"], clean_up_tokenization_spaces=False)
    return {"model": name, "prompt": REAL_PROMPT, "text": text} | expected


def write_cases(file: Path, cases: dict[str, Json]) -> None:
    lines = [f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items()]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    torch.set_grad_enabled(False)
    real = {name.split("/")[1]: real_case(name) for name in REAL_MODELS}
    shutil.rmtree(FIXTURES, ignore_errors=True)
    tiny: dict[str, Json] = {}
    for name, checkpoint in CHECKPOINTS.items():
        write_checkpoint(FIXTURES / name, checkpoint)
        tiny[name] = tiny_case(name, {})
        for variant, changes in checkpoint.variants.items():
            tiny[f"{name}_{variant}"] = tiny_case(name, changes)
    write_tokenizer(FIXTURES / "tokenizer.json")
    write_cases(FIXTURES / "tiny_models.json", tiny)
    write_cases(FIXTURES / "real_models.json", real)


if __name__ == "__main__":
    main()
