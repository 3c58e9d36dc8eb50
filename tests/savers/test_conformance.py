from langgraph.checkpoint.conformance import checkpointer_test, validate


async def test_all_81_conformance_tests_pass(saver):
    @checkpointer_test(name="AsyncHeaderSaver")
    async def factory():
        yield saver

    results = (await validate(factory)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert [result.passed for result in results] == [True] * 8
    assert sum(result.tests_passed for result in results) == 81
