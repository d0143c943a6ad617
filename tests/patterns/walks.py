"""Random members of a regular language."""

from handrail.grammar.regular.languages import edges, shortest


def random_member(regex, rng, stop=0.2, longest=60):
    prefix = ""
    while len(prefix) < longest:
        ways = edges(regex)
        if regex.nullable and (not ways or rng.random() < stop):
            return prefix
        low, high, regex = rng.choice(ways)
        prefix += chr(rng.choice([low, high, rng.randint(low, high)]))
    return prefix + shortest(regex)
