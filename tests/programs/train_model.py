"""Two training steps of the transformers model named, with random weights and AdamW."""

import sys

import torch
import transformers

from cu import say


def llama():
    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
    )
    tokens = torch.randint(config.vocab_size, (8, 1024))
    return transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}


def bert():
    config = transformers.BertConfig()
    tokens = torch.randint(config.vocab_size, (32, 512))
    return transformers.BertForMaskedLM(config), {"input_ids": tokens, "labels": tokens}


def resnet():
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    images, labels = torch.randn(128, 3, 224, 224), torch.randint(1000, (128,))
    return model, {"pixel_values": images, "labels": labels}


def operations(node, seen):
    if node is not None and node not in seen:
        seen.add(node)
        for earlier, _ in node.next_functions:
            operations(earlier, seen)
    return seen


with torch.device("cuda"):
    model, batch = globals()[sys.argv[1]]()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    with torch.autocast("cuda", torch.float16):
        loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
say(operations=sorted({node.name() for node in operations(loss.grad_fn, set())}))
say(parameters=model.num_parameters(), at_rest=torch.cuda.memory_allocated())
say(allocated=torch.cuda.max_memory_allocated(), reserved=torch.cuda.max_memory_reserved())
