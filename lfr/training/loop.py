"""The one training loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lfr.models.layers import Dropout, Features
from lfr.numerics.adam import Adam
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.training.task import Channel, Fit, Task


class Trainer:
    """Adam on the training labels, remembering each replica's best epoch on the validation labels.

    Nothing in an epoch reads a value back from the device. The first channel is the one scored.
    """

    def __init__(self, task: Task, channels: Sequence[Channel]) -> None:
        self._task = task
        self._main = channels[0]
        modules = nn.ModuleList(channels).to(task.device)
        self._parameters = list(modules.parameters())
        self._weights = [*self._parameters, *modules.buffers()]  # with running means, if any
        self._optimizer = self._adam(channels)
        graph, replicas, device = task.graphs[0], len(task.graphs), task.device
        self.x = Features(graph.features, replicas, device)
        self._train = torch.as_tensor(task.train, device=device)
        self._val = torch.as_tensor(task.val, device=device)
        labels = torch.as_tensor(graph.labels, device=device)
        self._train_labels = labels[self._train].expand(replicas, -1)
        self._val_labels = labels[self._val]
        self._best_correct = torch.full((replicas,), -1, device=device)
        self._best_logits = torch.zeros(replicas, graph.num_nodes, graph.num_classes, device=device)
        self._best_weights = [w.detach().clone() for w in self._weights if task.keep_best_weights]
        self.seed_dropout(0)
        if task.start:
            self._load(task.start)

    def _adam(self, channels: Sequence[Channel]) -> Adam:
        backbone = self._task.backbone
        decayed = set(self._parameters)
        if self._task.protocol.decayed == "first_layer":
            decayed = {
                p for c in channels for p in c.network.first_layer() + c.propagation.first_layer()
            }
        decays = [backbone.weight_decay * (p in decayed) for p in self._parameters]
        return Adam(self._parameters, backbone.lr, decays)

    def seed_dropout(self, epoch: int) -> None:
        """Draw masks as a function of `epoch`, so that a resumed run draws the same ones."""
        task = self._task
        rng = generator(task.seed, "dropout", epoch)
        self.drop = Dropout(task.backbone.dropout, rng, task.device)

    def loss(self, logits: Tensor) -> Tensor:
        """Each replica's mean cross-entropy, summed: replicas share no parameter."""
        by_class = logits.index_select(1, self._train).mT  # [B, C, train]
        total = nn.functional.cross_entropy(by_class, self._train_labels, reduction="sum")
        return total / len(self._train)

    def step(self, losses: Sequence[Tensor]) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        torch.autograd.backward(losses)
        self._optimizer.step()

    @torch.no_grad()
    def validate(self, stem: Tensor) -> Tensor:
        """Score the main channel from its stem. Returns [B] bool: whether each replica improved."""
        logits = self._main.head(stem)
        correct = (logits.index_select(1, self._val).argmax(2) == self._val_labels).sum(1)
        better = (correct > self._best_correct) | (self._task.protocol.scored == "last")
        self._best_correct = torch.where(better, correct, self._best_correct)
        self._best_logits = torch.where(better[:, None, None], logits, self._best_logits)
        for best, current in zip(self._best_weights, self._weights, strict=False):
            best.copy_(torch.where(better.view([-1, *[1] * best.ndim][: best.ndim]), current, best))
        return better

    def state(self) -> dict[str, Any]:
        return {
            "parameters": [parameter.detach().clone() for parameter in self._parameters],
            "optimizer": self._optimizer.moments,
        }

    def snapshot(self) -> dict[str, Any]:
        """`state` and the best epoch so far: all that `resume` needs."""
        return {**self.state(), "best": [self._best_correct, self._best_logits, self._best_weights]}

    def resume(self, snapshot: dict[str, Any]) -> None:
        self._load(snapshot)
        correct, logits, weights = snapshot["best"]
        device = self._task.device
        self._best_correct, self._best_logits = correct.to(device), logits.to(device)
        self._best_weights = [weight.to(device) for weight in weights]

    def _load(self, state: dict[str, Any]) -> None:
        self._assign(state["parameters"])
        device = self._task.device
        self._optimizer.moments = [[t.to(device, copy=True) for t in m] for m in state["optimizer"]]

    @torch.no_grad()
    def _assign(self, values: Sequence[Tensor]) -> None:
        for parameter, value in zip(self._weights, values, strict=False):
            parameter.copy_(value)

    def finish(self) -> Fit:
        state = self.state()
        self._assign(self._best_weights)
        accuracy = [correct / len(self._val) for correct in self._best_correct.tolist()]
        kept = self._main.propagation.kept_edges()
        return Fit(self._best_logits.cpu(), accuracy, self._main, state, kept)


def train(
    task: Task,
    channels: Sequence[Channel],
    schedule: Callable[[int], Sequence[Channel]] | None = None,
) -> Fit:
    """Train `channels`, or in each epoch those that `schedule(epoch)` names; score the first."""
    trainer, main = Trainer(task, channels), channels[0]
    with reusing_memory():
        for epoch in bar(range(task.backbone.epochs), "training"):
            active = schedule(epoch) if schedule else channels
            stems = {channel: channel.stem(trainer.x) for channel in active}
            # The previous epoch is validated here, where its stem is at hand for nothing.
            if epoch and task.protocol.scored == "best":
                with torch.no_grad():
                    trainer.validate(stems[main] if main in stems else main.stem(trainer.x))
            trainer.step([trainer.loss(c.head(stem, trainer.drop)) for c, stem in stems.items()])
    with torch.no_grad():
        trainer.validate(main.stem(trainer.x))
    return trainer.finish()
