#!/usr/bin/env python3
"""Writes tests/decode/fixtures: tiny seeded checkpoints, and what transformers makes of them.

Needs torch, transformers, tokenizers and safetensors, and the two real models in REAL_MODELS
(from the Hugging Face cache or the hub). The C++ tests need only the files that this writes.
"""

import contextlib
import copy
import json
import math
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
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
FAR_TOKENS = 600  # A prompt far past every context and sliding window here.
ROUTING_NOISE = 0.02  # Relative; more than 16-bit arithmetic adds to a router's input.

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


def with_f32_routers(tensors: Tensors) -> Tensors:
    """As transformers saves a MiniCPM5 that it has loaded."""
    return {
        name: tensor.float() if ".mlp.gate." in name else tensor for name, tensor in tensors.items()
    }


def beside_other_models(tensors: Tensors) -> Tensors:
    """As Qwen3.5 is published: with a vision tower, a multi-token predictor, and some f32."""
    others = ["model.visual.blocks.0.norm1.weight", "mtp.layers.0.mlp.experts.0.up_proj.weight"]
    return {
        re.sub(r"^model\.", "model.language_model.", name): (
            tensor.float() if name.endswith(("A_log", "linear_attn.norm.weight")) else tensor
        )
        for name, tensor in as_text_model(tensors).items()
    } | {name: torch.ones(3) for name in others}


def as_text_model(tensors: Tensors) -> Tensors:
    return {name.replace("language_model.", ""): tensor for name, tensor in tensors.items()}


def nested(config: Json) -> Json:
    """The config.json that goes with beside_other_models."""
    text = {key: value for key, value in config.items() if key != "architectures"}
    return {
        "model_type": text["model_type"].removesuffix("_text"),
        "text_config": text | {"attn_output_gate": True, "output_gate_type": "swish"},
        "tie_word_embeddings": text["tie_word_embeddings"],
        "vision_config": {"depth": 1},
    }


@dataclass
class Checkpoint:
    model_type: str
    settings: Json
    dtype: torch.dtype = torch.bfloat16
    edit: Callable[[Tensors], Tensors] = unchanged
    shard_size: str = "1GB"
    edit_config: Callable[[Json], Json] | None = None
    # Names and 3-D expert tensors as transformers holds them, not as it saves them by default.
    fused: bool = False
    # Cases that share these weights: top-level keys of config.json to set, or with None to remove.
    variants: dict[str, Json] = field(default_factory=dict)
    # More of them, which need no kernel that the others leave out, and so skip the slow stand-ins.
    extras: dict[str, Json] = field(default_factory=dict)
    far: Json | None = None  # The changes for a case with a prompt of FAR_TOKENS.


def sizes(hidden: int, heads: int, kv_heads: int, intermediate: int, *, tied: bool) -> Json:
    return {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": intermediate,
        "tie_word_embeddings": tied,
    }


def rope_scalings() -> dict[str, Json]:
    """Each name begins with the RoPE type."""
    original = {"original_max_position_embeddings": ORIGINAL_CONTEXT}
    yarn = original | {"factor": 4.0}
    return {
        "linear": {"factor": 4.0},
        "llama3": original | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "yarn": yarn,
        "yarn_attention_factor": yarn | {"attention_factor": 1.3},
        "yarn_mscale": yarn | {"mscale": 2.0, "mscale_all_dim": 0.5},
    }


def rope_spellings(kind: str, scaling: Json) -> list[Json]:
    """The present one, and then the older ones by `type` and by `rope_type`."""
    theta = {"rope_theta": 500000.0}
    older = [{"rope_scaling": scaling | {key: kind}} for key in ("type", "rope_type")]
    return [{"rope_parameters": theta | scaling | {"rope_type": kind}}] + [
        theta | {"rope_parameters": None} | spelling for spelling in older
    ]


