"""The real models that tests run, and the flags that they share."""

import json
import random
import struct
from pathlib import Path

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L12-v2"
RERANK_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ADAPTER = "test-adapter"
CONTEXT = 1024

CHAT_FLAGS = [
    *("--max-model-len", str(CONTEXT)),
    *("--max-num-seqs", "64"),
    *("--kv-cache-memory-bytes", str(2**30)),
    "--enable-auto-tool-choice",
    *("--tool-call-parser", "hermes"),
]

VISION_FLAGS = [
    *("--max-model-len", str(CONTEXT)),
    *("--max-num-seqs", "16"),
    *("--kv-cache-memory-bytes", str(2**29)),
    *("--mm-processor-kwargs", json.dumps({"size": {"longest_edge": 512}})),
]
"""Each image is one tile of 64 tokens, in place of up to 17."""

TINY_FLAGS = [
    *("--load-format", "dummy"),
    "--hf-overrides",
    json.dumps(
        {
            "num_hidden_layers": 1,
            "hidden_size": 64,
            "intermediate_size": 64,
            "head_dim": 64,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
        }
    ),
]
"""CHAT_MODEL cut to one layer of random weights: nonsense, at the token rate of a GPU."""


def chat_flags(folder):
    """CHAT_FLAGS, and the adapter ADAPTER, which is built in `folder`."""
    adapter = build_adapter(Path(folder) / ADAPTER)
    return [
        *CHAT_FLAGS,
        "--enable-lora",
        "--max-lora-rank=8",
        "--lora-modules",
        f"{ADAPTER}={adapter}",
    ]


def build_adapter(folder):
    """A seeded LoRA adapter for CHAT_MODEL, strong enough to change its greedy output.

    The safetensors file is written by hand so that the test process need not import torch.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rank, hidden, numbers = 8, 576, random.Random(0)
    header, data = {}, b""
    for layer in range(4):
        for part, shape in (("A", [rank, hidden]), ("B", [hidden, rank])):
            values = [numbers.gauss(0, 0.2) for _ in range(rank * hidden)]
            start, data = len(data), data + struct.pack(f"<{len(values)}f", *values)
            name = f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{part}.weight"
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(index)) + index + data)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
