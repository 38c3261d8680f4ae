"""Hard limits on one request. docs/requests.md lists them."""

MAX_REQUEST_BYTES = 8 * 1024 * 1024
"""A request as JSON, apart from its images: room for a prompt of a million tokens."""

MAX_BODY_BYTES = 56 * 1024 * 1024
"""A request as JSON, with its images in base64."""

MAX_JSON_ITEMS = 250_000
"""Objects, arrays, keys and strings in a request: twice those of the longest chat of tool calls."""

MAX_OUTPUT_BYTES = 128 * 1024 * 1024
"""A job's events as JSON: about a million streamed tokens, or 80,000 with 20 alternatives each."""

MAX_SEQUENCES = 1024
"""Prompts times `n` (or `best_of`) in one job."""

MAX_INPUTS = 2048
"""Texts to embed in one job."""

MAX_COUNTED_TOKENS = 65_536
"""A prompt with `count_only`; or twice the model's context, if that is more."""

MAX_DOCUMENTS = 2048
"""Documents to rerank in one job."""

MAX_INSTRUCTION_BYTES = 16 * 1024
"""The `instruction` of a rerank job, or its `chat_template_kwargs`, as JSON."""

MAX_IMAGES = 256
"""Images in one chat."""

MAX_IMAGE_BYTES = 32 * 1024 * 1024
"""The files of a chat's images together, before base64: about ten photos from a phone."""

MAX_IMAGE_PIXELS = 250_000_000
"""The pixels of a chat's images together, as their headers give them."""

MAX_IMAGE_ASPECT = 200
"""An image's longer side over its shorter one."""

MAX_IMAGE_SECONDS = 20
"""CPU time to decode an image. A photo takes a few tenths of a second."""

MAX_IMAGE_MEMORY = 3 * 1024 * 1024 * 1024
"""Bytes of memory for the same."""

MAX_BEAM_WIDTH = 16
"""`n` with beam search, which asks the engine for twice as many logprobs at each step."""

MAX_LOGPROBS = 20
"""Alternatives for each token. vLLM's default cap."""

MAX_SCHEMA_BYTES = 64 * 1024
"""A JSON schema, a regex, or all choices together."""

MAX_GRAMMAR_SECONDS = 5
"""CPU time to compile a job's grammar, or to check an answer. Most take a few milliseconds."""

MAX_GRAMMAR_BYTES = 1024 * 1024 * 1024
"""Memory for the same."""

MAX_DEPTH = 48
"""Levels of nesting in any free-form JSON: schemas, tools, template arguments, metadata."""

MAX_METADATA_BYTES = 16 * 1024
"""`metadata` as JSON."""

MAX_MESSAGES = 10_000
"""Messages in one chat."""

MAX_TOOLS = 512
"""Tools in one chat."""

MAX_TOKEN_SET = 1024
"""Entries of `logit_bias` or `allowed_token_ids`. vLLM's GPU sampler holds no more."""

MAX_STOPS = 64
"""Entries of `stop`, `stop_token_ids` or `bad_words`."""

MAX_STOP_CHARS = 1024
"""Characters in one stop string or bad word."""

MAX_BATCH_BYTES = 4 * 1024 * 1024 * 1024
"""A file that is uploaded for a batch, and what a compressed one unpacks to."""

MAX_BATCH_ROWS = 5_000_000
"""Rows of a batch on the server, and of any compressed file."""

MAX_ACTIVE_BATCHES = 10_000
"""Batches of one tenant on the server that have not ended."""
