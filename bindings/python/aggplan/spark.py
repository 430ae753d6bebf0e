"""Runs passes on Apache Spark.

Every executor needs the driver's version of this package, and must see the input files under the
same paths.
"""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from py4j.protocol import Py4JError
from pyspark import RDD, Accumulator, Broadcast, SparkContext, StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from . import _native
from ._errors import ClusterError, InputError

__all__ = ["Cluster"]

# Spark adds its own bytes to what counts against its limits.
_SHARE_OF_LIMITS = 0.85
# Python's serializer takes no record past 2 GiB.
_MOST_BYTES = 1 << 30


@dataclass
class _Copy:
    """Spark keeps each part where it was made, and makes a lost one again from its lineage."""

    parts: "RDD[tuple[bytes, int]]"
    origin: "Broadcast[bytes]"
    loaded: "Accumulator[int]"
    counted: int = 0


class Cluster:
    """A Spark session that a job can use as `cluster=`.

    Passes run as Spark jobs, in the calling thread's job group. Each plan asks Spark for its
    current executors. The keywords `executors` and `cores` override Spark's answer.

    Other keywords override the planner's costs: `job_seconds` and `task_seconds`, and in bytes per
    second `network_bandwidth`, `storage_bandwidth` and `copy_bandwidth`.
    """

    def __init__(self, spark: SparkSession | SparkContext, **profile: float) -> None:
        context = spark.sparkContext if isinstance(spark, SparkSession) else spark
        if not isinstance(context, SparkContext):
            raise InputError("a cluster needs a classic SparkSession, which has a SparkContext")
        self._context, self._given = context, profile
        self._copies: dict[int, _Copy] = {}

    def _profile(self) -> str:
        if self._context._jsc is None:
            raise InputError("the Spark session has been stopped")
        scala: Any = self._context._jsc.sc()
        # The driver is listed too. In local mode it is the one executor.
        settings, executors = (
            scala.conf(),
            max(len(scala.statusTracker().getExecutorInfos()) - 1, 1),
        )
        cores = settings.getInt(
            "spark.executor.cores", self._context.defaultParallelism // executors
        )
        results = settings.getSizeAsBytes("spark.driver.maxResultSize", "1g") or _MOST_BYTES
        message = settings.getInt("spark.rpc.message.maxSize", 128) << 20
        # It may be a fraction, and with floats 33 // 1.1 is a task short.
        task_cpus = Fraction(settings.get("spark.task.cpus", "1"))
        found = {
            "executors": executors,
            "cores": max(cores // task_cpus, 1),
            "most_job_bytes": int(_SHARE_OF_LIMITS * min(results, _MOST_BYTES)),
            "most_task_bytes": int(_SHARE_OF_LIMITS * min(message, _MOST_BYTES)),
        }
        return json.dumps({**found, **self._given})

    def _copy(self, origin: bytes, count: int) -> _Copy:
        shared, loaded = self._context.broadcast(origin), self._context.accumulator(0)

        def load(index: int) -> bytes:
            part = _native.load(shared.value, index)
            loaded.add(len(part))
            return part

        indices = self._context.parallelize(list(range(count)), count)
        # Pairs need no pass through Python before they can be zipped with tasks.
        return _Copy(
            indices.map(load).zip(indices).persist(StorageLevel.MEMORY_AND_DISK), shared, loaded
        )

    def _run(
        self, shared: bytes, tasks: list[bytes], copy: tuple[int, bytes, int, int] | None
    ) -> tuple[list[bytes], int]:
        context, broadcast = self._context, self._context.broadcast(shared)

        def alone(task: bytes) -> bytes:
            return _native.execute(broadcast.value, task, None)

        def with_part(pairs: Any) -> Iterator[bytes]:
            return (_native.execute(broadcast.value, task, part) for (part, _), task in pairs)

        try:
            if copy is None:
                return context.parallelize(tasks, len(tasks)).map(alone).collect(), 0
            number, origin, count, first = copy
            if number not in self._copies:
                self._copies[number] = self._copy(origin, count)
            held, wanted = self._copies[number], range(first, first + len(tasks))
            padded = [b""] * first + tasks + [b""] * (count - wanted.stop)
            states = context.runJob(
                held.parts.zip(context.parallelize(padded, count)), with_part, list(wanted)
            )
            before, held.counted = held.counted, held.loaded.value
            return states, held.counted - before
        finally:
            with suppress(Py4JError):
                broadcast.destroy()

    def _release(self, number: int) -> None:
        # A Spark that has gone holds nothing.
        with suppress(KeyError, Py4JError):
            held = self._copies.pop(number)
            held.parts.unpersist()
            held.origin.destroy()


class _WrittenFrame:
    """A Spark frame as a temporary folder of Parquet, which its executors write and then read.

    Its query runs once, so every reading sees the same rows in the same order.
    """

    def __init__(self, frame: object, parent: str | os.PathLike[str] | None) -> None:
        if not isinstance(frame, DataFrame) or frame.isStreaming:
            raise InputError(
                f"this {type(frame).__name__} of Spark is no stack; give a batch `DataFrame`"
            )
        context = Cluster(frame.sparkSession)._context
        root = os.path.abspath(tempfile.mkdtemp(prefix="aggplan-", dir=parent))
        self.remove = weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        self.folder = os.path.join(root, "frame")
        try:
            self._check_shared(context, root)
            frame.write.parquet("file:" + self.folder)
        except (PySparkException, Py4JError) as error:
            self.remove()
            raise ClusterError(f"Spark could not write the frame as Parquet: {error}") from error
        except BaseException:
            self.remove()
            raise

    @staticmethod
    def _check_shared(context: SparkContext, root: str) -> None:
        """The rows that an executor wrote to a disk of its own would be lost in silence."""
        tasks = 2 * context.defaultParallelism
        sees_it = context.parallelize([root] * tasks, tasks).map(os.path.isdir).collect()
        if not all(sees_it):
            raise InputError(
                f"executors do not see {os.path.dirname(root)}; for a Spark frame, give a"
                " `temp_dir` that all machines share"
            )