def rope_variants() -> dict[str, Json]:
    scalings = rope_scalings()
    yarn = scalings["yarn"]
    scalings |= {
        "yarn_betas": yarn | {"beta_fast": 8, "beta_slow": 0.25, "truncate": False},
        "yarn_implied_factor": yarn | {"factor": None},
        "yarn_implied_context": {"factor": 4.0},
    }
    variants: dict[str, Json] = {"rope_theta": {"rope_theta": 500000.0, "rope_parameters": None}}
    for name, scaling in scalings.items():
        kind = name.split("_")[0]
        variants[f"rope_{name}"], by_type, by_rope_type = rope_spellings(kind, scaling)
        if name == kind:
            variants |= {f"rope_{name}_by_type": by_type, f"rope_{name}_by_rope_type": by_rope_type}
    return variants


def scaled(kind: str, pairs: int, original: int = ORIGINAL_CONTEXT) -> Json:
    """RoPE of one kind, in the older spelling."""
    scaling: Json = {"type": kind, "original_max_position_embeddings": original}
    if kind == "longrope":
        scaling["short_factor"] = [1 + pair / 4 for pair in range(pairs)]
        scaling["long_factor"] = [1.5 + pair for pair in range(pairs)]
    else:
        scaling["factor"] = 16.0
    if kind == "llama3":
        scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return {"rope_theta": 500000.0, "rope_scaling": scaling, "rope_parameters": None}


def rope_kinds(pairs: int) -> dict[str, Json]:
    return {kind: scaled(kind, pairs) for kind in ("linear", "llama3", "yarn", "longrope")}


def longrope_variants(pairs: int) -> dict[str, Json]:
    plain = scaled("longrope", pairs)
    return {
        "longrope": plain,
        "longrope_within": scaled("longrope", pairs, original=128),
        "longrope_crossing": scaled("longrope", pairs, original=PROMPT_TOKENS + 4),
        "longrope_filled": scaled("longrope", pairs, original=PROMPT_TOKENS),
        "longrope_factor": plain | {"rope_scaling": plain["rope_scaling"] | {"factor": 32.0}},
        "longrope_attention_factor": plain
        | {"rope_scaling": plain["rope_scaling"] | {"attention_factor": 0.8}},
    }


