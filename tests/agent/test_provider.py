import pytest

from ratchet.agent.iteration import Interrupted
from ratchet.agent.proposers.provider import ATTEMPTS, ContextFull, Provider
from ratchet.memory.errors import RatchetError
from tests.scripted_server import fails, says


@pytest.fixture
def ask(server):
    provider = Provider("openai/gpt-4o", api_base=server.url, timeout=10)
    return lambda progress=print: provider.complete([{"role": "user", "content": "Hello"}], [], progress)


def test_passing_faults_are_retried_after_the_time_that_the_provider_names(server, ask):
    server.script += [fails(429, retry_after="1"), fails(503), fails(529), says("Hi")]
    waits = []
    reply, usage = ask(waits.append)
    assert (reply["content"], len(server.requests), usage.input_tokens) == ("Hi", 4, 100)
    assert usage.cost > 0
    assert [wait.split()[-2] for wait in waits] == ["1", "0", "0"]


def test_an_outage_after_a_first_answer_only_interrupts(server, ask):
    server.script += [says("Hi"), *[fails(500)] * ATTEMPTS]
    ask()
    with pytest.raises(Interrupted):
        ask()


def test_a_full_context_is_told_apart(server, ask):
    server.script += [fails(400, "This model's maximum context length is 8 tokens")]
    with pytest.raises(ContextFull):
        ask()


def test_a_name_without_a_provider_is_refused_at_once():
    with pytest.raises(RatchetError, match="openai/NAME"):
        Provider("my-model", api_base=None, timeout=10)
