from datetime import timedelta

import pytest

from langgraph_checkpoint_headers import InvalidInputError
from langgraph_checkpoint_headers.threads import directory
from tests.support.checkpoints import id_of, ids, listed, on, put, values
from tests.support.graphs import echo, log_of, thread, turns


async def names(saver, **options):
    return [each.thread_id async for each in saver.alist_threads(**options)]


async def test_no_method_of_a_tenant_reaches_anothers_thread(saver):
    acme, rival = saver.for_tenant("acme"), saver.for_tenant("rival")
    run = thread() | {"metadata": {"run_id": "same"}}
    for each in (saver, acme):
        assert (await turns(echo(each), 1, run))["log"] == log_of(1)
    await turns(echo(acme), 1, start=1)
    head = (await acme.aget_tuple(thread())).config
    assert await rival.aget_tuple(head) is None
    assert await ids(rival, None) == await ids(rival, thread()) == await names(rival) == []
    assert await rival.aget_channels(head, ["log"]) == {}
    await rival.acopy_thread("t", "stolen")
    await rival.aprune(["t"])
    await rival.adelete_for_runs(["same"])
    await rival.adelete_thread("t")
    await rival.amaintain(ttl=timedelta(0))
    for call in (lambda: rival.for_tenant("acme"), lambda: saver.for_tenant("")):
        with pytest.raises(InvalidInputError):
            call()
    with pytest.raises(InvalidInputError):
        await rival.adelete_tenant("acme")
    assert await names(rival) == []
    assert (len(await ids(saver, None)), len(await ids(acme, None))) == (3, 6)
    assert id_of(head) in await ids(acme, None)

    assert (await saver.adelete_tenant("acme")).checkpoints == 6
    assert await names(acme) == []
    assert (await values(saver, on()))["log"] == log_of(1)


async def test_tenant_and_thread_id_cannot_be_run_together(saver):
    await put(saver.for_tenant("a"), on("bc"), {})
    assert await values(saver.for_tenant("ab"), on("c")) is await values(saver, on("abc")) is None


async def test_tenants_are_listed_once_each_and_a_tenant_sees_only_itself(saver, monkeypatch):
    monkeypatch.setattr(directory, "_THREADS_PER_PAGE", 2)
    await put(saver, on(), {})
    for name, count in {"c": 1, "a": 5, "b'%": 1, "d": 2}.items():
        for number in range(count):
            await put(saver.for_tenant(name), on(number), {})
    assert await listed(saver.alist_tenants()) == ["a", "b'%", "c", "d"]
    assert await listed(saver.for_tenant("c").alist_tenants()) == ["c"]
    assert await listed(saver.for_tenant("none").alist_tenants()) == []
