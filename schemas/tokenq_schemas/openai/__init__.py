"""OpenAI's requests and answers, as the gateway and batch files translate them."""
