"""A LangGraph agent that answers a question about your files by running code in a kiln microVM.

pip install langgraph 'langchain[mcp,anthropic]'
python agent.py --model anthropic:MODEL 'Which region sold most? Draw a chart.' --put sales.csv

What follows the question goes to `kiln mcp`. Charts are saved in the current folder.
"""

import argparse
import asyncio
import base64
import os
import tempfile
from collections.abc import Sequence

from fastmcp.client import Client
from fastmcp.client.transports import StdioTransport
from langchain.chat_models import init_chat_model
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

PROMPT = "Answer by running code. The user's files are in the sandbox's home folder."


async def ask(model: BaseChatModel, question: str, kiln_options: Sequence[str] = ()) -> list[AnyMessage]:
    """Returns the whole conversation. The VM lasts as long as this call."""
    # The MCP client passes on few variables by itself, and KILN_HOME is not among them.
    variables = {name: value for name, value in os.environ.items() if name.startswith(("KILN_", "XDG_"))}
    # Unlike a chat program, this one can wait for a first start, which builds the image.
    arguments = ["mcp", "--start-wait", "1h", *kiln_options]
    server = StdioTransport("kiln", arguments, env=variables, keep_alive=False)

    async with MCPAdapter(Client(server)) as kiln:
        tools = await kiln.list_tools()
        model_with_tools = model.bind_tools(tools)

        async def think(state: MessagesState) -> MessagesState:
            return {"messages": [await model_with_tools.ainvoke([SystemMessage(PROMPT), *state["messages"]])]}

        graph = StateGraph(MessagesState)
        graph.add_node("think", think)
        graph.add_node("tools", ToolNode(tools))
        graph.add_edge(START, "think")
        graph.add_conditional_edges("think", tools_condition)
        graph.add_edge("tools", "think")
        state = await graph.compile().ainvoke({"messages": [HumanMessage(question)]})
    return list(state["messages"])


def save_images(message: AnyMessage) -> None:
    for block in message.content_blocks:
        if block["type"] == "image":
            suffix = "." + block["mime_type"].removeprefix("image/")
            with tempfile.NamedTemporaryFile(prefix="chart-", suffix=suffix, dir=".", delete=False) as file:
                file.write(base64.b64decode(block["base64"]))
            print("saved", file.name)


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a question by running code.", allow_abbrev=False)
    parser.add_argument("--model", required=True, help="as PROVIDER:NAME, for LangChain's init_chat_model")
    parser.add_argument("question")
    parser.add_argument("kiln_options", nargs=argparse.REMAINDER, help="for `kiln mcp`, such as --put FILE")
    options = parser.parse_args()
    messages = asyncio.run(ask(init_chat_model(options.model), options.question, options.kiln_options))
    for message in messages:
        save_images(message)
    print(messages[-1].text)


if __name__ == "__main__":
    main()
