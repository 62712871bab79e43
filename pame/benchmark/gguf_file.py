"""A transformers model -> a GGUF file for timing llama.cpp.

The benchmark sends and receives token ids, so the file's vocabulary is one of placeholders.
"""

from pathlib import Path
from typing import Any

from torch import Tensor

FAMILIES = ("llama", "smollm3", "qwen2", "qwen3")  # which both libraries call by the same name
_INTERLEAVED = ("llama", "smollm3")  # llama.cpp rotates neighbouring features there, and transformers halves


def can_write(config: Any) -> bool:
    return config.model_type in FAMILIES and config.rope_parameters["rope_type"] == "default"


def write_gguf(model: Any, path: Path, kind: str, end: int) -> None:
    """`kind` is that of the matrices, such as F32, BF16 or Q8_0."""
    import gguf

    config, family = model.config, model.config.model_type
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer = gguf.GGUFWriter(path, family)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([f"t{id}" for id in range(config.vocab_size)])
    writer.add_token_merges(["t 0"])
    writer.add_eos_token_id(end)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    block = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]
    for name, weight in model.named_parameters():
        if family in _INTERLEAVED and name.split(".")[-2] in ("q_proj", "k_proj"):
            weight = _interleaved(weight, head_size)
        own = gguf.GGMLQuantizationType[kind if weight.ndim == 2 and weight.shape[1] % block == 0 else "F32"]
        data = gguf.quantize(weight.detach().float().numpy(), own)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")) or name, data, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(weight: Tensor, head_size: int) -> Tensor:
    return weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
