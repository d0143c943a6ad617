"""Replies with a tool call, as each model family writes them, to replay beside XGrammar.

Every marker is one special token. A host's tool grammar must take each reply that XGrammar takes,
and XGrammar must take at least one with a call, so a family that is missing here fails its test.
"""

import json
import re
from functools import cache

import numpy as np
import xgrammar

from handrail import Vocabulary, allocate_bitmask
from handrail.hosts.backend import Backend
from handrail.hosts.settings import Settings

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
NAMED = {"type": "function", "function": {"name": "weather"}}
REQUESTS = [(strict, choice) for strict in (True, False) for choice in ("auto", "required", NAMED)]


def tool(strict):
    function = {"name": "weather", "parameters": PARAMETERS, "strict": strict}
    return {"type": "function", "function": function}


def elements(form, separator=""):
    values = [("city", "string", "true", "Oslo"), ("days", "number", "false", "3")]
    return separator.join(form.format(k=k, type=t, raw=raw, v=v) for k, t, raw, v in values)


def dsml(section, space=""):
    mark = "｜DSML｜" + space
    values = elements(f'<{mark}parameter name="{{k}}" string="{{raw}}">{{v}}</{mark}parameter>\n')
    call = f'<{mark}invoke name="weather">\n{values}</{mark}invoke>\n'
    return f"\n\n<{mark}{section}>\n{call}</{mark}{section}>"


def kimi(name, body, attributes=""):
    return f"<|open|>{name}{attributes}<|sep|>{body}<|close|>{name}<|sep|>"


def plamo(name, body, attributes=""):
    return f"<|plamo:begin_{name}:plamo|>{attributes}{body}<|plamo:end_{name}:plamo|>"


ARGUMENTS = '{"city": "Oslo", "days": 3}'
CALL = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
TIGHT_CALL = f'{{"name":"weather", "arguments":{ARGUMENTS}}}'
PARAMETERS_CALL = CALL.replace("arguments", "parameters")
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
INVOKE = '<invoke name="weather">\n' + elements('<parameter name="{k}">{v}</parameter>\n')
KIMI_ARGUMENTS = elements(kimi("argument", "{v}", ' key="{k}" type="{type}"'))
KIMI_CALLS = kimi("tools", kimi("call", KIMI_ARGUMENTS, ' tool="weather" index="1"'))
PLAMO_ARGUMENTS = plamo("tool_arguments", ARGUMENTS, "<|plamo:constrain|>json<|plamo:msg|>")
HARMONY = " to=functions.weather<|channel|>commentary <|constrain|>json<|message|>"
CALLS = [
    ARGUMENTS,
    f"[{PARAMETERS_CALL}]",
    f"[{CALL}]",
    PARAMETERS_CALL,
    f"<|python_tag|>{TIGHT_CALL}",
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"<tool_call>\n{TIGHT_CALL}\n</tool_call>",
    f"<tool_call>{TIGHT_CALL}</tool_call>",
    f'<tool_call>{{"name": "weather", "arguments":{ARGUMENTS}}}</tool_call>',
    f"<longcat_tool_call>\n{CALL}\n</longcat_tool_call>",
    f"[TOOL_CALLS] [{TIGHT_CALL}]",
    f'<|tools_prefix|>[{{"weather": {ARGUMENTS}}}]<|tools_suffix|>',
    f"<|action_start|> <|plugin|>\n{PARAMETERS_CALL}<|action_end|>",
    f'<ctrl3>{{"name":"weather","arguments":{ARGUMENTS}}}<ctrl4>',
    '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "weather", '
    f'"parameters": {ARGUMENTS}}}]<|END_ACTION|>',
    "<|message_model|>weather<|content_invoke_tool_json|>"
    f'{{"name":"weather","args":{ARGUMENTS}}}<|end_message|>',
    DEEPSEEK.format(f"function<｜tool▁sep｜>weather\n```json\n{ARGUMENTS}\n```"),
    DEEPSEEK.format(f"weather<｜tool▁sep｜>{ARGUMENTS}"),
    f"<｜tool▁call▁begin｜>weather<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    dsml("function_calls"),
    dsml("tool_calls"),
    dsml("calls", " "),
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0"
    f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    kimi("response", "Let me look.") + KIMI_CALLS + "<|close|>message<|sep|>",
    "<|close|>response<|sep|>" + KIMI_CALLS,
    "<tool_call>weather"
    + elements("<arg_key>{k}</arg_key><arg_value>{v}</arg_value>")
    + "</tool_call>",
    "<tool_calls><tool_call>weather"
    + elements("<arg_key>{k}</arg_key><arg_value>{v}</arg_value>")
    + "</tool_call></tool_calls>",
    "<tool_call>\n<function=weather>\n"
    + elements("<parameter={k}>\n{v}\n</parameter>\n")
    + "</function>\n</tool_call>",
    "<tool_call><function=weather>"
    + elements("<parameter={k}>{v}</parameter>")
    + "</function></tool_call>",
    f"\n<minimax:tool_call>\n{INVOKE}</invoke>\n</minimax:tool_call>",
    f"<ernie:tool_call>\n{INVOKE}</invoke>\n</ernie:tool_call>",
    plamo("tool_requests", plamo("tool_request", plamo("tool_name", "weather") + PLAMO_ARGUMENTS)),
    f"{HARMONY}{ARGUMENTS}<|call|>",
    f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{HARMONY}{ARGUMENTS}",
    f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{HARMONY}{ARGUMENTS}<|call|>",
    " to=weather<|channel|>analysis <|constrain|>xml<|message|>"
    + elements('<rfl:parameter name="{k}">\n{v}\n</rfl:parameter>', "\n"),
]
THOUGHTS = ["", "Hm.</think>", "Hm.</think>\n\n", "Hm.<|close|>think<|sep|>"]
REPLIES = [thought + reply for thought in THOUGHTS for reply in [*CALLS, "No call."]]
REPLIES += [thought + "Let me look.\n" + reply for thought in THOUGHTS for reply in CALLS]

