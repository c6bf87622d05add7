"""Programs on PyTorch, transformers and Lightning. Those whose names begin with `leaky` leak."""

import contextlib
import copy
import gc
import tempfile

import pytorch_lightning as lightning
import torch
import torch._dynamo
from torch import nn
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

import each

MIB = 1 << 20


def llama(layers=12):
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8}
    with torch.device("cuda"):
        return LlamaForCausalLM(LlamaConfig(vocab_size=1024, num_hidden_layers=layers, **sizes))


def tokens(rows=4, length=512):
    return torch.zeros(rows, length, dtype=torch.long, device="cuda")


def perceptron(layers=2):
    with torch.device("cuda"):
        pairs = ((nn.Linear(1024, 1024), nn.Tanh()) for _ in range(layers))
        return nn.Sequential(*(part for pair in pairs for part in pair))


def batch(rows=1024):
    return torch.empty(rows, 1024, device="cuda")


def checkpoint_loaded():
    with tempfile.TemporaryDirectory() as folder:
        config = BertConfig(hidden_size=384, intermediate_size=1024, vocab_size=512)
        BertModel(config).save_pretrained(folder)
        return BertModel.from_pretrained(folder).cuda().half()


def one_forward_pass():
    model = llama()
    return model, model(tokens(), output_hidden_states=True)


def one_training_step():
    model = llama()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    model(tokens(), labels=tokens()).loss.backward()
    optimizer.step()
    return model, optimizer


def training_with_accumulation():
    model, losses = llama(4), []
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(16):
        loss = model(tokens(length=256 + 16 * step), labels=tokens(length=256 + 16 * step)).loss
        loss.backward()
        losses.append(loss.detach())
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
    return model, optimizer, losses, loss


def decoding_with_a_kv_cache():
    model, cache = llama(4), None
    with torch.no_grad():
        for _ in range(24):
            cache = model(tokens(8, 64), past_key_values=cache, use_cache=True).past_key_values
    return model, cache


def optimizers_in_turn():
    model, optimizers = perceptron(12), []
    for kind in ["SGD", "Adam", "RMSprop", "Adagrad", "Adafactor"]:
        optimizers.append(getattr(torch.optim, kind)(model.parameters(), lr=0.1))
        for _ in range(3):
            model(batch()).sum().backward()
            optimizers[-1].step()
    return model, optimizers


def averaged_weights():
    model = perceptron(12)
    average = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(12):
        model(batch()).sum().backward()
        average.update_parameters(model)
    return model, average, copy.deepcopy(model)


def search_for_a_batch_size():
    model = perceptron(16)
    for rows in range(20_000, 10**6, 20_000):
        try:
            model(batch(rows)).sum().backward()
        except torch.OutOfMemoryError:
            break
    else:
        raise AssertionError("every batch fitted")
    model(batch()).sum().backward()
    return model


def predictions_of_each_epoch():
    model = perceptron()
    for _ in range(3):
        with torch.no_grad():
            predictions = [model(batch()) for _ in range(20)]
        joined = torch.cat(predictions)
    return model, predictions, joined


def predictions_joined_once():
    model = perceptron()
    with torch.no_grad():
        predictions = [model(batch()) for _ in range(20)]
    return model, predictions, torch.cat(predictions)


class Regression(lightning.LightningModule):
    def __init__(self, keeps_losses):
        super().__init__()
        self.network, self.outputs, self.losses = perceptron(), [], []
        self.keeps_losses = keeps_losses

    def training_step(self, rows, _):
        if self.keeps_losses:
            self.losses.append(self.network(rows).mean())
        return self.network(rows).mean()

    def validation_step(self, rows, _):
        self.outputs.append(self.network(rows))

    def on_validation_epoch_end(self):
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def teardown(self, stage):
        each.kept.append(self)


def fit(keeps_losses):
    rows = torch.utils.data.DataLoader([torch.zeros(1024, 1024)] * 12, batch_size=None)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=3, **quiet)
    trainer.fit(Regression(keeps_losses), rows, None if keeps_losses else rows)
    return trainer


def lightning_with_validation():
    return fit(keeps_losses=False)


def leaky_lightning():
    return fit(keeps_losses=True)


def leaky_evaluation():
    model, history = llama(2), []
    for _ in range(12):
        history.append(model(tokens(), labels=tokens()).loss)
    return model, history


def leaky_total():
    model, total = perceptron(), 0
    while True:
        total = total + model(batch(65_536)).sum()


def leaky_cycles():
    gc.disable()
    for _ in range(20):
        record = {"inputs": batch() + batch()}
        record["self"] = record


def too_deep_a_model():
    with contextlib.suppress(torch.OutOfMemoryError):
        perceptron(40)(batch(131_072))
    perceptron(40)(batch(131_072))


SOUND = [
    checkpoint_loaded,
    one_forward_pass,
    one_training_step,
    training_with_accumulation,
    decoding_with_a_kv_cache,
    optimizers_in_turn,
    averaged_weights,
    search_for_a_batch_size,
    predictions_of_each_epoch,
    predictions_joined_once,
    lightning_with_validation,
]
OTHERS = [leaky_lightning, leaky_evaluation, leaky_total, leaky_cycles, too_deep_a_model]

# An interpreter shuts down much sooner when it does not look through the imports for garbage.
gc.freeze()
each.run(SOUND + OTHERS)
