from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai_like import OpenAILike
from shared import CHAT, MODEL, STRUCTURED, TOOLS, City, get_weather, if_forced

llm = OpenAILike(model=MODEL, is_chat_model=True, is_function_calling_model=True)


def chat():
    return llm.chat([ChatMessage(CHAT)]).message.content


def stream():
    return [chunk.delta for chunk in llm.stream_chat([ChatMessage(CHAT)])]


def structured():
    return llm.structured_predict(City, PromptTemplate(STRUCTURED)).model_dump()


async def tools():
    forced = if_forced(initial_tool_choice="get_weather")
    return str(await FunctionAgent(llm=llm, tools=[get_weather], **forced).run(TOOLS))
