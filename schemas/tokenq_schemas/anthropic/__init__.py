"""The shapes of Anthropic's Messages API."""
