"""Formatters that the shared scripted worker loads."""

from tokenq_worker.formatters import output_formatter


@output_formatter
def marks(output):
    """`<index:id>` for each token of each choice, with ^ on the first and $ on the last."""
    pieces = []
    for index, sequence in output.sequences.items():
        while sequence.has_next_token():
            token, first, last = sequence.get_next_token()
            pieces.append(f"<{index}:{'^' * first}{token.id}{'$' * last}>")
    return "".join(pieces) + "." * output.finished


@output_formatter
def raises(output):
    raise KeyError(output.input.input_text)


@output_formatter
def not_text(output):
    return 5
