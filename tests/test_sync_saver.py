import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from langgraph_checkpoint_headers import DamagedDataError, DatabaseError, HeaderSaver, UsageError
from tests.support import graphs
from tests.support.checkpoints import on, put
from tests.support.graphs import echo, log_of, thread


def converse(saver, thread_id, start=0, count=3):
    for turn in range(start, start + count):
        final = echo(saver, graphs.DeltaLog).invoke({"log": [f"turn {turn}"]}, thread(thread_id))
    return final["log"]


def test_every_method_has_a_sync_twin(url, empty_schema):
    with HeaderSaver.from_conn_string(url, schema=empty_schema) as root:
        root.setup()
        saver = root.for_tenant("acme")
        graph = graphs.talking(saver, graphs.Transcript)
        for text in "ab":
            final = graph.invoke(graphs.said(text), thread() | {"metadata": {"run_id": text}})
        assert saver.get_channels(thread(), ["messages"]) == final
        assert saver.get_progress(thread(), "messages").items == final["messages"]
        saver.copy_thread("t", "copy")
        saver.delete_thread("t")
        saver.delete_for_runs(["b"])
        assert len([*saver.list_headers(thread("copy"))]) == len([*saver.list(None)]) == 3
        assert saver.prune(["copy"]).checkpoints == 2
        assert [each.thread_id for each in saver.list_threads()] == ["copy"]
        assert root.maintain(ttl=timedelta(0), dry_run=True).expired == ["copy"]
        assert root.delete_tenant("acme").checkpoints == 1
    assert "checkpoint-headers" not in [each.name for each in threading.enumerate()]
    with pytest.raises(UsageError, match="closed"):
        root.get_tuple(thread())


def test_threads_share_one_saver(url, schema):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda name: converse(saver, name), range(16))) == [log_of(3)] * 16


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_inherit_a_saver_and_leave_their_parents_alone(url, schema, caplog):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        for name in "ab":
            converse(saver, name)
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=converse, args=(saver, name, 3)) for name in "ab"]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(60)
        assert [converse(saver, name, 6) for name in "ab"] == [log_of(9)] * 2
    assert "Retrying" not in caplog.text


async def test_async_call_names_the_async_saver(url, schema):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        with pytest.raises(UsageError, match="AsyncHeaderSaver"):
            await saver.aget_tuple(thread())
        assert saver.get_tuple(thread()) is None


def test_failure_to_connect_reaches_the_caller(url):
    with pytest.raises(DatabaseError), HeaderSaver.from_conn_string(url, database="absent"):
        pass


async def test_listing_gives_what_comes_before_a_damaged_checkpoint(url, schema, saver, sql):
    config = on()
    for step in range(5):
        config = await put(saver, config, {"step": step})
        await saver.aput_writes(config, [("x", step)], "task")
    await sql.execute("UPDATE writes SET data = 'damaged' WHERE seq = 4")
    steps = []
    with (
        HeaderSaver.from_conn_string(url, schema=schema) as sync,
        pytest.raises(DamagedDataError),
    ):
        for each in sync.list(on()):
            steps.append(each.checkpoint["channel_values"]["step"])
    assert steps == [4, 3, 2]
