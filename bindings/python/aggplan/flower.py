"""Flower strategies that aggregate with any recipe or program."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

from ._errors import InputError
from ._flower_clients import Clients, Model, Sent, borrowed, has_examples, most_usual
from ._flower_legacy import LegacyStrategy
from ._program import ProgramLike
from ._replies import Replies
from ._resume import ResumeDir
from ._round import Round
from ._server import Server

__all__ = ["LegacyStrategy", "Strategy"]


def _model(record: ArrayRecord) -> Model:
    return {name: borrowed(it.data) for name, it in record.items()}


def _record(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(it) for name, it in model.items()})


def _without_arrays(content: RecordDict) -> RecordDict:
    return RecordDict({name: it for name, it in content.items() if not isinstance(it, ArrayRecord)})


def _with_shared_metrics(contents: list[RecordDict]) -> list[RecordDict]:
    """Flower's mean divides by every client's weight, so a missing metric would count as 0."""
    records = [record for it in contents for record in it.metric_records.values()]
    keys = [set(record) for record in records]
    shared = set.intersection(*keys)
    if odd := set.union(*keys) - shared:
        log(logging.WARNING, "aggplan leaves out metrics that some clients lack: %s", sorted(odd))
    trimmed = [RecordDict(dict(it)) for it in contents]
    for content in trimmed:
        [(name, record)] = content.metric_records.items()
        content[name] = MetricRecord({key: it for key, it in record.items() if key in shared})
    return trimmed


class Strategy(FedAvg):
    """A strategy for Flower's Message API.

    The program gets the global model as `base`, if it has that input. Its first output is the next
    global model. An output with the name of an input becomes that input in the next round. The
    metric `left-out` lists the nodes whose updates could not be used.

    `weighted` says whether the weights that clients report are used. By default they are, unless
    the program is a Byzantine-robust rule.

    A `per_row` input that `inputs` does not give is filled from each client's metric of that name.
    The program's scalar and `per_row` outputs become metrics of the round.

    With `resume_dir`, each round is committed to that folder, and `start` resumes from the last
    committed round. `options` are keywords of `aggplan.run`. Other keywords go to `FedAvg`.
    """

    def __init__(
        self,
        program: ProgramLike = "mean",
        *,
        inputs: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        weighted: bool | None = None,
        resume_dir: str | os.PathLike[str] | None = None,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self._server = Server(
            program, inputs=inputs, params=params, options=options, weighted=weighted
        )
        self._arrays: ArrayRecord | None = None
        self._base: Model | None = None
        self._asked = 0
        self._resume_dir = None if resume_dir is None else ResumeDir(resume_dir, self._server)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Runs Flower's training loop, pulls replies one at a time, and resumes if it can."""
        self.summary()
        result = Result()
        configs = [ConfigRecord() if it is None else it for it in (train_config, evaluate_config)]
        folder = self._resume_dir
        with folder.opened(_model(initial_arrays)) if folder else nullcontext() as progress:
            done = progress.rounds if progress else 0
            result.arrays = _record(progress.model) if progress else initial_arrays
            del progress
            if evaluate_fn and (metrics := evaluate_fn(done, result.arrays)) is not None:
                result.evaluate_metrics_serverapp[done] = metrics
            for number in range(done + 1, num_rounds + 1):
                log(logging.INFO, "[ROUND %s/%s]", number, num_rounds)
                self._train(number, grid, configs[0], timeout, result)
                self._evaluate(number, grid, configs[1], timeout, result)
                if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)) is not None:
                    log(logging.INFO, "Global evaluation: %s", metrics)
                    result.evaluate_metrics_serverapp[number] = metrics
        return result

    def _train(
        self, number: int, grid: Grid, config: ConfigRecord, timeout: float, result: Result
    ) -> None:
        messages = self.configure_train(number, result.arrays, config, grid)
        replies: Iterable[Message]
        if hasattr(grid, "push_messages"):
            replies = Replies(grid, messages, timeout)
        else:
            replies = grid.send_and_receive(messages=messages, timeout=timeout)
        del messages
        arrays, metrics = self.aggregate_train(number, replies)
        if arrays is not None:
            result.arrays = arrays
        if self._resume_dir:
            self._resume_dir.commit(number, _model(result.arrays))
        if metrics is not None:
            log(logging.INFO, "Training: %s", metrics)
            result.train_metrics_clientapp[number] = metrics

    def _evaluate(
        self, number: int, grid: Grid, config: ConfigRecord, timeout: float, result: Result
    ) -> None:
        messages = self.configure_evaluate(number, result.arrays, config, grid)
        replies = grid.send_and_receive(messages=messages, timeout=timeout)
        if (metrics := self.aggregate_evaluate(number, replies)) is not None:
            log(logging.INFO, "Evaluation: %s", metrics)
            result.evaluate_metrics_clientapp[number] = metrics

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._resume_dir and not self._resume_dir.is_open():
            raise InputError("`resume_dir` works only in this strategy's own `start`")
        # No client should train for a round that is refused.
        self._server.check_round()
        base = _model(arrays)
        if self._base is None:
            self._server.check_names(base, "make the ArrayRecord from a dict of named arrays")
        self._arrays = arrays
        self._base = base or None
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._asked = len(messages)
        return self._at_own_ranks(messages, arrays)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_evaluate(server_round, arrays, config, grid))
        return self._at_own_ranks(messages, arrays)

    def _at_own_ranks(self, messages: list[Message], arrays: ArrayRecord) -> list[Message]:
        ranks = self._server.ranks
        if ranks is None:
            return messages
        model = _model(arrays)
        for message in messages:
            if own := ranks.for_client(message.metadata.dst_node_id, model):
                # The messages share one content.
                content = RecordDict(dict(message.content))
                content[self.arrayrecord_key] = _record(own)
                message.content = content
        return messages

    def _check_weighted_by_key(self, contents: list[RecordDict]) -> None:
        records = [record for it in contents for record in it.metric_records.values()]
        if contents and not any(self.weighted_by_key in record for record in records):
            raise InputError(
                f"no client reports the metric {self.weighted_by_key!r}, which `weighted_by_key` "
                "names as its weight"
            )

    def _weight(self, content: RecordDict) -> object:
        records = list(content.metric_records.values())
        return records[0].get(self.weighted_by_key) if len(records) == 1 else None

    def _decoded(self, reply: Message) -> Sent:
        # Flower's `array_records` makes a cycle, which would keep the update until it is collected.
        records = list(reply.content.values())
        arrays = [it for it in records if isinstance(it, ArrayRecord)]
        metrics = [it for it in records if isinstance(it, MetricRecord)]
        if len(arrays) != 1 or len(metrics) != 1:
            raise InputError("it must have one ArrayRecord and one MetricRecord")
        return Sent(_model(arrays[0]), metrics[0].get(self.weighted_by_key), metrics[0])

    def _metrics(
        self, combine: Callable[[list[RecordDict], str], MetricRecord], contents: list[RecordDict]
    ) -> MetricRecord | None:
        if not contents:
            return None
        try:
            return combine(_with_shared_metrics(contents), self.weighted_by_key)
        except (TypeError, ValueError, KeyError, OverflowError) as reason:
            # One client can cause this, with a list in place of a number.
            log(logging.WARNING, "aggplan cannot combine the clients' metrics: %s", reason)
            return None

    def _open_round(self, replies: Iterable[Message]) -> tuple[Round, Iterable[Message]]:
        server = self._server
        if isinstance(replies, Replies) and self._base and server.can_run_on_arrival():
            this = Round(
                server,
                self._base,
                self._base,
                gathers=False,
                expected=self._asked or None,
                # `memory` is not for the replies, so the job's copy of one comes on top.
                extra_bytes=sum(it.nbytes for it in self._base.values()),
            )
            return this, replies.one_at_a_time()
        # These are in memory already, and are read where they lie.
        listed = list(replies)
        like = self._base or most_usual(partial(self._decoded, it) for it in listed)
        return Round(server, like, self._base, gathers=True), listed

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        this, replies = self._open_round(replies)
        clients: Clients[int] = Clients(self._server, this, knows_model=self._base is not None)
        # The first answer of each node, without its arrays.
        contents: dict[int, RecordDict] = {}
        count = 0
        with closing(this):
            for reply in replies:
                count += 1
                node = reply.metadata.src_node_id
                if reply.has_error():
                    log(logging.INFO, "Node %s has failed: %s", node, reply.error.reason)
                elif node not in contents:
                    contents[node] = _without_arrays(reply.content)
                    clients.offer(node, partial(self._decoded, reply))
                # The next one takes its room.
                del reply
            self._check_weighted_by_key(list(contents.values()))
            # A node that does not reply in time is not even among the errors.
            outcome = clients.aggregate(absent=max(self._asked, count) - len(contents))
        taken = [contents[node] for node in this.clients]
        metrics = self._metrics(self.train_metrics_aggr_fn, taken) or MetricRecord()
        metrics["left-out"] = sorted(clients.left_out)
        if outcome is None:
            # With None, a run that has no other round would end with an empty model.
            return self._arrays, metrics
        metrics.update(outcome.metrics)
        if outcome.clients:
            metrics["clients"] = outcome.clients
        return _record(outcome.model), metrics

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers, _ = self._check_and_log_replies(list(replies), is_train=False, validate=False)
        contents: dict[int, RecordDict] = {}
        for answer in answers:
            contents.setdefault(answer.metadata.src_node_id, answer.content)
        self._check_weighted_by_key(list(contents.values()))
        taken = [it for node, it in contents.items() if has_examples(node, self._weight(it))]
        return self._metrics(self.evaluate_metrics_aggr_fn, taken)
