"""The sample gets a batch dimension, so DataParallel leaves its features together."""

import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(12, 32)
        self.actions = nn.Linear(32, 4)

    def forward(self, observation):
        return self.actions(self.encoder(observation).relu())


def main():
    if torch.cuda.device_count() < 2:
        raise SystemExit("this example needs two GPUs, real or virtual")
    torch.manual_seed(0)
    policy = nn.DataParallel(Policy().cuda(), device_ids=[0, 1])
    for step in range(3):
        observation = torch.randn(12, device="cuda")
        with torch.no_grad():
            scores = policy(observation.unsqueeze(0))
        print(f"step {step}: action {scores.argmax().item()}")


if __name__ == "__main__":
    main()
