"""Other spellings of a name, which some disk that ignores case takes for the same."""

from unicodedata import normalize

_ALIKE = {"k": "\u212a", "s": "\u017f", "ss": "ß", "st": "\ufb06", "fi": "\ufb01", "å": "\u212b"}
_INVISIBLE = "\u200c\u200d\u202e\u206a\ufeff\u00ad"


def misspelt(path, chance):
    """Each way is used in some of the results, so that no one of them hides another's fault."""
    if chance.random() < 0.7:
        path = "".join(chance.choice([each.lower(), each.upper()]) for each in path)
    for plain, other in _ALIKE.items():
        path = path.replace(plain, other, 1) if chance.random() < 0.3 else path
    path = normalize("NFD", path) if chance.random() < 0.3 else path
    if chance.random() < 0.3:
        at = chance.randrange(len(path) + 1)
        path = path[:at] + chance.choice(_INVISIBLE) + path[at:]
    return path