MARKER = re.compile(
    r"(<\|[^<>]+\|>|<｜[^<>｜]+｜>|｜DSML｜|\[TOOL_CALLS]|<ctrl\d>"
    r"|\n</rfl:parameter>|</?(?:think|arg_key|arg_value|(?:\w+[:_])?tool_calls?)>)"
)
STRAY = "<|stray|>"
NAMES = sorted({"<eos>", "<think>", STRAY, *MARKER.findall("".join(REPLIES))})
IDS = {name: 256 + index for index, name in enumerate(NAMES)}
EOS = IDS["<eos>"]


def encode(text):
    parts = enumerate(MARKER.split(text))
    return [token for i, part in parts for token in ([IDS[part]] if i % 2 else part.encode())]


@cache
def engines():
    tokens = [bytes([byte]) for byte in range(256)]
    vocabulary = Vocabulary(tokens, special_tokens=IDS, stop_token_ids=[EOS])
    spelled = [vocabulary.decode([token], specials=True) for token in range(vocabulary.size)]
    info = xgrammar.TokenizerInfo(spelled, stop_token_ids=[EOS])
    return Backend(vocabulary, Settings()), xgrammar.GrammarCompiler(info, max_threads=1)


def is_in_our_masks(grammar, tokens):
    matcher, bitmask = grammar.matcher(), allocate_bitmask(1, grammar.vocabulary.size)
    for token in tokens:
        matcher.fill_bitmask(bitmask)
        if not (bitmask.view(np.uint32)[0, token >> 5] >> (token & 31) & 1):
            return False
        assert matcher.accept_token(token)
    return True


@cache
def check(kind, source):
    """Replays every reply on one grammar of a host."""
    backend, compiler = engines()
    ours = backend.compile(kind, source)
    if kind == "structural_tag" and "structures" in (legacy := json.loads(source)):
        source = _in_the_new_shape(legacy)
    theirs = getattr(compiler, f"compile_{kind}")(source)

    def is_taken_by_xgrammar(reply):
        return all(map(xgrammar.GrammarMatcher(theirs).accept_token, [*encode(reply), EOS]))

    taken = list(filter(is_taken_by_xgrammar, REPLIES))
    assert [reply for reply in taken if not is_in_our_masks(ours, [*encode(reply), EOS])] == []
    # A call is this grammar's own if the grammar looks into it, and does not take it as free text.
    damage = ("weather", "bad\n"), ('"days"', "days")
    calls = [r for r in taken if not all(is_taken_by_xgrammar(r.replace(*d)) for d in damage)]
    assert calls, "no reply is in this family's format"
    for call in calls:
        if call.endswith("<|call|>"):  # which for these models is a stop token
            assert ours.matcher([EOS, IDS["<|call|>"]]).accept_tokens(encode(call))
        if '"Oslo"' in call:
            assert is_in_our_masks(ours, [*encode(call.replace("Oslo", "Os<|stray lo")), EOS])
            assert not is_in_our_masks(ours, encode(call.replace("Oslo", f"Os{STRAY}lo")))


def _in_the_new_shape(legacy):
    tags = [
        {"type": "tag", "begin": each["begin"], "end": each["end"]}
        | {"content": {"type": "json_schema", "json_schema": each["schema"]}}
        for each in legacy["structures"]
    ]
    format = {"type": "triggered_tags", "triggers": legacy["triggers"], "tags": tags}
    format["at_least_one"] = legacy.get("at_least_one", False)
    return json.dumps({"type": "structural_tag", "format": format})
