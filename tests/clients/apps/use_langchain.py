from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI
from shared import CHAT, MODEL, STRUCTURED, TOOLS, City, get_weather, if_forced, user

model = ChatOpenAI(model=MODEL)


def chat():
    return model.invoke(CHAT).text


def stream():
    return [chunk.text for chunk in model.stream(CHAT)]


def structured():
    return model.with_structured_output(City).invoke(STRUCTURED).model_dump()


@wrap_model_call
def call_first(request, handler):
    return handler(request.override(tool_choice="any") if len(request.messages) == 1 else request)


def tools():
    agent = create_agent(model, [get_weather], **if_forced(middleware=[call_first]))
    return agent.invoke({"messages": user(TOOLS)})["messages"][-1].text
