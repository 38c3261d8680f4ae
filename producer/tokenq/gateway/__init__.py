"""The HTTP gateway: OpenAI's API and a jobs API over `AsyncClient`. It keeps no state."""
