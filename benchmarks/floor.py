"""A saver that only holds references: what a run costs with no saving at all."""

from collections import defaultdict

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from langgraph_checkpoint_headers.keys import make_config


class FloorSaver(BaseCheckpointSaver):
    def __init__(self):
        super().__init__()
        self._saved = {}
        self._writes = defaultdict(list)

    def get_tuple(self, config):
        key = _key(config)
        if key not in self._saved:
            return None
        config, *rest = self._saved[key]
        return CheckpointTuple(config, *rest, self._writes[_key(config)])

    def put(self, config, checkpoint, metadata, new_versions):
        thread_id, namespace, parent_id = _key(config)
        own = make_config(thread_id, namespace, checkpoint["id"])
        saved = own, checkpoint, metadata, parent_id and make_config(*_key(config))
        self._saved[_key(own)] = self._saved[thread_id, namespace, None] = saved
        return own

    def put_writes(self, config, writes, task_id, task_path=""):
        self._writes[_key(config)] += [(task_id, *write) for write in writes]

    async def aget_tuple(self, config):
        return self.get_tuple(config)

    async def aput(self, config, checkpoint, metadata, new_versions):
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.put_writes(config, writes, task_id, task_path)

    async def aget_delta_channel_history(self, *, config, channels):
        return self.get_delta_channel_history(config=config, channels=channels)


def _key(config):
    given = config["configurable"]
    return given["thread_id"], given.get("checkpoint_ns", ""), given.get("checkpoint_id")
