"""Writes a llama with random weights and a vocabulary of bytes: `PATH [WIDTH LAYERS]`."""

import sys

import gguf
import numpy

WIDTH, LAYERS = map(int, sys.argv[2:] or [64, 1])
HIDDEN, HEADS = 2 * WIDTH, max(4, WIDTH // 128)
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(4096), model.add_embedding_length(WIDTH), model.add_block_count(LAYERS)
model.add_feed_forward_length(HIDDEN), model.add_head_count(HEADS), model.add_head_count_kv(HEADS)
model.add_layer_norm_rms_eps(1e-5), model.add_rope_dimension_count(WIDTH // HEADS)
model.add_tokenizer_model("llama"), model.add_token_list(TOKENS)
model.add_token_scores([0.0] * len(TOKENS)), model.add_token_types([2, 3, 3] + [6] * 256)

shapes = {
    "token_embd": (len(TOKENS), WIDTH),
    "output": (len(TOKENS), WIDTH),
    "output_norm": (WIDTH,),
}
for block in map("blk.{}".format, range(LAYERS)):
    shapes |= {f"{block}.attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
    shapes |= {f"{block}.{part}_norm": (WIDTH,) for part in ("attn", "ffn")}
    shapes |= {f"{block}.ffn_{part}": (HIDDEN, WIDTH) for part in ("gate", "up")}
    shapes[f"{block}.ffn_down"] = (WIDTH, HIDDEN)
chance = numpy.random.default_rng(0)
for name, shape in shapes.items():
    model.add_tensor(f"{name}.weight", chance.normal(0, 0.02, shape).astype("f4"))
model.write_header_to_file(), model.write_kv_data_to_file(), model.write_tensors_to_file()
model.close()
