"""The one training loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lfr.models.layers import Dropout, Features
from lfr.numerics.adam import Adam
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.training import replay
from lfr.training.counting import kept_edges
from lfr.training.fast.passes import RowSubsetPasses, passes
from lfr.training.history import History
from lfr.training.objective import Objective
from lfr.training.step import Loss, Step, evaluated
from lfr.training.task import Channel, Fit, Task


class _Elsewhere:
    """Runs a channel on the larger graph that new validation nodes join."""

    def __init__(self, task: Task, channel: Channel) -> None:
        self._trained = channel.propagation
        other = task.for_validation().pretrained_as(self._trained)
        operator = task.operator(other) if task.operator else other.propagation()
        self._operator = operator.to(task.device)
        self.objective = other.objective()
        x = Features(other.graphs[0].features, 1, task.device)
        self._passes = passes(other, Channel(channel.network, self._operator), x, self.objective)

    def predictions(self) -> Tensor:
        # A `fit` of one's own may train through another operator than its `propagation`.
        self._operator.load_state_dict(self._trained.state_dict(), strict=False)
        return self._passes.outputs(self._passes.stem(), "val")


class Trainer:
    """Adam on the training labels, remembering each replica's best epoch on the validation labels.

    Nothing in an epoch reads a value back from the device. The first channel is the one scored.
    """

    def __init__(
        self, task: Task, channels: Sequence[Channel], objective: Objective | None = None
    ) -> None:
        self._task, self.objective = task, objective or task.objective()
        self._main = channels[0]
        modules = nn.ModuleList(channels).to(task.device)
        self._parameters = list(modules.parameters())
        self._weights = [*self._parameters, *modules.buffers()]  # with running means, if any
        self._optimizer = self._adam(channels)
        graph, replicas, device = task.graphs[0], len(task.graphs), task.device
        self.x = Features(graph.features, replicas, device)
        self._elsewhere = _Elsewhere(task, self._main) if task.validation else None
        self._best_score = torch.full((replicas,), -1.0, dtype=torch.float64, device=device)
        self._best_logits: Tensor | None = None
        self._best_weights: list[Tensor] = []
        self._ends_with_best = False
        self.history = History() if task.watched and replicas == 1 else None
        tape = replay.current.get()
        self._taped = tape.next(self._weights) if tape else []
        self.frozen = bool(tape and tape.frozen)
        if task.start:
            self._load(task.start)
        self._assign(self._taped)
        if task.keep_best_weights or (tape and not tape.passive):
            self.keep_weights()
        elif tape:
            self._best_weights = [weight.detach().clone() for weight in self._weights]
        self.seed_dropout(0)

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
        # The passes that a loss asks for draw apart, so that asking changes no other mask.
        rng = generator(task.seed, "dropout of a loss", epoch)
        self._further_drop = Dropout(task.backbone.dropout, rng, task.device)
        self._main.network.noise_rng = generator(task.seed, "noise", epoch)

    def keep_weights(self) -> None:
        """From now on, remember the best epoch's weights, and finish with them."""
        self._best_weights = [weight.detach().clone() for weight in self._weights]
        self._ends_with_best = True

    def loss(self, logits: Tensor) -> Tensor:
        """From the outputs on all rows."""
        return self.loss_on_rows(self.objective.rows["train"].take(logits), self._main)

    def loss_on_rows(self, outputs: Tensor, channel: Channel) -> Tensor:
        objective = self.objective
        loss = objective.loss(objective.readout(outputs, "train"))
        own = channel.network.further_loss(channel.propagation, self._plain_loss)
        return loss if own is None else loss + own

    def loss_through(self, channel: Channel, x: Features) -> Tensor:
        """With dropout, for a channel on another graph that begins with the same nodes."""
        logits = channel(x, self.drop)[:, : self._task.only_graph.num_nodes]
        return self.loss_on_rows(self.objective.rows["train"].take(logits), channel)

    def forward(self, channel: Channel) -> Tensor:
        """[N, C], of all rows and with dropout."""
        return channel(self.x, self._further_drop).reshape(self._task.only_graph.num_nodes, -1)

    def _plain_loss(self, logits: Tensor) -> Tensor:
        objective = self.objective
        return objective.loss(objective.readout(objective.rows["train"].take(logits), "train"))

    def step(self, losses: Sequence[Tensor]) -> None:
        if self.frozen:
            self._assign(self._taped)  # a pass may have moved the running means
            return
        for parameter in self._parameters:
            parameter.grad = None
        torch.autograd.backward(losses)
        self._optimizer.step()
        if self.history:
            self.history.stepped(torch.stack([loss.detach().sum() for loss in losses]).sum())

    @torch.no_grad()
    def judge(self, outputs: Tensor) -> Tensor:
        """[B]: the score from the outputs on the validation rows. They also move the margins."""
        objective = self.objective
        if self._elsewhere:
            validation, predictions = self._elsewhere.objective, self._elsewhere.predictions()
        else:
            validation, predictions = objective, objective.readout(outputs, "val")
        if objective.margins is not None:
            objective.margins = objective.margins + validation.margin_step(predictions)
        score = validation.metric(predictions)
        if self.history:
            self.history.note(val_loss=validation.validation_loss(predictions), val_accuracy=score)
        return score

    @torch.no_grad()
    def validate(self, stem: Tensor) -> Tensor:
        """Score the main channel from its stem. Returns [B] bool: whether each replica improved."""
        logits = self._main.head(stem)
        better = self.validate_rows(self.objective.rows["val"].take(logits))
        best = logits if self._best_logits is None else self._best_logits
        self._best_logits = torch.where(better[:, None, None], logits, best)
        return better

    @torch.no_grad()
    def validate_rows(self, outputs: Tensor) -> Tensor:
        """The same from its outputs on the validation rows. It keeps no logits."""
        score = self.judge(outputs)
        better = (score > self._best_score) | (self._task.protocol.scored == "last")
        self._best_score = torch.where(better, score, self._best_score)
        if better.is_cpu and not better.numpy().any():  # on a CPU, looking costs no wait
            return better
        for best, current in zip(self._best_weights, self._weights, strict=False):
            best.copy_(torch.where(better.view([-1, *[1] * best.ndim][: best.ndim]), current, best))
        return better

    def state(self) -> dict[str, Any]:
        return {
            "parameters": [parameter.detach().clone() for parameter in self._parameters],
            "optimizer": self._optimizer.moments,
        }

    def snapshot(self) -> dict[str, Any]:
        """`state` and the best epoch that `validate` has seen: all that `resume` needs."""
        best = {"best_logits": self._best_logits, "best_weights": self._best_weights}
        history = {"history": self.history.epochs} if self.history else {}
        return self.state() | best | history | {"margins": self.objective.margins}

    def resume(self, snapshot: dict[str, Any]) -> None:
        self._load(snapshot)
        # If no one watched the first epochs, the others would pass for the whole training.
        self.history = History(snapshot["history"]) if "history" in snapshot else None
        device = self._task.device
        if self.objective.margins is not None:
            self.objective.margins = snapshot["margins"].to(device)
        self._best_weights = [weight.to(device) for weight in snapshot["best_weights"]]
        if snapshot["best_logits"] is not None:
            self._best_logits = snapshot["best_logits"].to(device)
            scores = self._task.validation_score(snapshot["best_logits"])
            self._best_score = torch.tensor(scores, dtype=torch.float64, device=device)

    def _load(self, state: dict[str, Any]) -> None:
        self._assign(state["parameters"])
        device = self._task.device
        self._optimizer.moments = [[t.to(device, copy=True) for t in m] for m in state["optimizer"]]

    @torch.no_grad()
    def _assign(self, values: Sequence[Tensor]) -> None:
        for parameter, value in zip(self._weights, values, strict=False):
            parameter.copy_(value)

    @torch.no_grad()
    def finish(self) -> Fit:
        state = self.state()
        scored_weights = []
        if self._ends_with_best:
            self._assign(self._best_weights)
        else:
            scored_weights = [*zip(self._weights, self._best_weights, strict=False)]
        self._taped[:] = self._best_weights
        logits = self._main(self.x) if self._best_logits is None else self._best_logits
        graphs = self._task.graphs
        kept = kept_edges(self._main.propagation, graphs)
        return Fit(
            logits.cpu(),
            self._best_score.tolist(),
            self._main,
            state,
            kept,
            graphs=graphs,
            history=self.history,
            scored_weights=scored_weights,
        )


