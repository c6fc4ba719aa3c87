"""What optimizers are run on: any loss, and the ready-made ones."""
