"""The joint reading: one assisted reply under the whole schema, which gives lists and nesting."""

from handrail.answers.procedures import Setting
from handrail.matching.compiler import Grammar
from handrail.runtime.decoding import Decoding
from handrail.runtime.messages import Output, Request
from handrail.runtime.probes import Inquiry, Probe


def read_jointly(request: Request, grammar: Grammar, setting: Setting) -> Inquiry[Output]:
    """Decodes a request as the engine would, but with a probe for each step."""
    decoding = Decoding(request, setting.shared, setting.scope)
    decoding.start(grammar)
    while decoding.has_inquiry() or not decoding.finished:
        if decoding.inquiry is not None:
            decoding.revise((yield from decoding.inquiry))
        else:
            (readouts,) = yield [Probe(list(decoding.tokens), decoding.queries(1))]
            decoding.computed = len(decoding.tokens)
            decoding.consume(readouts)
    output = decoding.take_output()
    assert output is not None
    return output
