"""Runs docs/examples/agent.py with a model that follows a script, and checks what the tools tell it."""

from unittest import mock

import agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


def use(tool: str, **arguments) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": f"{tool} {arguments}"}])


def script():
    """Yields the model's turns, and is sent each tool's message."""
    listing = yield use("list_files")
    assert "sales.csv" in listing.text, listing
    load = "import csv\nrows = list(csv.DictReader(open('sales.csv')))\n"
    failure = yield use("execute_code", code=load + "rows[0]['Units']", timeout=120)
    assert failure.status == "error" and "KeyError" in failure.text, failure
    total = yield use("execute_code", code="sum(int(row['units']) for row in rows)")
    yield use("write_file", path="chart", content="GIF89a")
    yield use("read_file", path="chart")
    yield AIMessage(f"The total is {total.text.strip()}.")


turns = script()


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools, **_):
        assert "execute_code" in [tool.name for tool in tools]
        return self

    def _generate(self, messages, *_, **__) -> ChatResult:
        turn = turns.send(messages[-1] if messages[-1].type == "tool" else None)
        return ChatResult(generations=[ChatGeneration(message=turn)])


with mock.patch.object(agent, "init_chat_model", return_value=Scripted()):
    agent.main()
