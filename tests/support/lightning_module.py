"""A Lightning module that replays stored predictions, for one process or several."""

import lightning
import torch

from detmap.torch import MeanAveragePrecision


class Replay(lightning.LightningModule):
    def __init__(self, predictions, targets):
        super().__init__()
        self.predictions, self.targets, self.images_per_epoch = predictions, targets, []
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.metric = MeanAveragePrecision("xywh")
        self.val_map = self.metric["map"]
        self.kept = MeanAveragePrecision("xywh", flat=True, class_metrics=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        return self.weight.sum()

    def validation_step(self, batch):
        predictions = [self.predictions[index] for index in batch]
        self.kept.update(predictions, [self.targets[i] | {"image_id": i} for i in batch])
        self.metric.update(predictions, [self.targets[index] for index in batch])
        self.log("val_map", self.val_map, batch_size=len(batch))

    def on_validation_epoch_end(self):
        self.images_per_epoch.append(len(self.metric.result().matches().per_image()))
        self.log_dict(self.kept.compute())


def loader(images):
    return torch.utils.data.DataLoader(range(images), batch_size=2)


def quiet_trainer(folder, **options):
    return lightning.Trainer(
        default_root_dir=folder,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )
