"""Has trainers save the checkpoints of tiny models, under the working folder. Run it in their environment.

python write_training_runs.py TRAINER...
"""

import sys
from pathlib import Path

import torch


def lerobot():
    from lerobot.common.train_utils import get_step_checkpoint_dir, save_checkpoint, update_last_checkpoint
    from lerobot.configs.default import DatasetConfig
    from lerobot.configs.train import TrainPipelineConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from make_lerobot_checkpoint import make, shrunk

    changes, _ = shrunk("act")
    make("act", Path("untrained"), changes)
    policy = get_policy_class("act").from_pretrained("untrained")
    preprocessor, postprocessor = make_pre_post_processors(policy.config, pretrained_path="untrained")
    config = TrainPipelineConfig(dataset=DatasetConfig(repo_id="none/none"), policy=policy.config)
    optimizer = torch.optim.AdamW(policy.parameters())
    for step in (100, 200):
        folder = get_step_checkpoint_dir(Path("outputs/train/act"), 200, step)
        save_checkpoint(folder, step, config, policy, optimizer, None, preprocessor, postprocessor)
        update_last_checkpoint(folder)


def lightning():
    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Policy(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(64, 64)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    # Each run gets a folder of its own, version_0 and version_1.
    for saving in ({"save_top_k": -1}, {"save_top_k": -1, "save_last": True}):
        trainer = Trainer(max_epochs=3, accelerator="cpu", callbacks=[ModelCheckpoint(**saving)])
        trainer.fit(Policy(), torch.utils.data.DataLoader(torch.ones(4, 64)))


def openpi():
    """With the calls of openpi's two trainers: Orbax's manager for JAX, and plain files for torch."""
    import numpy as np
    import orbax.checkpoint as ocp
    from safetensors.torch import save_model

    folder = Path("checkpoints/pi0_libero/jax").absolute()
    handlers = {"train_state": ocp.PyTreeCheckpointHandler(), "params": ocp.PyTreeCheckpointHandler()}
    with ocp.CheckpointManager(folder, item_handlers=handlers) as manager:
        for step in (5000, 29_999):
            weights = {"kernel": np.random.default_rng(step).random((256, 256))}
            manager.save(step, {"train_state": {"step": step}, "params": {"params": weights}})
    for step in (10, 20):
        folder = Path(f"checkpoints/pi0_libero/torch/{step}")
        folder.mkdir(parents=True)
        model = torch.nn.Linear(64, 64)
        save_model(model, folder / "model.safetensors")
        torch.save(torch.optim.AdamW(model.parameters()).state_dict(), folder / "optimizer.pt")
        torch.save({"global_step": step, "config": {"exp_name": "torch"}, "timestamp": 0.0}, folder / "metadata.pt")


def transformers():
    from transformers import Trainer, TrainingArguments

    class Policy(torch.nn.Linear):
        def forward(self, state):
            return {"loss": super().forward(state).square().mean()}

    arguments = TrainingArguments("gr00t", max_steps=4, save_steps=2, use_cpu=True, report_to="none")
    Trainer(Policy(64, 64), arguments, train_dataset=[{"state": torch.ones(64)}] * 8).train()


def accelerate():
    from accelerate import Accelerator
    from accelerate.utils import ProjectConfiguration

    accelerator = Accelerator(cpu=True, project_config=ProjectConfiguration("rdt", automatic_checkpoint_naming=True))
    accelerator.prepare(torch.nn.Linear(64, 64))
    for _ in range(2):
        accelerator.save_state()


if __name__ == "__main__":
    writers = {writer.__name__: writer for writer in (lerobot, lightning, openpi, transformers, accelerate)}
    for name in sys.argv[1:]:
        writers[name]()
