"""Train distilgpt2 under the Hugging Face Trainer and Lightning, beside the reference optimizers.

`python -m tests.release.language_model` needs the packages in .ci/peers.txt, and downloads the
model. Every run has gradient accumulation, bfloat16, parameter groups and a warm-up. Ours is
stopped halfway, and resumed from its checkpoint in a new model and a new optimizer.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import lightning
import numpy as np
import torch
import transformers
from prodigyopt import Prodigy
from schedulefree import AdamWScheduleFree
from torch.utils._python_dispatch import TorchDispatchMode

import nnopt

MODEL, STEPS, MICRO_BATCHES, LENGTH = "distilbert/distilgpt2", 6, 2, 16
TEXT = (
    "An optimizer takes the gradient of the loss, and moves each weight a little way downhill. "
    "Momentum remembers the earlier gradients, and so crosses a long valley faster. Adam divides "
    "each step by the recent size of its gradient, so that all the weights move at a like pace. "
    "Weight decay pulls the weights towards zero, and a schedule lowers the learning rate as the "
    "training goes on. A checkpoint holds the weights and the state, so that a run can resume."
)


class FastProducts(TorchDispatchMode):
    """Multiply bfloat16 matrices in float32, and round. On many CPUs PyTorch's way is slow."""

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        is_product = function.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm)
        if is_product and args[0].dtype is torch.bfloat16:
            return function(*(tensor.float() for tensor in args), **kwargs or {}).bfloat16()
        return function(*args, **kwargs or {})


def network(dtype):
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, **no_dropout)


def samples():
    """One epoch is half of the steps."""
    tokens, count = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT), STEPS
    rows = torch.tensor(tokens.input_ids * 2)[: count * LENGTH].reshape(count, LENGTH)
    return [{"input_ids": row, "labels": row} for row in rows]


def groups(model):
    vectors = [p for p in model.parameters() if p.ndim <= 1]
    matrices = [p for p in model.parameters() if p.ndim > 1]
    return [{"params": vectors, "weight_decay": 0.0}, {"params": matrices, "weight_decay": 0.1}]


def warmup(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, (n + 1) / 3))


def under_the_trainer(make, dtype, stops, folder):
    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if stops and state.global_step == STEPS // 2:
                control.should_save = control.should_training_stop = True

    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=MICRO_BATCHES,
        bf16=True,
        use_cpu=True,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    for resume in (None, True) if stops else (None,):
        optimizer = make(model := network(dtype))
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=samples(),
            optimizers=(optimizer, warmup(optimizer)),
            callbacks=[Stop()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def under_lightning(make, dtype, stops, folder):
    losses, checkpoint = [], Path(folder, "half.ckpt")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network(dtype)

        def training_step(self, batch):
            loss = self.model(**batch).loss
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            optimizer = make(self.model)
            return [optimizer], [{"scheduler": warmup(optimizer), "interval": "step"}]

    for epochs in (1, 2) if stops else (2,):
        trainer = lightning.Trainer(
            max_epochs=epochs,
            accumulate_grad_batches=MICRO_BATCHES,
            precision="bf16-true" if dtype is torch.bfloat16 else "bf16-mixed",
            gradient_clip_val=1.0,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        resume = checkpoint if checkpoint.exists() else None
        trainer.fit(Module(), torch.utils.data.DataLoader(samples()), ckpt_path=resume)
        if epochs == 1:
            trainer.save_checkpoint(checkpoint)
    return np.reshape(losses, (STEPS, MICRO_BATCHES)).mean(axis=1)


def losses_of(host, make, dtype=torch.float32, stops=False):
    with tempfile.TemporaryDirectory() as folder, FastProducts():
        return np.array(host(make, dtype, stops, folder))


class MasterAdamW(torch.optim.AdamW):
    """PyTorch's AdamW on float32 copies of the weights: the usual recipe for half precision."""

    def __init__(self, groups, lr):
        super().__init__(groups, lr)
        self.masters = {p: p.detach().float() for group in groups for p in group["params"]}
        copies = [g | {"params": [self.masters[p] for p in g["params"]]} for g in groups]
        self.inner = torch.optim.AdamW(copies)

    def step(self, closure=None):
        loss = closure and closure()
        for outer, inner in zip(self.param_groups, self.inner.param_groups, strict=True):
            inner["lr"] = outer["lr"]
        for p, master in self.masters.items():
            master.grad = p.grad.float()
        self.inner.step()
        for p, master in self.masters.items():
            p.data.copy_(master)
        return loss


def their_adamw(model):
    kind = torch.optim.AdamW if model.dtype is torch.float32 else MasterAdamW
    return kind(groups(model), 2e-5)


def our_adamw(model):
    parts = {"vector": nnopt.AdamW(2e-5, weight_decay=0), "*": nnopt.AdamW(2e-5, weight_decay=0.1)}
    return nnopt.to_torch(nnopt.Partition(parts), model)


def check(name, found, expected):
    """bfloat16 turns the last bit of a weight into the third digit of a loss."""
    gap, fall = (
        abs(found - expected).max(),
        expected[: STEPS // 2].mean() - expected[STEPS // 2 :].mean(),
    )
    print(f"{name}: the losses differ by at most {gap:.4f}, and fall by {fall:.3f} in an epoch")
    print(f"    ours   {found.round(4)}\n    theirs {expected.round(4)}")
    return gap < 0.05 and gap < fall / 5


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    passed = []
    for host in (under_the_trainer, under_lightning):
        for dtype in (torch.float32, torch.bfloat16):
            expected = losses_of(host, their_adamw, dtype)
            found = losses_of(host, our_adamw, dtype, stops=True)
            passed.append(check(f"{host.__name__}, AdamW, weights in {dtype}", found, expected))
    for host, rule, theirs in (
        (under_the_trainer, nnopt.ScheduleFreeAdamW(1e-4), lambda g: AdamWScheduleFree(g, 1e-4)),
        (under_lightning, nnopt.Prodigy(d0=1e-5), lambda g: Prodigy(g, d0=1e-5)),
    ):
        expected = losses_of(host, lambda model, theirs=theirs: theirs(groups(model)))
        found = losses_of(host, lambda m, rule=rule: nnopt.to_torch(rule, groups(m)), stops=True)
        passed.append(check(f"{host.__name__}, {rule.name}", found, expected))
    raise SystemExit(not all(passed))