def train(
    task: Task,
    channels: Sequence[Channel],
    schedule: Callable[[int], Sequence[Channel]] | None = None,
    objective: Objective | None = None,
    loss: Loss = lambda step: step.task_loss,
) -> Fit:
    """Train `channels`, or in each epoch those that `schedule(epoch)` names; score the first."""
    trainer, main = Trainer(task, channels, objective), channels[0]
    runs = {channel: passes(task, channel, trainer.x, trainer.objective) for channel in channels}
    narrow = isinstance(runs[main], RowSubsetPasses)
    if narrow:  # All rows are computed once, at the end, from the best weights.
        trainer.keep_weights()

    @torch.no_grad()
    def validate(stem: Tensor | None) -> None:
        stem = runs[main].stem() if stem is None else stem
        if narrow:
            trainer.validate_rows(runs[main].outputs(stem, "val"))
        else:
            trainer.validate(stem)

    needs_scores = task.protocol.scored == "best" or trainer.objective.margins is not None
    validates = needs_scores or task.watched
    with reusing_memory():
        for epoch in bar(range(0 if trainer.frozen else task.backbone.epochs), "training"):
            due = bool(epoch) and validates
            if due and task.validation:  # first, as a network may keep something from its stem
                validate(None)
            stems = {c: runs[c].stem() for c in (schedule(epoch) if schedule else channels)}
            # The previous epoch is validated here, where its stem is at hand for nothing.
            if due and not task.validation:
                validate(stems.get(main))
            outputs = {c: runs[c].outputs(stem, "train", trainer.drop) for c, stem in stems.items()}
            steps = [
                Step(trainer.loss_on_rows(rows, c), partial(trainer.forward, c), c, task, epoch)
                for c, rows in outputs.items()
            ]
            losses = [evaluated(loss, step) for step in steps]
            trainer.step(losses)
            if trainer.history and losses[0] is not steps[0].task_loss:
                trainer.history.note(task_loss=sum(step.task_loss.detach() for step in steps))
        validate(None)
        return trainer.finish()
