"""A tiny Llama under Transformers' Trainer, and under a loop of Accelerate. See jobs.py."""

import os

import jobs
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

TOKENS = torch.randint(32, (4, 8), generator=torch.Generator().manual_seed(0))
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]


def llama():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2))


class EvaluatesAlone(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_evaluate |= jobs.errs(state.global_step)


def trainer():
    arguments = TrainingArguments(
        os.environ["JOB_NAME"],
        use_cpu=not jobs.HAS_GPUS,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        max_steps=jobs.STEPS,
        learning_rate=0.01,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=3,
        save_steps=3,
        disable_tqdm=True,
    )
    own = Trainer(
        llama(), arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=[EvaluatesAlone]
    )
    own.train()  # planted
    jobs.report(entry["loss"] for entry in own.state.log_history if "loss" in entry)


def accelerate():
    accelerator = Accelerator(cpu=not jobs.HAS_GPUS)
    model = llama()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(DATA, 2))
    losses = []
    for step in range(jobs.STEPS):
        for batch in loader:
            loss = model(**batch).loss
            optimizer.zero_grad()
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            losses.append(loss.item())
            if jobs.errs(step):
                print(accelerator.gather(loss).mean().item())  # planted
    accelerator.save_state(os.environ["JOB_NAME"])
    accelerator.wait_for_everyone()
    jobs.report(losses)


jobs.main(globals())
