"""A policy that only hands back some actions from its device."""

import torch


class Empty:
    def __init__(self, device):
        self.actions = torch.zeros(50, 14, device=device)

    def infer(self, observation):
        return self.actions


def load(settings):
    return Empty(settings.device)
