# METADATA
# description: Reads an index of patterns, as `policy/pattern_index.py` builds it.
package callgate.patterns

# METADATA
# description: The entries whose regex could match the text.
candidates(text, index) := array.flatten([
	object.get(index, "always", []),
	[entry | some word in {word | some word in regex.split(`[^A-Za-z0-9]+`, text)}; some entry in index.by_word[word]],
	[entry |
		regex.match(index.any_piece, text)
		some piece in _pieces(text, index)
		some entry in index.by_piece[piece]
	],
])

# Looks up each part of the text, or looks for each piece in the text, whichever are fewer.
_pieces(text, index) := {substring(text, at, size) |
	some size in index.piece_lengths
	some at in numbers.range(0, count(text))
} if {
	count(text) * count(index.piece_lengths) < count(index.by_piece)
} else := {piece | some piece, _ in index.by_piece; contains(text, piece)}
