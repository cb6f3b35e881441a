"""The real Lightning and Hugging Face trainers."""

import pytest

from tests.jobs import calls

LIGHTNING = """
import os, signal, sys
import lightning, torch
from torch.utils.data import DataLoader

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        if self.global_step == 7 and sys.argv[1:]:
            os.kill(os.getpid(), signal.SIGTERM)
        return self.layer(batch).sum()
    def validation_step(self, batch):
        self.layer(batch)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
    def on_exception(self, error):
        print("told")

trainer = lightning.Trainer(max_epochs=2, accumulate_grad_batches=2, logger=False, accelerator="cpu")
try:
    trainer.fit(Model(), DataLoader(torch.ones(24, 4), batch_size=2), DataLoader(torch.ones(4, 4)))
finally:
    print("steps", trainer.global_step)
"""


def test_lightning(jobs):
    result = jobs.run(LIGHTNING)
    steps = result.process["steps"]
    assert "steps 12" in result.stdout
    assert (steps["count"], steps["source"], steps["with_evaluation"]) == (12, "optimizer", 1)
    assert all(share > 0 for share in steps["phase_share"].values())
    assert calls(result.process, "aten::addmm") == 6


def test_lightning_handles_sigterm_itself(jobs):
    result = jobs.run(LIGHTNING, args=["terminate"], options={"save_on_sigterm": True})
    assert f"steps {result.process['steps']['count']}" in result.stdout
    assert result.process["status"] == "finished"


def test_hugging_face_trainer(jobs):
    script = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32, n_positions=8))
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 48
    arguments = TrainingArguments(
        "out", num_train_epochs=1, per_device_train_batch_size=2, gradient_accumulation_steps=2, use_cpu=True,
        eval_strategy="steps", eval_steps=8, save_strategy="no", report_to=[],
    )
    print("steps", Trainer(model, arguments, train_dataset=data, eval_dataset=data[:4]).train().global_step)
    """
    result = jobs.run(script, env={"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"})
    steps = result.process["steps"]
    assert "steps 12" in result.stdout
    assert (steps["count"], steps["source"], steps["with_evaluation"]) == (12, "optimizer", 1)
    assert calls(result.process, "aten::embedding") == 3 * 2 * 2


@pytest.mark.parametrize("stage", [1, 3])
def test_deepspeeds_zero_has_one_step_for_all_parameter_groups(jobs, stage):
    script = """
        import sys, deepspeed, torch
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
        groups = [{"params": [p for p in model.parameters() if p.dim() == rank]} for rank in (1, 2)]
        optimizer, inner_steps = torch.optim.AdamW(groups), []
        optimizer.register_step_post_hook(lambda *_: inner_steps.append(1))
        config = {
            "train_micro_batch_size_per_gpu": 4,
            "gradient_accumulation_steps": 2,
            "zero_optimization": {"stage": int(sys.argv[1]), "reduce_bucket_size": 1000},
        }
        # Its own group would compile an extension.
        torch.distributed.init_process_group("gloo", "file://" + sys.argv[2], world_size=1, rank=0)
        deepspeed.comm.torch.build_shm_op = lambda: None
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        for _ in range(2 * 12):
            engine.backward(engine(torch.ones(4, 8)).sum())
            engine.step()
        print(len(inner_steps))
    """
    env = {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0", "TRITON_HOME": str(jobs.root)}
    result = jobs.run(script, args=[str(stage), str(jobs.root / "store")], env=env)
    assert int(result.stdout.split()[-1]) >= 24
    assert (result.process["steps"]["count"], result.process["steps"]["source"]) == (12, "optimizer")
