"""The LightningModule, the Trainer's set-up and the run folder."""
