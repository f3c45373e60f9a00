"""llama.cpp as a peer of cpu_peers.py: writes a Llama checkpoint as GGUF, and runs llama-bench."""

import json
import pathlib
import statistics
from typing import Any

# For each of Reprise's --weights, the types of the layers and of the tied head.
TYPES = {"plain": ("BF16", "BF16"), "int8": ("Q8_0", "Q8_0"), "int4": ("Q4_0", "Q8_0")}
FILE = "model.gguf"


def convert(checkpoint: pathlib.Path, weights: str, folder: pathlib.Path) -> None:
    """The file is only for timing: it has no tokenizer, and its rows are not in RoPE's order."""
    import gguf
    import safetensors.torch

    config = json.loads((checkpoint / "config.json").read_text())
    folder.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(folder / FILE, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    layers, head = TYPES[weights]
    for name, tensor in safetensors.torch.load_file(checkpoint / "model.safetensors").items():
        wanted = "F32" if tensor.ndim == 1 else layers if ".layers." in name else head
        kind = gguf.GGMLQuantizationType[wanted]
        data = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def command(folder: pathlib.Path, threads: int, runs: int) -> tuple[object, ...]:
    """Lacks the numbers of tokens. Each test prints a line of JSON."""
    return ("llama-bench", "-m", folder / FILE, "-t", threads, "-r", runs, "-o", "jsonl")


def tokens_per_second(test: Any) -> float:
    return float(statistics.median(test["samples_ts"]))
