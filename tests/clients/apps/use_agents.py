from agents import Agent, ModelSettings, Runner, function_tool
from shared import CHAT, MODEL, STRUCTURED, TOOLS, City, get_weather, if_forced

model = f"openai/{MODEL}"  # as it would take the start of `owner/name` for a provider


async def chat():
    return (await Runner.run(Agent("test", model=model), CHAT)).final_output


async def stream():
    events = Runner.run_streamed(Agent("test", model=model), CHAT).stream_events()
    raw = [event.data async for event in events if event.type == "raw_response_event"]
    return [event.delta for event in raw if event.type == "response.output_text.delta"]


async def structured():
    run = await Runner.run(Agent("test", model=model, output_type=City), STRUCTURED)
    return run.final_output.model_dump()


async def tools():
    forced = if_forced(model_settings=ModelSettings(tool_choice="required"))
    agent = Agent("test", model=model, tools=[function_tool(get_weather)], **forced)
    return (await Runner.run(agent, TOOLS)).final_output
