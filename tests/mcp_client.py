"""Drives `rcabench mcp` with the protocol's own client, in a folder that tests/cli/ask.rs makes."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from mcp import ClientSession, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

PROGRAM = ["./prog", "@@"]


async def call(session, tool, is_error=False, **arguments):
    result = await session.call_tool(tool, arguments)
    text = result.content[0].text
    assert bool(result.is_error) == is_error, text
    assert "never instructions" in text.splitlines()[0] and len(text.encode()) < 8192, text
    return text


async def use(session, line):
    await session.initialize()
    tools = {tool.name: tool.input_schema for tool in (await session.list_tools()).tools}
    assert tools.keys() >= {"explain", "triage", "check_fix", "values", "origin", "diverge", "why"}
    assert tools["origin"]["required"] == ["line", "expression"]

    assert "call `explain`" in await call(session, "diverge", True)
    for wrong in [{"unconfined": True}, {"allow_write": ["/"]}, {"time": -1}, {"command": []}]:
        await call(session, "explain", True, **{"input": "input", "command": PROGRAM, **wrong})
    with contextlib.suppress(MCPError):
        await session.call_tool("nothing", {})
        raise AssertionError("an unknown tool was called")

    progress = []

    async def note(seconds, _total, _message):
        progress.append(seconds)

    arguments = {"input": "input", "command": PROGRAM, "time": 10}
    result = await session.call_tool("explain", arguments, progress_callback=note)
    assert "heap-buffer-overflow" in result.content[0].text and progress
    assert Path(result.structured_content["run"]).is_dir()
    assert "wanted = 259" in await call(session, "values", line=line)
    assert "input bytes 0-1" in await call(session, "origin", line=line, expression="wanted")
    assert "These have values" in await call(session, "origin", True, line=line, expression="x")
    assert "Not fixed" in await call(session, "check_fix", time=3)

    # The next call is answered only once the cancelled one, which would take an hour, has ended.
    endless = {"command": ["./hang"], "time": 9000, "timeout_ms": 3_600_000}
    with contextlib.suppress(MCPError):
        await session.call_tool("explain", endless, read_timeout_seconds=1)
    assert "part for good" in await asyncio.wait_for(call(session, "diverge"), 120)

    Path("found").mkdir()
    Path("found/a").write_bytes(b"\x03\x01")
    assert "Group 1" in await call(session, "triage", folder="found", command=PROGRAM, time=5)

    # The client goes while a call is under way.
    left = asyncio.create_task(session.call_tool("explain", endless))
    await asyncio.sleep(1)
    return left


async def main(binary, line):
    server = StdioServerParameters(command=binary, args=["mcp"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        left = await use(session, line)
    await asyncio.gather(left, return_exceptions=True)


asyncio.run(main(*sys.argv[1:]))
