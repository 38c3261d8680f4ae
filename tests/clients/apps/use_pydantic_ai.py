from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelContextWindowExceededError
from shared import CHAT, MODEL, STRUCTURED, TOO_LONG, TOOLS, City, get_weather, if_forced

NAME = f"openai:{MODEL}"


async def chat():
    return (await Agent(NAME).run(CHAT)).output


async def stream():
    async with Agent(NAME).run_stream(CHAT) as run:
        return [piece async for piece in run.stream_text(delta=True)]


async def structured():
    return (await Agent(NAME, output_type=City).run(STRUCTURED)).output.model_dump()


def call_first(context):
    return {"tool_choice": "required"} if context.run_step == 1 else {}


async def tools():
    agent = Agent(NAME, tools=[get_weather], **if_forced(model_settings=call_first))
    return (await agent.run(TOOLS)).output


async def overflow():
    try:
        await Agent(NAME).run(TOO_LONG)
    except ModelContextWindowExceededError:
        return "recognised"