SLIDING = {"use_sliding_window": True, "sliding_window": 20}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"]}
HEADS_OF_16 = {"head_dim": 16}
QWEN3_MOE = HEADS_OF_16 | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN3_5 = {
    "head_dim": 32,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    # Heads this small sometimes give nearly zero, whose rounding their norm would then magnify.
    "rms_norm_eps": 0.002,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
QWEN3_5_MOE = QWEN3_5 | {
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 12,
}
MINICPM5_MOE = HEADS_OF_16 | {
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 8,
    "pad_token_id": None,
}
QWEN3 = sizes(64, 4, 1, 24, tied=True) | {"head_dim": 32}
OPTIONAL_KEYS = ["head_dim", "hidden_act", "num_key_value_heads", "rms_norm_eps", "rope_parameters"]
CHECKPOINTS = {
    "llama": Checkpoint(
        "llama",
        sizes(48, 3, 1, 56, tied=False) | {"rms_norm_eps": 0.01},
        shard_size="50KB",
        variants=rope_variants() | {"tied_with_another_head": {"tie_word_embeddings": True}},
        extras=longrope_variants(8),
        far=scaled("longrope", 8),
    ),
    "llama_biases": Checkpoint(
        "llama",
        sizes(40, 4, 4, 37, tied=True) | {"attention_bias": True, "mlp_bias": True},
        dtype=torch.float16,
        edit=without_prefix,
        variants={"defaults": dict.fromkeys(OPTIONAL_KEYS), "gelu": {"hidden_act": "gelu"}},
    ),
    "llama_overflow": Checkpoint("llama", sizes(16, 2, 1, 16, tied=False), edit=with_huge_residual),
    "qwen2": Checkpoint(
        "qwen2",
        sizes(48, 4, 2, 40, tied=True),
        edit=with_mixed_dtypes,
        extras={"window": SLIDING | {"max_window_layers": 1, "layer_types": None}},
    ),
    "qwen2_head_alone": Checkpoint("qwen2", sizes(16, 2, 1, 16, tied=True), edit=with_head_alone),
    "qwen2_wide_heads": Checkpoint("qwen2", sizes(16, 2, 1, 16, tied=True) | HEADS_OF_16),
    "qwen3": Checkpoint("qwen3", QWEN3, extras={"window": SLIDING | ALTERNATING}),
    "qwen3_head_copy": Checkpoint("qwen3", QWEN3, edit=with_copy_of_head),
    "qwen3_biases": Checkpoint(
        "qwen3",
        sizes(24, 2, 1, 16, tied=False) | {"attention_bias": True, "rms_norm_eps": 0.05},
        variants={"defaults": {"head_dim": None, "tie_word_embeddings": None}},
    ),
    "mistral": Checkpoint(
        "mistral",
        sizes(24, 2, 1, 16, tied=False) | HEADS_OF_16 | {"sliding_window": 20},
        extras=rope_kinds(8)
        | {
            "alternating": ALTERNATING,
            "default_window": {"sliding_window": None},
            "window_of_two": {"sliding_window": 2},
            "tied_with_another_head": {"tie_word_embeddings": True},
        },
        far={},
    ),
    # The dense MiniCPM5 is published as a Llama, with heads wider than its hidden size implies.
    "minicpm5": Checkpoint(
        "llama", sizes(24, 8, 1, 16, tied=False) | {"head_dim": 4, "rope_theta": 5e6}
    ),
    "minicpm5_moe": Checkpoint(
        "minicpm5_moe",
        sizes(24, 2, 1, 16, tied=False) | MINICPM5_MOE | {"num_hidden_layers": 3},
        extras=rope_kinds(8)
        | {
            "defaults": dict.fromkeys(
                ["mlp_layer_types", "rope_parameters", "routed_scaling_factor", "norm_topk_prob"]
            ),
            "groups": {"n_group": 4, "topk_group": 2},
            "unnormalised": {"norm_topk_prob": False, "routed_scaling_factor": 0.5},
        },
        far=scaled("longrope", 8),
    ),
    "minicpm5_moe_fused": Checkpoint(
        "minicpm5_moe",
        sizes(16, 2, 1, 16, tied=True)
        | MINICPM5_MOE
        | {"first_k_dense_replace": 0, "n_shared_experts": 2, "attention_bias": True},
        edit=with_f32_routers,
        fused=True,
        extras={"older_keys": {"mlp_layer_types": None, "first_k_dense_replace": 0}},
    ),
    "qwen3_moe": Checkpoint(
        "qwen3_moe",
        sizes(24, 2, 1, 16, tied=False)
        | QWEN3_MOE
        | {"num_hidden_layers": 3, "mlp_only_layers": [1], "norm_topk_prob": True},
        extras=rope_kinds(8)
        | {"window": SLIDING, "published_key": {"num_local_experts": None, "num_experts": 6}},
        far=scaled("yarn", 8),
    ),
    "qwen3_moe_fused": Checkpoint(
        "qwen3_moe",
        sizes(16, 2, 1, 16, tied=True) | QWEN3_MOE | {"decoder_sparse_step": 2},
        fused=True,
    ),
    "qwen3_5": Checkpoint(
        "qwen3_5_text",
        sizes(48, 2, 1, 16, tied=True) | QWEN3_5,
        edit=beside_other_models,
        edit_config=nested,
        far={},
    ),
    "qwen3_5_text": Checkpoint(
        "qwen3_5_text",
        sizes(16, 2, 2, 16, tied=True)
        | QWEN3_5
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 10}
        | {"linear_conv_kernel_dim": 3, "rms_norm_eps": 0.01},
        edit=lambda tensors: with_copy_of_head(as_text_model(tensors)),
        extras=rope_kinds(4)
        | {
            "interval": {"layer_types": None, "full_attention_interval": 2},
            "half_rotated": {"rope_parameters": None, "partial_rotary_factor": 0.5},
        },
        far=scaled("yarn", 4),
    ),
    "qwen3_5_moe": Checkpoint(
        "qwen3_5_moe_text",
        sizes(24, 2, 1, 16, tied=False) | QWEN3_5_MOE,
        edit=beside_other_models,
        edit_config=nested,
        fused=True,
    ),
    "qwen3_5_moe_text": Checkpoint(
        "qwen3_5_moe_text",
        sizes(16, 2, 1, 16, tied=True) | QWEN3_5_MOE,
        edit=as_text_model,
        far=scaled("yarn", 4),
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
# A checkpoint of each family. Each model_type but gpt2 has one with an explicit head size.
FAMILIES = [
    *("gpt2", "llama", "mistral", "qwen2_wide_heads", "qwen3", "qwen3_moe"),
    *("minicpm5", "minicpm5_moe", "qwen3_5", "qwen3_5_moe"),
]


def seeded(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def random_parameter(name: str, shape: torch.Size, hidden: int) -> torch.Tensor:
    """Values that bf16 and f16 both hold exactly, large enough that every term matters."""
    noise = torch.randn(shape, generator=seeded(name))
    if name.endswith("bias"):
        values = 0.1 * noise
    elif name.endswith("A_log"):
        values = noise - 3  # A slow decay, so that the state holds distant tokens.
    elif name.endswith("conv1d.weight"):
        values = 0.5 * noise
    elif len(shape) == 1:
        values = noise  # With positive norm weights, a tied head would repeat its input token.
    else:
        values = 1.25 * noise / math.sqrt(hidden)
    return (torch.round(values * 1024) / 1024).to(torch.bfloat16)


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    common = {
        "vocab_size": VOCABULARY,
        "num_hidden_layers": 2,
        "max_position_embeddings": 256,
        "bos_token_id": None,
        "eos_token_id": 256,
    }
    config = transformers.AutoConfig.for_model(
        checkpoint.model_type, **copy.deepcopy(common | checkpoint.settings)
    )
    model = AutoModel.from_config(config)
    biases = [(name, bias) for name, bias in model.named_buffers() if name.endswith("_bias")]
    for name, parameter in [*model.named_parameters(), *biases]:
        parameter.copy_(random_parameter(name, parameter.shape, config.hidden_size))
        if checkpoint.model_type.startswith("qwen3_5") and re.search(r"(?<!attn\.)norm\.", name):
            parameter -= 1  # These are stored less one.
    model.to(checkpoint.dtype).save_pretrained(
        folder, max_shard_size=checkpoint.shard_size, save_original_format=not checkpoint.fused
    )
    if checkpoint.edit_config:
        edited = checkpoint.edit_config(json.loads((folder / "config.json").read_text()))
        (folder / "config.json").write_text(json.dumps(edited, indent=2) + "\n")
        (folder / "generation_config.json").unlink()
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


def load(model_name: str | Path) -> Any:
    model, report = AutoModel.from_pretrained(
        model_name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"{model_name} lacks {report['missing_keys']}")
    return model


def decode_greedily(model: Any, prompt: list[int], new_tokens: int) -> torch.Tensor:
    """Each step's log-probabilities. It uses the cache, on which longrope's results depend."""
    settings: Any = transformers.GenerationConfig  # Its own annotations are incomplete.
    model.generation_config = settings(
        max_new_tokens=new_tokens, output_logits=True, return_dict_in_generate=True
    )
    return torch.cat(model.generate(torch.tensor([prompt])).logits).log_softmax(-1)


def first_close_routing(model: Any, ids: list[int]) -> int | None:
    """The first position at which a little noise would change some router's choice."""
    inputs: list[tuple[Any, torch.Tensor]] = []
    hooks = [
        module.register_forward_pre_hook(lambda router, x: inputs.append((router, x[0])))
        for module in model.modules()
        if type(module).__name__.endswith("Router")
    ]
    model(torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    close = torch.zeros(len(ids), dtype=torch.bool)
    for router, x in inputs:
        rows = x.reshape(len(ids), -1)
        noise = torch.randn(32, 1, rows.shape[1], generator=seeded("routing"))
        tries = rows + ROUTING_NOISE * noise * rows.square().mean(1, keepdim=True).sqrt()
        chosen = router(tries)[2].sort().values.view(len(noise), len(ids), -1)
        close |= (chosen != chosen[0]).any(2).any(0)
    return int(close.nonzero()[0]) if close.any() else None


def choose_prompt(checkpoint: str) -> list[int]:
    """Random tokens, redrawn until no routing is a near tie that 16 bits could break either way."""
    model = load(FIXTURES / checkpoint)
    generator = seeded(checkpoint)
    prompt: list[int] = torch.randint(256, (PROMPT_TOKENS,), generator=generator).tolist()

    def position_to_redraw() -> int | None:
        for start in (0, WINDOW):
            if (close := first_close_routing(model, prompt[start:])) is not None:
                return start + close
        tokens = decode_greedily(model, prompt, NEW_TOKENS).argmax(-1).tolist()
        if first_close_routing(model, prompt + tokens) is None:
            return None
        return -int(torch.randint(1, 4, (), generator=generator))  # Leads to another output.

    while (position := position_to_redraw()) is not None:
        prompt[position] = int(torch.randint(256, (), generator=generator))
    return prompt


def reference(model_name: str | Path, prompt: list[int], new_tokens: int, window: int) -> Json:
    """Greedy decoding and perplexity in f32. `margins` is each token's lead over the runner-up."""
    model = load(model_name)

    def log_softmax(ids: list[int]) -> torch.Tensor:
        logits: torch.Tensor = model(torch.tensor([ids])).logits[0]
        return logits.log_softmax(-1)

    tokens: list[int] = []
    logprobs: list[float] = []
    margins: list[float] = []
    for step in decode_greedily(model, prompt, new_tokens):
        best = step.topk(2)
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


@contextlib.contextmanager
def changed_copy(checkpoint: str, changes: Json) -> Iterator[Path]:
    """The changes apply to the language model's settings in config.json."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(FIXTURES / checkpoint, Path(scratch) / "model"))
        config = json.loads((folder / "config.json").read_text())
        settings = config.get("text_config", config)
        settings |= changes
        for key in (key for key, value in changes.items() if value is None):
            del settings[key]
        (folder / "config.json").write_text(json.dumps(config))
        yield folder


def tiny_case(checkpoint: str, changes: Json, prompt: list[int], window: int = WINDOW) -> Json:
    with changed_copy(checkpoint, changes) as folder:
        expected = reference(folder, prompt, NEW_TOKENS, window)
    return {"checkpoint": checkpoint, "config_changes": changes} | expected


def family_cases(checkpoint: str, prompt: list[int]) -> Json:
    """What decoding gives with a tied head and with each RoPE, past the original context."""

    def decoded(changes: Json) -> Json:
        with changed_copy(checkpoint, changes) as folder:
            model = load(folder)
        if changes.get("tie_word_embeddings"):  # Loading unties a head that differs.
            model.lm_head.weight = model.get_input_embeddings().weight
        best = decode_greedily(model, prompt, NEW_TOKENS).max(-1)
        logprobs = [round(value, 6) for value in best.values.tolist()]
        return {"token_ids": best.indices.tolist(), "logprobs": logprobs}

    cases = {"tied": decoded({"tie_word_embeddings": True})}
    for name, scaling in rope_scalings().items() if checkpoint != "gpt2" else ():
        results = [decoded(changes) for changes in rope_spellings(name.split("_")[0], scaling)]
        if any(result != results[0] or result in cases.values() for result in results):
            raise ValueError(f"{checkpoint}: {name} depends on its spelling, or changes nothing")
        cases[name] = results[0]
    return cases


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
        prompt = choose_prompt(name)
        tiny[name] = tiny_case(name, {}, prompt)
        for variant, changes in checkpoint.variants.items():
            tiny[f"{name}_{variant}"] = tiny_case(name, changes, prompt)
        for variant, changes in checkpoint.extras.items():
            tiny[f"{name}_{variant}"] = tiny_case(name, changes, prompt) | {"extra": True}
        if checkpoint.far is not None:
            prompt = torch.randint(256, (FAR_TOKENS,), generator=seeded(name)).tolist()
            tiny[f"{name}_far"] = tiny_case(name, checkpoint.far, prompt, FAR_TOKENS)
            tiny[f"{name}_far"]["extra"] = True
    write_tokenizer(FIXTURES / "tokenizer.json")
    write_cases(FIXTURES / "tiny_models.json", tiny)
    families = {name: family_cases(name, tiny[name]["prompt_ids"]) for name in FAMILIES}
    spellings = {
        name: rope_spellings(name.split("_")[0], scaling)
        for name, scaling in rope_scalings().items()
    }
    write_cases(FIXTURES / "families.json", {"rope_spellings": spellings} | families)
    write_cases(FIXTURES / "real_models.json", real)


if __name__ == "__main__":
    main()
