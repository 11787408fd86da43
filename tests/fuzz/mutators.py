"""Edits that suit a format better than libFuzzer's own."""

import atheris


# Most random edits break the syntax, so every other one edits only the text between two quotes.
def between_quotes(data, max_size, seed):
    pieces = data.split(b'"')
    if seed % 2 or len(pieces) < 3:
        return atheris.Mutate(data, max_size)
    chosen = seed // 2 % (len(pieces) // 2) * 2 + 1
    pieces[chosen] = atheris.Mutate(pieces[chosen] or b" ", len(pieces[chosen]) + 20)
    return b'"'.join(pieces)[:max_size]
